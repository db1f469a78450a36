//! `milena quotas`.

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use milena::admin::{QuotaChange, QuotaEntity};
use serde_json::{Map, Value, json};

use super::{Common, Session, plan};
use crate::connection::property;
use crate::signals::Signals;

const KEYS: [&str; 5] = [
    "producer_byte_rate",
    "consumer_byte_rate",
    "request_percentage",
    "controller_mutation_rate",
    "connection_creation_rate",
];

const KEYS_HELP: &str = "\
A user or a client id has producer_byte_rate, consumer_byte_rate,
request_percentage and controller_mutation_rate. An IP address has
connection_creation_rate.";

/// List, set and lift the limits on clients
#[derive(clap::Subcommand)]
pub(crate) enum Args {
    /// List the quotas: all, or those whose entity has the given parts
    List {
        #[command(flatten)]
        entity: Entity,
        #[command(flatten)]
        common: Common,
    },
    /// Set quotas, and leave the others as they are
    #[command(after_help = KEYS_HELP)]
    Set {
        /// The quotas, such as producer_byte_rate=1048576
        #[arg(required = true, value_name = "KEY=LIMIT", value_parser = limit)]
        limits: Vec<(String, Option<f64>)>,
        #[command(flatten)]
        options: ChangeOptions,
    },
    /// Lift quotas
    #[command(after_help = KEYS_HELP)]
    Unset {
        /// The quotas
        #[arg(required = true, value_name = "KEY")]
        keys: Vec<String>,
        #[command(flatten)]
        options: ChangeOptions,
    },
}

#[derive(clap::Args)]
pub(crate) struct ChangeOptions {
    #[command(flatten)]
    entity: Entity,

    /// Have the cluster check it, and change nothing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
pub(crate) struct Entity {
    /// This user
    #[arg(long, value_name = "NAME", group = "users")]
    user: Option<String>,

    /// Each user that has no quota of its own
    #[arg(long, group = "users")]
    user_defaults: bool,

    /// This client id; with a user, only in that user's hands
    #[arg(long, value_name = "ID", group = "clients")]
    client_id: Option<String>,

    /// Each client id that has no quota of its own
    #[arg(long, group = "clients")]
    client_defaults: bool,

    /// This IP address
    #[arg(long, value_name = "ADDRESS", conflicts_with_all = ["users", "clients"])]
    ip: Option<String>,

    /// Each IP address that has no quota of its own
    #[arg(long, conflicts_with_all = ["users", "clients", "ip"])]
    ip_defaults: bool,
}

impl Entity {
    fn chosen(&self) -> Option<QuotaEntity> {
        fn part(name: &Option<String>, is_default: bool) -> Option<Option<&str>> {
            (is_default || name.is_some()).then_some(name.as_deref())
        }
        match (part(&self.user, self.user_defaults), part(&self.client_id, self.client_defaults)) {
            (Some(user), Some(id)) => Some(QuotaEntity::user_and_client_id(user, id)),
            (Some(user), None) => Some(QuotaEntity::user(user)),
            (None, Some(id)) => Some(QuotaEntity::client_id(id)),
            (None, None) => part(&self.ip, self.ip_defaults).map(QuotaEntity::ip),
        }
    }
}

fn limit(text: &str) -> Result<(String, Option<f64>), &'static str> {
    let (key, limit) = property(text).map_err(|_| "expected KEY=LIMIT")?;
    let limit = limit.trim().parse().ok().filter(|it: &f64| it.is_finite() && *it > 0.0);
    Ok((key, Some(limit.ok_or("a limit is a number above 0, with no unit")?)))
}

pub(crate) async fn run(args: Args, signals: Signals) -> Result<ExitCode> {
    let (limits, options) = match args {
        Args::List { entity, common } => {
            return common.run(signals, async |s| list(s, entity.chosen()).await).await;
        }
        Args::Set { limits, options } => {
            let Entity { user, client_id, .. } = &options.entity;
            ensure!(
                [user, client_id].iter().all(|name| name.as_deref() != Some("<default>")),
                "<default> is no name; use --user-defaults or --client-defaults"
            );
            (limits, options)
        }
        Args::Unset { keys, options } => {
            (keys.into_iter().map(|key| (key, None)).collect(), options)
        }
    };
    let entity = (options.entity.chosen())
        .context("say whose quota it is, with an option such as --user, --client-id or --ip")?;
    options.common.run(signals, async |s| change(s, &entity, &limits, options.dry_run).await).await
}

async fn list(session: &mut Session, wanted: Option<QuotaEntity>) -> Result<()> {
    let mut rows = Vec::new();
    for (entity, limits) in session.admin.describe_quotas().await? {
        if wanted
            .iter()
            .flat_map(QuotaEntity::parts)
            .all(|part| entity.parts().any(|it| it == part))
        {
            rows.extend(limits.iter().map(|(key, &limit)| {
                json!({"entity": parts(&entity), "quota": key, "limit": number(limit)})
            }));
        }
    }
    print(session, &["limit"], &rows)
}

async fn change(
    session: &mut Session,
    entity: &QuotaEntity,
    limits: &[(String, Option<f64>)],
    dry_run: bool,
) -> Result<()> {
    let present = session.admin.describe_quotas().await?.remove(entity).unwrap_or_default();
    // Kafka refuses to set a key that it does not know, but not to lift one.
    for (key, _) in limits.iter().filter(|(_, limit)| limit.is_none()) {
        let is_known = present.contains_key(key) || KEYS.contains(&key.as_str());
        ensure!(is_known, "there is no quota {key}; Kafka has {}", KEYS.join(", "));
    }
    let changes = limits.iter().map(|(key, limit)| match limit {
        Some(limit) => QuotaChange::set(key, *limit),
        None => QuotaChange::delete(key),
    });
    let admin = if dry_run { session.admin.validate_only() } else { session.admin.clone() };
    admin.alter_quotas([(entity.clone(), changes)]).await.all()?;
    let rows = limits.iter().map(|(key, limit)| {
        json!({
            "entity": parts(entity),
            "quota": key,
            "from": present.get(key).copied().map(number),
            "to": limit.map(number),
            "executed": !dry_run,
        })
    });
    print(session, &["from", "to"], &Vec::from_iter(rows))?;
    if dry_run {
        crate::report(plan::DRY_RUN);
    }
    Ok(())
}

/// A part that is `null` stands for the default.
fn parts(entity: &QuotaEntity) -> Map<String, Value> {
    entity.parts().map(|(kind, name)| (kind.replace('-', "_"), name.into())).collect()
}

/// Kafka keeps every limit as a float, though most must be whole.
fn number(limit: f64) -> Value {
    let whole = limit as i64;
    if whole as f64 == limit { whole.into() } else { limit.into() }
}

/// In a table, each part of the entity has a column.
fn print(session: &mut Session, last_columns: &[&str], rows: &[Value]) -> Result<()> {
    const PARTS: [&str; 3] = ["user", "client_id", "ip"];
    let spread = |row: &mut Value| {
        for part in PARTS {
            row[part] = row["entity"].get(part).map(|it| it.as_str().unwrap_or("<default>")).into();
        }
    };
    session.print_reworded(&[&PARTS[..], &["quota"], last_columns].concat(), rows, spread).map(drop)
}
