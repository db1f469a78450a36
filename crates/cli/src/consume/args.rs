//! The options of `milena consume`.

use std::num::NonZeroUsize;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use milena::Client;
use milena::consumer::Position;
use milena::typed::Part;

use super::format::{Format, Template};
use super::start::{self, Bound};
use crate::connection::ConnectionArgs;
use crate::filter::Filter;
use crate::registry::Parts;
use crate::signals::Signal;

/// Print the records of topics
///
/// With a group, it commits exactly what it has written out, and a later run goes on from there.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  milena consume -b localhost:9092 orders -e
  milena consume orders -o -10 -f '%p:%o %k %s\\n'
  milena consume orders --key u1 --key-partition -e
  milena consume orders --since -2h --until -1h --grep 'refund(ed)?'
  milena consume orders refunds -g billing --json
  milena consume orders --registry http://localhost:8081 --decode value
  milena consume orders -g loader --exec ./load.sh --batch-records 100
  milena consume jobs -g workers --share -o beginning --exec ./render.sh --concurrency 4")]
pub(crate) struct Args {
    /// The topics to read
    #[arg(required_unless_present = "more_topics", value_name = "TOPIC")]
    pub(super) topics: Vec<String>,

    /// A topic to read, as kcat names it; may be repeated
    #[arg(short = 't', long = "topic", value_name = "TOPIC")]
    more_topics: Vec<String>,

    /// Share the partitions with this consumer group, and commit what is printed
    #[arg(short, long, visible_short_alias = 'G')]
    group: Option<String>,

    /// Make the group a share group, a work queue that accepts each record once it is printed
    ///
    /// It needs Kafka 4.2. A new share group starts at the end, unless its config or -o beginning
    /// says otherwise. With --exec, each record gets a command of its own. The broker drops a
    /// record after five deliveries, by default.
    #[arg(long)]
    pub(super) share: bool,

    /// Read only this partition of each topic, without joining the group; may be repeated
    #[arg(short, long = "partition", value_name = "N", value_parser = clap::value_parser!(i32).range(0..))]
    pub(super) partitions: Vec<i32>,

    /// Where to start: beginning, end, stored, an offset N, -N from the end, or @TIME
    ///
    /// With a group, it applies to the partitions that have no commit. TIME is a time ago such as
    /// -1h, a day in UTC such as 2026-01-31, RFC 3339, or milliseconds since 1970. The default is
    /// the beginning.
    ///
    /// With --share it takes beginning or end, and sets the group's share.auto.offset.reset, whose
    /// default is the end.
    #[arg(short = 'o', long = "offset", value_name = "START", allow_hyphen_values = true)]
    #[arg(value_parser = start::parse_bound)]
    bounds: Vec<Bound>,

    /// The start among the `bounds`.
    #[arg(skip)]
    pub(super) offset: Option<Position>,

    /// Stop after this many records, or with a filter this many matches
    #[arg(short, long, value_name = "N")]
    pub(super) count: Option<u64>,

    /// Stop at the end of the partitions
    #[arg(short, long)]
    pub(super) exit: bool,

    /// How to print a record
    ///
    /// %t topic, %p partition, %o offset, %T timestamp, %k key, %s value, %K and %S their sizes (-1
    /// for null), %R the value's size in four bytes, %h headers, and %%, \n, \r, \t, \0, \\, \xHH.
    #[arg(short, long, default_value = r"%s\n", allow_hyphen_values = true)]
    format: Template,

    /// Print the key and SEP before each value
    #[arg(short = 'K', long, value_name = "SEP", allow_hyphen_values = true)]
    #[arg(conflicts_with_all = ["format", "json"])]
    key_separator: Option<String>,

    /// Print each record as a line of JSON, which `produce --json` reads
    #[arg(short = 'J', long, conflicts_with = "format")]
    pub(super) json: bool,

    /// Show no progress on the terminal
    #[arg(short, long)]
    pub(super) quiet: bool,

    /// kcat's option for unbuffered output, which ours always is.
    #[arg(short = 'u', hide = true)]
    _unbuffered: bool,

    /// Print these parts as JSON, decoded with their schemas from the registry
    #[arg(long, value_name = "PARTS")]
    pub(super) decode: Option<Parts>,

    /// The schema registry [default: the property schema.registry.url]
    #[arg(long, value_name = "URL", requires = "decode")]
    pub(super) registry: Option<String>,

    /// Report a record that does not decode and go on, where the default is to stop at it
    #[arg(long, requires = "decode")]
    pub(super) skip_undecodable: bool,

    /// Give each batch to this shell command on its standard input, and commit it on exit code 0
    ///
    /// A partition's batches run in order, and may take as long as they like. Any other exit code
    /// stops milena with that batch uncommitted. It needs a group.
    #[arg(long, value_name = "CMD", conflicts_with = "partitions")]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub(super) exec: Option<String>,

    /// The most records for one run of the command [default: 500]
    #[arg(long, visible_alias = "batch-size", value_name = "N", requires = "exec")]
    pub(super) batch_records: Option<NonZeroUsize>,

    /// The most commands at once, each for another partition, or with --share another record
    #[arg(
        long,
        visible_alias = "lanes",
        value_name = "N",
        default_value = "64",
        requires = "exec"
    )]
    pub(super) concurrency: NonZeroUsize,

    #[command(flatten)]
    pub(super) filter: Filter,

    /// Read only the partition that --key hashes to, by Java's rule or by -X partitioner
    #[arg(long, requires = "any_key", conflicts_with = "partitions")]
    pub(super) key_partition: bool,

    /// Give a partition up once it is well past --until; this misses records that came late
    #[arg(long)]
    pub(super) stop_early: bool,

    #[command(flatten)]
    pub(super) connection: ConnectionArgs,
}

impl Args {
    /// Merges the options that say the same thing in two ways, and refuses what cannot go together.
    pub(super) fn resolve(mut self) -> Result<Self> {
        self.connection.note_registry(self.registry.as_deref());
        self.topics.append(&mut self.more_topics);
        for bound in &self.bounds {
            let is_first = match *bound {
                Bound::Start(position) => self.offset.replace(position).is_none(),
                Bound::Until(time) => self.filter.until.replace(time).is_none(),
            };
            ensure!(is_first, "there can be only one place to start, and one time to end at");
        }
        if let (Some(Position::Time(start)), Some(_)) = (self.offset, self.filter.until) {
            self.filter.since = self.filter.since.max(Some(start));
        }
        self.offset = self.offset.or(self.filter.since.map(Position::Time));
        self.filter.check()?;
        ensure!(!self.stop_early || self.filter.until.is_some(), "--stop-early needs --until");
        ensure!(self.group() != Some(""), "the group's name is empty");
        ensure!(
            self.filter.is_empty() || self.group().is_none() && self.exec.is_none() && !self.share,
            "a filter cannot be used with a group, which would pass for good over the records \
             that do not match; leave out -g, --share and --exec"
        );
        ensure!(
            !self.key_partition || !self.decode.is_some_and(|parts| parts.has(Part::Key)),
            "--key-partition needs the key's own bytes, so the key cannot be decoded"
        );
        Ok(self)
    }

    /// Whether the run ends when there is no more to read.
    pub(super) fn stops_at_end(&self) -> bool {
        self.exit || self.filter.until.is_some()
    }

    pub(super) fn group(&self) -> Option<&str> {
        self.group.as_deref().or(self.connection.get("group.id"))
    }

    pub(super) fn format(&self) -> Format {
        match &self.key_separator {
            _ if self.json => Format::Json,
            Some(separator) => Format::Template(Template::with_key(separator)),
            None => Format::Template(self.format.clone()),
        }
    }

    /// A group would wait in silence for a mistyped topic to appear.
    pub(super) async fn check_topics(&self, client: &Client) -> Result<()> {
        for topic in &self.topics {
            client.partition_count(topic).await?;
        }
        Ok(())
    }

    /// Whether to go on reading after this error, which is then logged.
    pub(super) fn waits_out(&self, error: &milena::Error) -> bool {
        let waits = error.is_retriable() && self.connection.waits_for_ever();
        if waits {
            tracing::warn!("{error}; trying again");
        }
        waits
    }

    /// A signal is the normal end of an endless run. But a script must not take part of a topic for
    /// all that it asked for.
    pub(super) fn exit_code(&self, signal: Signal) -> ExitCode {
        let is_bounded = self.stops_at_end() || self.count.is_some();
        if is_bounded { signal.exit_code() } else { ExitCode::SUCCESS }
    }
}
