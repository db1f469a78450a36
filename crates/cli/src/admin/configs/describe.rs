//! `milena configs describe`.

use anyhow::Result;
use milena::admin::{ConfigEntry, ConfigResource};
use serde_json::{Value, json};

use super::HIDDEN;
use super::resource::{self, Resources};
use crate::admin::{Common, Session};
use crate::table::{Table, line};

/// Show configs, and where their values come from
#[derive(clap::Args)]
pub(crate) struct Args {
    /// The configs [default: those set on the topic, broker or group itself]
    #[arg(value_name = "KEY")]
    keys: Vec<String>,

    #[command(flatten)]
    resources: Resources,

    /// Show the inherited configs too
    #[arg(long, conflicts_with = "keys")]
    all: bool,

    #[command(flatten)]
    pub(super) common: Common,
}

pub(super) async fn run(session: &mut Session, args: &Args) -> Result<()> {
    for (resource, configs) in args.resources.describe(session).await? {
        let title = resource::title(&resource);
        for key in args.keys.iter().filter(|key| configs.iter().all(|it| it.name() != *key)) {
            session.fail(&format!("{title} has no config {key}; --all lists those that it has"));
        }
        let is_wanted = |config: &&ConfigEntry| match args.keys.as_slice() {
            [] => args.all || resource::is_set_on(&resource, config),
            keys => keys.iter().any(|key| key == config.name()),
        };
        let rows = Vec::from_iter(configs.iter().filter(is_wanted).map(|it| row(&resource, it)));
        if rows.is_empty() && !args.keys.is_empty() {
            continue;
        }
        session.print_either(&rows, || match (rows.is_empty(), configs.is_empty()) {
            (true, true) => line(&format!("{title}: nothing is set")),
            (true, false) => {
                line(&format!("{title}: nothing is set; --all shows what it inherits"))
            }
            (false, _) => [line(&title), table(rows.clone())].concat(),
        })?;
    }
    Ok(())
}

fn row(resource: &ConfigResource, config: &ConfigEntry) -> Value {
    let fields = json!({
        "config": config.name(),
        // Kafka withholds it, but a service that imitates Kafka may not.
        "value": config.value().filter(|_| !config.is_sensitive()),
        "source": resource::source_name(config.source()),
        "read_only": config.is_read_only(),
        "sensitive": config.is_sensitive(),
    });
    resource::row(resource, fields)
}

/// The value comes last, where a long one leaves the other rows alone.
fn table(mut rows: Vec<Value>) -> Vec<u8> {
    for row in rows.iter_mut().filter(|row| row["sensitive"] == true) {
        row["value"] = HIDDEN.into();
    }
    Table::of(&["config", "source", "value"], &rows).overflowing("config").render()
}
