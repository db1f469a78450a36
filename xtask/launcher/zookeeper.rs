//! What the older releases need in place of a controller.

use anyhow::{Context, Result};

use crate::node::Node;
use crate::{Distribution, SCRAM_MECHANISMS, Spec, process};

pub(crate) const MAIN_CLASS: &str = "org.apache.zookeeper.server.ZooKeeperServerMain";

pub(crate) const JVM_OPTIONS: &[&str] = &[
    // It would listen on every interface.
    "-Dzookeeper.admin.enableServer=false",
    // Log4j is not among the jars.
    "-Dzookeeper.jmx.log4j.disable=true",
    "-Dzookeeper.forceSync=no",
];

pub(crate) fn properties(node: &Node, port: u16) -> Vec<(&'static str, String)> {
    vec![
        ("dataDir", node.data_dir().display().to_string()),
        ("clientPortAddress", "127.0.0.1".to_owned()),
        ("clientPort", port.to_string()),
        ("tickTime", "1000".to_owned()),
    ]
}

pub(crate) fn add_users(spec: &Spec, kafka: &Distribution, port: u16) -> Result<()> {
    for (user, password) in &spec.users {
        let credentials = SCRAM_MECHANISMS.map(|name| format!("{name}=[password={password}]"));
        let mut tool = kafka.tool("kafka.admin.ConfigCommand");
        tool.args(["--zookeeper", &format!("127.0.0.1:{port}"), "--alter"]);
        tool.args(["--entity-type", "users", "--entity-name", user]);
        process::run(tool.args(["--add-config", &credentials.join(",")]))
            .context("cannot add a SCRAM user")?;
    }
    Ok(())
}
