//! The topic that remembers which letters were replayed. `docs/command/replay.md` has its format,
//! which later releases must keep reading.
//!
//! A group's offsets would not do. They cannot say which letters a filter has passed over, and the
//! broker forgets them after a week.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use anyhow::{Context, Result, bail, ensure};
use milena::admin::NewTopic;
use milena::producer::Record;
use milena::{Client, ErrorCode, ErrorKind};
use serde::Deserialize;
use serde_json::json;

use super::letter::Letter;
use super::scan::Extent;
use crate::known_configs::KnownConfigs;

const VERSION: u32 = 1;
/// A set of this many takes about 300 MB.
const MAX_IDS: usize = 10_000_000;

pub(super) struct Receipts {
    topic: String,
}

/// What is read back of a receipt's value. The rest is for people.
#[derive(Deserialize)]
struct Receipt {
    receipt: u32,
}

impl Receipts {
    pub(super) fn new(topic: String) -> Self {
        Self { topic }
    }

    pub(super) fn topic(&self) -> &str {
        &self.topic
    }

    /// The letters that have one, or `None` if the topic does not exist.
    pub(super) async fn read(&self, client: &Client) -> Result<Option<Ids>> {
        let extent = match Extent::of(client, &self.topic).await {
            Err(error) if error.kind() == ErrorKind::UnknownTopic => return Ok(None),
            extent => extent?,
        };
        let (mut scan, mut ids) = (extent.scan(client)?, Ids::default());
        while let Some(batch) = scan.next().await? {
            for record in &batch {
                let receipt = record.value().map(serde_json::from_slice::<Receipt>);
                match (record.key(), receipt) {
                    (Some(id), None) => _ = ids.remove(id),
                    (Some(id), Some(Ok(Receipt { receipt: VERSION }))) => ids.insert(id).context(
                        "delete old receipts, by giving the topic cleanup.policy=compact,delete \
                         and a retention.ms that is longer than the dead letters'",
                    )?,
                    _ => bail!(
                        "offset {} is no receipt that this release knows; name another topic with \
                         --receipts",
                        record.offset()
                    ),
                }
            }
        }
        Ok(Some(ids))
    }

    /// A topic that someone else has made may forget a receipt while its letter is still there.
    pub(super) async fn warn_of_expiry(&self, client: &Client, dead_letter_topic: &str) {
        let admin = client.admin();
        let (own, letters) = tokio::join!(
            KnownConfigs::of_topic(&admin, &self.topic),
            KnownConfigs::of_topic(&admin, dead_letter_topic)
        );
        let is_too_short = |kept| letters.retention("retention.ms").is_none_or(|it| kept <= it);
        if own.retention("retention.ms").is_some_and(is_too_short)
            || own.retention("retention.bytes").is_some()
        {
            crate::report(format!(
                "warning: topic {} may delete a receipt before its letter, which would then be \
                 sent again; give it cleanup.policy=compact",
                self.topic
            ));
        }
    }

    /// It gets as many replicas as the dead letters have.
    pub(super) async fn create(&self, client: &Client, dead_letter_topic: &str) -> Result<()> {
        let admin = client.admin();
        let described = admin.describe_topics([dead_letter_topic]).await.all()?;
        let partitions = described.iter().flat_map(|topic| topic.partitions());
        let replicas = partitions.map(|partition| partition.replicas().len()).min().unwrap_or(1);
        let topic = (NewTopic::new(&self.topic).partitions(1))
            .replication_factor(replicas.try_into()?)
            .config("cleanup.policy", "compact");
        match admin.create_topics([topic]).await.all() {
            // It may hold receipts that the plan has not seen.
            Err(error) if error.code() == Some(ErrorCode::TOPIC_ALREADY_EXISTS) => {
                bail!("topic {} has only just appeared, so nothing was sent; try again", self.topic)
            }
            created => created.map(drop).context(
                "cannot create the topic for receipts; have it made with cleanup.policy=compact, \
                 or name another with --receipts",
            ),
        }
    }

    pub(super) fn for_letter(&self, letter: &Letter<'_>) -> Record<'_> {
        let record = &letter.record;
        let receipt = json!({
            "receipt": VERSION,
            "topic": record.topic(),
            "partition": record.partition(),
            "offset": record.offset(),
        });
        Record::to(&self.topic).key(letter.id()).value(receipt.to_string())
    }
}

/// A set of letters' ids. Each is kept as a hash of 128 bits, which is too long to collide.
#[derive(Default)]
pub(super) struct Ids {
    hashers: [RandomState; 2],
    hashes: HashSet<[u64; 2]>,
}

impl Ids {
    pub(super) fn insert(&mut self, id: &[u8]) -> Result<()> {
        ensure!(self.hashes.len() < MAX_IDS, "there are more than {MAX_IDS} to keep track of");
        self.hashes.insert(self.hash(id));
        Ok(())
    }

    pub(super) fn remove(&mut self, id: &[u8]) -> bool {
        self.hashes.remove(&self.hash(id))
    }

    pub(super) fn contains(&self, id: &[u8]) -> bool {
        self.hashes.contains(&self.hash(id))
    }

    pub(super) fn len(&self) -> u64 {
        self.hashes.len() as u64
    }

    fn hash(&self, id: &[u8]) -> [u64; 2] {
        self.hashers.each_ref().map(|hasher| hasher.hash_one(id))
    }
}
