//! Preparing the nodes of a cluster that keeps its own metadata.

use std::fs;

use anyhow::{Context, Result};

use crate::node::Node;
use crate::{Distribution, SCRAM_MECHANISMS, Spec, process};

pub(crate) fn format(node: &Node, spec: &Spec, kafka: &Distribution, cluster: &str) -> Result<()> {
    if node.controller_port.is_none() {
        // This is all that a plain broker needs of the tool, and it saves starting a JVM.
        let identity = format!("version=1\ncluster.id={cluster}\nnode.id={}\n", node.id);
        fs::create_dir_all(node.data_dir())?;
        return Ok(fs::write(node.data_dir().join("meta.properties"), identity)?);
    }
    let mut tool = kafka.tool("kafka.tools.StorageTool");
    tool.args(["format", "--cluster-id", cluster, "--config"]).arg(node.properties_file());
    tool.args(spec.features.iter().flat_map(|feature| ["--feature", feature]));
    for (user, password) in &spec.users {
        for mechanism in SCRAM_MECHANISMS {
            tool.arg("--add-scram").arg(format!("{mechanism}=[name={user},password={password}]"));
        }
    }
    process::run(&mut tool).map(drop).context("cannot format Kafka's storage")
}
