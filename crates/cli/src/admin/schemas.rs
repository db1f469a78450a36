//! `milena schemas`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use milena_registry::{Registered, Schema, SchemaId};
use serde_json::{Value, json};

use super::Common;
use crate::escape;
use crate::registry::{RegistryConnection, SchemaArgs};
use crate::signals::Signals;
use crate::stdout::Stdout;
use crate::table::{self, Table};

/// List, show, register and check the schemas of a registry
#[derive(clap::Subcommand)]
pub(crate) enum Args {
    /// List the subjects, or the versions of one
    List {
        /// The subject whose versions to list
        subject: Option<String>,
        #[command(flatten)]
        common: RegistryArgs,
    },
    /// Print a schema
    Get {
        /// The subject, such as orders-value
        #[arg(required_unless_present = "id")]
        subject: Option<String>,
        /// The subject's version [default: the latest]
        #[arg(long, value_name = "N", value_parser = version)]
        version: Option<i32>,
        /// The schema's id or GUID, in place of a subject
        #[arg(long, conflicts_with_all = ["subject", "version"])]
        id: Option<SchemaId>,
        #[command(flatten)]
        common: RegistryArgs,
    },
    /// Make a schema the next version of a subject, unless it is one already
    Register(FileArgs),
    /// Ask whether a schema could be the next version of a subject, and exit with 1 if not
    Check(FileArgs),
}

#[derive(clap::Args)]
pub(crate) struct FileArgs {
    /// The subject, such as orders-value
    subject: String,
    /// The schema: an .avsc, .proto or .json file
    #[arg(value_name = "FILE")]
    path: PathBuf,
    #[command(flatten)]
    schema: SchemaArgs,
    #[command(flatten)]
    common: RegistryArgs,
}

#[derive(clap::Args)]
pub(crate) struct RegistryArgs {
    /// The schema registry [default: the property schema.registry.url]
    #[arg(long, value_name = "URL")]
    registry: Option<String>,
    #[command(flatten)]
    common: Common,
}

/// To a registry, -1 is the latest.
fn version(text: &str) -> Result<i32, &'static str> {
    let number = text.parse().ok().filter(|&number| number > 0);
    number.or((text == "latest").then_some(-1)).ok_or("expected a number from 1, or latest")
}

/// What to print with `--json`, and what without.
struct Report {
    objects: Vec<Value>,
    text: Vec<u8>,
    is_success: bool,
}

impl Report {
    fn table(columns: &[&str], objects: Vec<Value>) -> Self {
        Self { text: Table::of(columns, &objects).render(), objects, is_success: true }
    }
}

pub(crate) async fn run(mut args: Args, mut signals: Signals) -> Result<ExitCode> {
    let RegistryArgs { registry, common: Common { json, connection } } = match &mut args {
        Args::List { common, .. } | Args::Get { common, .. } => common,
        Args::Register(file) | Args::Check(file) => &mut file.common,
    };
    connection.note_registry(registry.as_deref());
    let (config, patience, json) = (connection.registry_config()?, connection.patience(), *json);
    let connection = RegistryConnection::new(config, registry.as_deref(), patience)?;
    let mut stdout = Stdout::open()?;
    let work = async {
        match &args {
            Args::List { subject: None, .. } => subjects(&connection).await,
            Args::List { subject: Some(subject), .. } => versions(&connection, subject).await,
            Args::Get { subject, version, id, .. } => {
                get(&connection, subject.as_deref().unwrap_or_default(), *version, *id).await
            }
            Args::Register(file) => register(&connection, file).await,
            Args::Check(file) => check(&connection, file).await,
        }
    };
    let report = match signals.interrupt(work).await {
        Ok(report) => report?,
        Err(signal) => return Ok(signal.exit_code()),
    };
    let mut output = Vec::new();
    match (json, stdout.is_terminal()) {
        (true, _) => output.extend(crate::json::lines(&report.objects)),
        (false, true) => escape::for_terminal(&mut output, &report.text),
        (false, false) => output = report.text,
    }
    stdout.write(&output)?;
    Ok(ExitCode::from(u8::from(!report.is_success)))
}

async fn subjects(connection: &RegistryConnection) -> Result<Report> {
    let subjects = connection.patiently(|| connection.registry.subjects()).await?;
    Ok(Report::table(&["subject"], subjects.iter().map(|it| json!({"subject": it})).collect()))
}

async fn versions(connection: &RegistryConnection, subject: &str) -> Result<Report> {
    let mut objects = Vec::new();
    for version in connection.patiently(|| connection.registry.versions(subject)).await? {
        let found = connection.patiently(|| connection.registry.version(subject, version)).await?;
        objects.push(describe(&found));
    }
    Ok(Report::table(&["subject", "version", "id", "type"], objects))
}

async fn get(
    connection: &RegistryConnection,
    subject: &str,
    version: Option<i32>,
    id: Option<SchemaId>,
) -> Result<Report> {
    let registry = &connection.registry;
    let with_object = |found: Registered| (describe(&found), found.schema().clone());
    let (mut object, schema): (Value, Schema) = match (id, version) {
        (Some(id), _) => (json!({}), connection.patiently(|| registry.schema(id)).await?),
        (_, Some(it)) => with_object(connection.patiently(|| registry.version(subject, it)).await?),
        (None, None) => with_object(connection.patiently(|| registry.latest(subject)).await?),
    };
    object["type"] = schema.format().to_string().into();
    object["schema"] = schema.text().into();
    object["references"] = (schema.references().iter())
        .map(|it| json!({"name": it.name(), "subject": it.subject(), "version": it.version()}))
        .collect();
    // It is printed as it was registered, so that it can be registered again from a file.
    let newline = if schema.text().ends_with('\n') { "" } else { "\n" };
    let text = format!("{}{newline}", schema.text()).into_bytes();
    Ok(Report { objects: vec![object], text, is_success: true })
}

async fn register(connection: &RegistryConnection, file: &FileArgs) -> Result<Report> {
    let (registry, subject) = (&connection.registry, &file.subject);
    let schema = file.schema.load(&file.path, connection).await?;
    let id = connection.patiently(|| registry.register(subject, &schema)).await?;
    // The answer of most registries lacks the version.
    let found = connection.patiently(|| registry.look_up(subject, &schema)).await?;
    let object = found.map_or_else(|| json!({"subject": subject, "id": id}), |it| describe(&it));
    Ok(Report::table(&["subject", "version", "id", "type"], vec![object]))
}

async fn check(connection: &RegistryConnection, file: &FileArgs) -> Result<Report> {
    let (subject, schema) = (&file.subject, file.schema.load(&file.path, connection).await?);
    let outcome = connection.patiently(|| connection.registry.check(subject, &schema)).await?;
    let (is_success, messages) = (outcome.is_compatible(), outcome.messages());
    let verdict =
        format!("{} with {subject}", if is_success { "compatible" } else { "incompatible" });
    Ok(Report {
        objects: vec![json!({"subject": subject, "compatible": is_success, "messages": messages})],
        text: [&verdict].into_iter().chain(messages).flat_map(|line| table::line(line)).collect(),
        is_success,
    })
}

fn describe(version: &Registered) -> Value {
    json!({
        "subject": version.subject(),
        "version": version.version(),
        "id": version.id(),
        "guid": version.guid().map(|guid| guid.to_string()),
        "type": version.schema().format().to_string(),
    })
}
