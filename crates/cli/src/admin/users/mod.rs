//! `milena users`.

mod password;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::ValueEnum;
use milena::admin::{ScramChange, ScramMechanism};
use serde_json::{Value, json};

use super::{Common, Session, plan};
use crate::signals::Signals;
use crate::text_file;

const COLUMNS: &[&str] = &["user", "mechanism", "iterations"];
const FEWEST_ITERATIONS: u32 = 4096;

/// List, set and delete the users that log in with SCRAM
#[derive(clap::Subcommand)]
pub(crate) enum Args {
    /// List the users and their credentials
    List(Common),
    Set(SetArgs),
    Delete(DeleteArgs),
}

/// Create or change a user, with a password from standard input
#[derive(clap::Args)]
pub(crate) struct SetArgs {
    /// The user
    user: String,

    // Left to clap, a password in this place would be repeated in the error.
    #[arg(hide = true)]
    stray: Vec<String>,

    /// Read the password from this file
    #[arg(long, value_name = "FILE", default_value = text_file::STDIN, hide_default_value = true)]
    password_file: PathBuf,

    /// Which credentials, comma-separated [default: those that the user has, or SCRAM-SHA-512]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    mechanism: Vec<Mechanism>,

    /// How often the password is hashed [default: as before, or 4096]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(4096..=16_384))]
    iterations: Option<u32>,

    #[command(flatten)]
    common: Common,
}

/// Delete users' credentials. It shows the plan, and changes nothing without --execute
#[derive(clap::Args)]
pub(crate) struct DeleteArgs {
    /// The users
    #[arg(required = true, value_name = "USER")]
    users: Vec<String>,

    /// Only this credential
    #[arg(long, ignore_case = true)]
    mechanism: Option<Mechanism>,

    /// Do not fail on a user that does not exist
    #[arg(long)]
    if_exists: bool,

    /// Carry the plan out
    #[arg(long)]
    execute: bool,

    #[command(flatten)]
    common: Common,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
enum Mechanism {
    #[value(name = "SCRAM-SHA-256")]
    Sha256,
    #[value(name = "SCRAM-SHA-512")]
    Sha512,
}

impl From<Mechanism> for ScramMechanism {
    fn from(mechanism: Mechanism) -> Self {
        match mechanism {
            Mechanism::Sha256 => Self::Sha256,
            Mechanism::Sha512 => Self::Sha512,
        }
    }
}

/// The iterations of each user's credential for each mechanism.
type Credentials = BTreeMap<(String, ScramMechanism), u32>;

pub(crate) async fn run(args: Args, mut signals: Signals) -> Result<ExitCode> {
    match args {
        Args::List(common) => common.run(signals, list).await,
        Args::Set(it) => {
            ensure!(
                it.stray.is_empty(),
                "set takes one user and no password; pipe that in, or pass --password-file FILE"
            );
            let password = match signals.interrupt(password::read(&it.password_file)).await {
                Ok(password) => password?,
                Err(signal) => return Ok(signal.exit_code()),
            };
            it.common.run(signals, async |s| set(s, &it, &password).await).await
        }
        Args::Delete(it) => it.common.run(signals, async |s| delete(s, &it).await).await,
    }
}

async fn credentials(session: &Session) -> Result<Credentials> {
    let mut all = Credentials::new();
    for (user, credentials) in session.admin.list_scram_users().await? {
        all.extend(credentials.iter().map(|it| ((user.clone(), it.mechanism()), it.iterations())));
    }
    Ok(all)
}

async fn list(session: &mut Session) -> Result<()> {
    let rows = rows(&credentials(session).await?);
    session.print(COLUMNS, &rows).map(drop)
}

async fn set(session: &mut Session, args: &SetArgs, password: &str) -> Result<()> {
    let mut old = credentials(session).await?;
    old.retain(|(user, _), _| *user == args.user);
    // By default all are replaced, or the old password would still open the others.
    let mechanisms = match args.mechanism.as_slice() {
        [] if old.is_empty() => vec![ScramMechanism::Sha512],
        [] => old.keys().map(|&(_, mechanism)| mechanism).collect(),
        given => given.iter().map(|&it| it.into()).collect(),
    };
    let mut new = Credentials::from_iter(mechanisms.into_iter().map(|mechanism| {
        let key = (args.user.clone(), mechanism);
        let iterations = args.iterations.or(old.get(&key).copied());
        (key, iterations.unwrap_or(FEWEST_ITERATIONS))
    }));
    alter(session, &mut new, |it, count| ScramChange::set(it, password).iterations(count)).await;
    if !new.is_empty() {
        session.print(COLUMNS, &rows(&new))?;
    }
    for (user, mechanism) in old.keys().filter(|key| !new.contains_key(key)) {
        crate::report(format!("{user} keeps the old password for {}", name(*mechanism)));
    }
    Ok(())
}

async fn delete(session: &mut Session, args: &DeleteArgs) -> Result<()> {
    let only = args.mechanism.map(ScramMechanism::from);
    let mut chosen = credentials(session).await?;
    chosen.retain(|(user, it), _| args.users.contains(user) && only.is_none_or(|only| only == *it));
    for user in args.users.iter().filter(|user| chosen.keys().all(|(it, _)| it != *user)) {
        let problem = format!("user {user} has no {} credential", only.map_or("SCRAM", name));
        if args.if_exists { crate::report(problem) } else { session.fail(&problem) }
    }
    if args.execute {
        alter(session, &mut chosen, |mechanism, _| ScramChange::delete(mechanism)).await;
    }
    plan::show(session, COLUMNS, rows(&chosen), args.execute)
}

/// Changes each credential, and keeps those for which that worked. Kafka takes one change for each
/// user in a request, so each mechanism gets its own.
async fn alter(
    session: &mut Session,
    credentials: &mut Credentials,
    change: impl Fn(ScramMechanism, u32) -> ScramChange,
) {
    for mechanism in BTreeSet::from_iter(credentials.keys().map(|key| key.1)) {
        let chosen = credentials.iter().filter(|((_, it), _)| *it == mechanism);
        let changes = chosen.map(|((user, _), &iterations)| (user, change(mechanism, iterations)));
        for (user, outcome) in session.admin.alter_scram_users(changes).await {
            if let Err(error) = outcome {
                session.fail(&error);
                credentials.remove(&(user, mechanism));
            }
        }
    }
}

fn rows(credentials: &Credentials) -> Vec<Value> {
    let rows = credentials.iter().map(|((user, mechanism), iterations)| {
        json!({"user": user, "mechanism": name(*mechanism), "iterations": iterations})
    });
    rows.collect()
}

fn name(mechanism: ScramMechanism) -> &'static str {
    match mechanism {
        ScramMechanism::Sha256 => "SCRAM-SHA-256",
        ScramMechanism::Sha512 => "SCRAM-SHA-512",
        _ => "unknown",
    }
}
