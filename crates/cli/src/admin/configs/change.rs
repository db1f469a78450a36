//! `milena configs set` and `unset`.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use milena::admin::{ConfigChange, ConfigEntry, ConfigResource};
use serde_json::{Value, json};

use super::edit::{Edit, Operation};
use super::resource::{self, Resources};
use super::{HIDDEN, loss};
use crate::admin::{Common, Session, plan};
use crate::table::{Table, line};

/// A broker lists these only once they are set, as it does the configs of one listener.
const THROTTLES: [&str; 3] = [
    "leader.replication.throttled.rate",
    "follower.replication.throttled.rate",
    "replica.alter.log.dirs.io.max.bytes.per.second",
];

#[derive(clap::Args)]
pub(crate) struct Options {
    #[command(flatten)]
    resources: Resources,

    /// Have the cluster check it, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// Go ahead even if it may cost records, as a shorter retention does
    #[arg(long, conflicts_with = "dry_run")]
    execute: bool,

    #[command(flatten)]
    pub(super) common: Common,
}

/// What an edit does to one resource.
struct Step<'a> {
    key: &'a str,
    change: ConfigChange,
    from: Option<String>,
    to: Option<String>,
    is_sensitive: bool,
    loss: Option<&'static str>,
}

pub(super) async fn run(session: &mut Session, edits: &[Edit], options: &Options) -> Result<()> {
    let mut steps = BTreeMap::new();
    for (resource, configs) in options.resources.describe(session).await? {
        let known = known_configs(session, &resource, &configs).await?;
        let planned = edits.iter().map(|edit| step(edit, &resource, &configs, &known));
        match planned.collect::<Result<Vec<_>>>() {
            Ok(planned) => _ = steps.insert(resource, planned),
            Err(error) => session.fail(&error),
        }
    }

    let is_held = !options.execute && steps.values().flatten().any(|step| step.loss.is_some());
    let executed = !is_held && !options.dry_run;
    let admin = if executed { session.admin.clone() } else { session.admin.validate_only() };
    let changes = (steps.iter())
        .map(|(resource, steps)| (resource.clone(), steps.iter().map(|it| it.change.clone())));
    let outcomes = admin.alter_configs(changes).await;
    plan::keep_successes(session, &mut steps, outcomes);

    for (resource, steps) in &steps {
        show(session, resource, steps, executed)?;
    }
    if options.dry_run {
        crate::report(plan::DRY_RUN);
    } else if is_held && !steps.is_empty() {
        // The same words would have made a harmless change, so a script must learn of this.
        session.fail(plan::NOT_EXECUTED);
    }
    Ok(())
}

/// The configs that the resource can have. The brokers' defaults list only those that are set.
async fn known_configs(
    session: &Session,
    resource: &ConfigResource,
    listed: &[ConfigEntry],
) -> Result<Vec<ConfigEntry>> {
    let mut known = listed.to_vec();
    if *resource == ConfigResource::AllBrokers {
        let any_broker = resource::running_brokers(session).await?.pop();
        let configs = session.admin.describe_configs(any_broker.map(ConfigResource::Broker)).await;
        known.extend(configs.all()?.into_iter().flatten());
    }
    Ok(known)
}

fn step<'a>(
    edit: &'a Edit,
    resource: &ConfigResource,
    configs: &[ConfigEntry],
    known: &[ConfigEntry],
) -> Result<Step<'a>> {
    let (key, is_unset) = (edit.key.as_str(), edit.operation == Operation::Unset);
    let known = known.iter().find(|config| config.name() == key);
    let is_throttle = THROTTLES.contains(&key);
    if known.is_none() && !is_throttle && !key.starts_with("listener.name.") {
        let problem = format!("{} lists no config {key}", resource::title(resource));
        ensure!(!is_unset, problem);
        // A broker stores any key, since it may be a plugin's.
        if matches!(resource, ConfigResource::Broker(_) | ConfigResource::AllBrokers) {
            crate::report(format!("{problem} yet; if it is misspelt, it will have no effect"));
        }
    }
    let present = configs.iter().find(|config| config.name() == key);
    let from = present.and_then(ConfigEntry::value);
    let is_own = present.is_some_and(|config| resource::is_set_on(resource, config));
    let in_effect = known.and_then(ConfigEntry::value);
    let to = edit.applied_to(in_effect);
    let change = match &to {
        // Kafka would edit its built-in default, and not the list that is inherited.
        Some(to) if !is_own && in_effect.is_some() => ConfigChange::set(key, to),
        _ => edit.change(),
    };
    Ok(Step {
        key,
        change,
        loss: loss::of(key, from, to.as_deref()).filter(|_| is_own || !is_unset),
        from: from.map(str::to_owned),
        to,
        // Like Kafka, this takes an unknown config for a secret.
        is_sensitive: !is_throttle && known.is_none_or(ConfigEntry::is_sensitive),
    })
}

fn show(
    session: &mut Session,
    resource: &ConfigResource,
    steps: &[Step<'_>],
    executed: bool,
) -> Result<()> {
    let title = resource::title(resource);
    let objects = steps.iter().map(|step| {
        let fields = json!({
            "config": step.key,
            "from": step.from.as_ref().filter(|_| !step.is_sensitive),
            "to": step.to.as_ref().filter(|_| !step.is_sensitive),
            "sensitive": step.is_sensitive,
            "executed": executed,
        });
        resource::row(resource, fields)
    });
    session.print_either(&Vec::from_iter(objects), || {
        let rows = Vec::from_iter(steps.iter().map(table_row));
        let table = Table::of(&["config", "from", "to"], &rows).overflowing("from");
        [line(&title), table.render()].concat()
    })?;
    for step in steps {
        if let Some(loss) = step.loss {
            crate::report(format!("{title}: this change to {} {loss}", step.key));
        }
    }
    Ok(())
}

fn table_row(step: &Step<'_>) -> Value {
    let hidden = step.is_sensitive.then_some(HIDDEN);
    json!({
        "config": step.key,
        "from": hidden.or(step.from.as_deref()),
        "to": step.to.as_deref().map_or("(inherited)", |to| hidden.unwrap_or(to)),
    })
}
