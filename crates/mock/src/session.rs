//! Incremental fetch sessions (KIP-227), which each broker keeps to itself.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::{FetchRequest, TopicName};
use uuid::Uuid;

use crate::Code;

/// `max.incremental.fetch.session.cache.slots`
const SLOTS: usize = 1000;

/// Bounds the memory of all of a broker's sessions together.
const MAX_CACHED_PARTITIONS: usize = 1 << 20;

const OPEN_EPOCH: i32 = 0;
const CLOSE_EPOCH: i32 = -1;

/// A partition, with its topic's name or id according to the request's version.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key {
    pub(crate) name: TopicName,
    pub(crate) id: Uuid,
    pub(crate) partition: i32,
}

/// What a client wants from one partition.
#[derive(Clone)]
pub(crate) struct Wanted {
    pub(crate) key: Key,
    pub(crate) offset: i64,
    pub(crate) max_bytes: i32,
    pub(crate) leader_epoch: i32,
    pub(crate) last_fetched_epoch: i32,
    /// The high watermark and log start that the client was last told.
    pub(crate) told: Option<(i64, i64)>,
}

#[derive(Default)]
pub(crate) struct Sessions {
    open: BTreeMap<i32, Session>,
    last_id: i32,
}

struct Session {
    next_epoch: i32,
    uses_ids: bool,
    partitions: Vec<Wanted>,
}

impl Sessions {
    pub(crate) fn clear(&mut self) {
        self.open.clear();
    }

    /// All the partitions that a request fetches, in the order in which they are served.
    pub(crate) fn wanted(&self, request: &FetchRequest) -> Vec<Wanted> {
        let session = self.open.get(&request.session_id).filter(|_| is_incremental(request));
        let mut all = session.map_or_else(Vec::new, |session| session.partitions.clone());
        let mut places: BTreeMap<Key, usize> =
            all.iter().enumerate().map(|(place, wanted)| (wanted.key.clone(), place)).collect();
        for topic in &request.topics {
            for partition in &topic.partitions {
                let name = topic.topic.clone();
                let wanted = Wanted {
                    key: Key { name, id: topic.topic_id, partition: partition.partition },
                    offset: partition.fetch_offset,
                    max_bytes: partition.partition_max_bytes,
                    leader_epoch: partition.current_leader_epoch,
                    last_fetched_epoch: partition.last_fetched_epoch,
                    told: None,
                };
                let place = *places.entry(wanted.key.clone()).or_insert(all.len());
                match all.get_mut(place) {
                    Some(known) => *known = Wanted { told: known.told, ..wanted },
                    None => all.push(wanted),
                }
            }
        }
        if session.is_some() {
            let forgotten = request.forgotten_topics_data.iter().flat_map(|topic| {
                let (name, id) = (&topic.topic, topic.topic_id);
                let key = move |&partition| Key { name: name.clone(), id, partition };
                topic.partitions.iter().map(key)
            });
            let forgotten: BTreeSet<Key> = forgotten.collect();
            all.retain(|wanted| !forgotten.contains(&wanted.key));
        }
        all
    }

    /// Opens, advances or closes the request's session. Gives its id, which is 0 for none.
    pub(crate) fn begin(
        &mut self,
        request: &FetchRequest,
        uses_ids: bool,
        may_open: bool,
    ) -> Result<(i32, Vec<Wanted>), Code> {
        let partitions = self.wanted(request);
        let mut id = request.session_id;
        let next_epoch = request.session_epoch.checked_add(1).unwrap_or(1);
        if is_incremental(request) {
            let session = self.open.get(&id).ok_or(Code::FetchSessionIdNotFound)?;
            if session.next_epoch != request.session_epoch {
                return Err(Code::InvalidFetchSessionEpoch);
            }
            if session.uses_ids != uses_ids {
                return Err(Code::FetchSessionTopicIdError);
            }
        }
        self.open.remove(&id);
        let refused = request.session_epoch == OPEN_EPOCH && !may_open;
        if partitions.is_empty() || request.session_epoch == CLOSE_EPOCH || refused {
            return Ok((0, partitions));
        }
        if request.session_epoch == OPEN_EPOCH {
            self.last_id = self.last_id.checked_add(1).unwrap_or(1);
            id = self.last_id;
        }
        self.open.insert(id, Session { next_epoch, uses_ids, partitions: partitions.clone() });
        let cached = |open: &BTreeMap<_, Session>| {
            open.values().map(|it| it.partitions.len()).sum::<usize>()
        };
        while self.open.len() > SLOTS || cached(&self.open) > MAX_CACHED_PARTITIONS {
            self.open.pop_first();
        }
        Ok((id, partitions))
    }

    /// Keeps the order and what the client was told, unless the session has moved on meanwhile.
    pub(crate) fn finish(&mut self, id: i32, epoch: i32, partitions: Vec<Wanted>) {
        if let Some(session) = self.open.get_mut(&id)
            && session.next_epoch == epoch.checked_add(1).unwrap_or(1)
        {
            session.partitions = partitions;
        }
    }
}

pub(crate) fn is_incremental(request: &FetchRequest) -> bool {
    !matches!(request.session_epoch, OPEN_EPOCH | CLOSE_EPOCH)
}
