//! From a topic's name to its partitions, which is looked up for every record.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, OnceLock};

use arc_swap::{ArcSwap, Guard};

use crate::producer::partitioner::Partitions;
use crate::sync::AtomicBool;

/// Most producers write to no more topics than this. Each one lengthens the search for later ones.
const KEPT: usize = 4;

type Map = BTreeMap<Arc<str>, Arc<Partitions>>;

/// Reading the map takes two atomic writes, which keep it from being freed meanwhile. The first
/// few routes are also kept for the producer's whole life, so that reading those takes none.
#[derive(Default)]
pub(super) struct Routes {
    all: ArcSwap<Map>,
    kept: [KeptRoute; KEPT],
}

#[derive(Default)]
struct KeptRoute {
    partitions: OnceLock<Arc<Partitions>>,
    is_current: AtomicBool,
}

impl Routes {
    /// If this finds nothing, [`all`](Self::all) may still have the topic.
    #[inline(always)]
    pub(super) fn kept(&self, topic: &str) -> Option<&Partitions> {
        let current = self.kept.iter().filter(|route| route.is_current.load(Acquire));
        let mut current = current.filter_map(|route| route.partitions.get());
        current.find(|partitions| partitions.topic() == topic).map(Arc::as_ref)
    }

    pub(super) fn all(&self) -> Guard<Arc<Map>> {
        self.all.load()
    }

    /// Sets or removes the topic's route. Only one thread may do so at a time.
    pub(super) fn set(&self, topic: &Arc<str>, route: Option<&Arc<Partitions>>) {
        let mut all = Map::clone(&self.all.load());
        match route {
            Some(route) => all.insert(topic.clone(), route.clone()),
            None => all.remove(topic),
        };
        self.all.store(Arc::new(all));

        let mut unplaced = route;
        for KeptRoute { partitions, is_current } in &self.kept {
            let partitions = match unplaced {
                Some(route) => Some(partitions.get_or_init(|| route.clone())),
                None => partitions.get(),
            };
            if let Some(partitions) = partitions.filter(|it| it.topic() == &**topic) {
                let placed = unplaced.take_if(|route| Arc::ptr_eq(route, partitions));
                is_current.store(placed.is_some(), Release);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::producer::accumulator::BatchQueue;

    fn route(topic: &Arc<str>, count: usize) -> Arc<Partitions> {
        let queues = (0..count).map(|_| Arc::new(BatchQueue::new(None))).collect();
        Arc::new(Partitions::new(topic.clone(), queues, 0))
    }

    #[test]
    fn a_kept_route_is_found_only_while_it_is_the_topics_own() {
        let (routes, topic) = (Routes::default(), Arc::from("t"));
        let kept_count = || routes.kept("t").map(Partitions::count);
        let first = route(&topic, 1);
        for _ in 0..=KEPT {
            routes.set(&topic, Some(&first));
            assert_eq!((kept_count(), routes.kept("other").is_some()), (Some(1), false));
            routes.set(&topic, None);
            assert_eq!((kept_count(), routes.all().len()), (None, 0));
        }
        for count in 2..=KEPT + 1 {
            routes.set(&topic, Some(&route(&topic, count)));
            assert_eq!(kept_count(), (count <= KEPT).then_some(count as i32));
            assert_eq!(routes.all()["t"].count(), count as i32);
        }
    }
}
