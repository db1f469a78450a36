//! `milena cluster`.

use std::process::ExitCode;

use anyhow::Result;
use serde_json::{Value, json};

use super::Common;
use crate::signals::Signals;
use crate::table::{Table, line};

/// Show the cluster's id and brokers
#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    common: Common,
}

pub(crate) async fn run(args: Args, signals: Signals) -> Result<ExitCode> {
    let show = async |session: &mut super::Session| {
        let cluster = session.admin.describe_cluster().await?;
        let brokers: Vec<Value> = (cluster.brokers().iter())
            .map(|b| json!({"id": b.id(), "host": b.host(), "port": b.port(), "rack": b.rack()}))
            .collect();
        let object =
            json!({"id": cluster.id(), "controller": cluster.controller(), "brokers": brokers});
        session.print_either(&[object], || {
            let heading = line(&format!("cluster {}", cluster.id().unwrap_or("-")));
            [heading, Table::of(&["id", "host", "port", "rack"], &brokers).render()].concat()
        })?;
        Ok(())
    };
    args.common.run(signals, show).await
}
