//! The `-e` option.

use std::collections::BTreeSet;
use std::time::Duration;

use milena::TopicPartition;
use milena::consumer::Event;
use tokio::time::Instant;

/// A new member's first assignment may be empty while others let go of its share, which takes them
/// up to a heartbeat or two.
const WAIT_FOR_A_SHARE: Duration = Duration::from_secs(10);

/// Follows whether each of the consumer's partitions has been read to its end.
#[derive(Default)]
pub(super) struct End {
    owned: BTreeSet<TopicPartition>,
    unfinished: BTreeSet<TopicPartition>,
    /// When the last rebalance ended. `None` during one, and before the first.
    settled: Option<Instant>,
}

impl End {
    pub(super) fn assigned(&mut self, partitions: &[TopicPartition]) {
        self.owned.extend(partitions.iter().cloned());
        self.unfinished.extend(partitions.iter().cloned());
        self.settled = Some(Instant::now());
    }

    pub(super) fn observe(&mut self, event: &Event) {
        match event {
            Event::Assigned(assignment) => self.assigned(assignment.partitions()),
            Event::Revoked(revocation) => self.removed(revocation.partitions()),
            Event::Lost(partitions) => self.removed(partitions),
            Event::EndOfPartition { partition, .. } => _ = self.unfinished.remove(partition),
            _ => {}
        }
    }

    /// The rest of the partition is not wanted.
    pub(super) fn give_up(&mut self, partition: &TopicPartition) {
        self.unfinished.remove(partition);
    }

    /// Ends once there is nothing more to read.
    pub(super) async fn reached(&self) {
        match self.settled {
            Some(at) if self.owned.is_empty() => {
                tokio::time::sleep_until(at + WAIT_FOR_A_SHARE).await;
            }
            Some(_) if self.unfinished.is_empty() => {}
            _ => std::future::pending().await,
        }
    }

    fn removed(&mut self, partitions: &[TopicPartition]) {
        for partition in partitions {
            self.owned.remove(partition);
            self.unfinished.remove(partition);
        }
        self.settled = None;
    }
}
