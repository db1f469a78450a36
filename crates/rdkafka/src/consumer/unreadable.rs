//! What becomes of a partition that milena has stopped at a batch that it cannot read.
//!
//! A damaged batch is fetched once more, since the damage may have been done on the way. If it is
//! still damaged, it is reported and passed. A batch that cannot be decompressed may be sound, so it
//! is never passed. As in librdkafka, it is fetched and reported again and again.

use std::io;
use std::sync::Arc;

use milena::consumer::Position;
use milena::{Error, ErrorKind, TopicPartition};

use super::inner::ConsumerInner;
use crate::error::{RDKafkaErrorCode as Code, io_cause};

/// librdkafka's code for the error, if that is about an unreadable batch, and whether to pass it.
fn classify(error: &Error) -> Option<(Code, bool)> {
    match (error.kind(), io_cause(error)) {
        (ErrorKind::CorruptData, None) => Some((Code::BadMessage, true)),
        (ErrorKind::CorruptData, Some(io::ErrorKind::Unsupported)) => {
            Some((Code::NotImplemented, true))
        }
        (ErrorKind::CorruptData, Some(_)) => Some((Code::BadCompression, false)),
        (ErrorKind::Unsupported, None) => Some((Code::NotImplemented, false)),
        _ => None,
    }
}

pub(super) enum Verdict {
    Report(Code),
    KeepQuiet,
}

impl ConsumerInner {
    /// Gets the partition going again. Returns nothing if the error is of another kind.
    pub(super) fn on_unreadable(self: &Arc<Self>, error: &Error) -> Option<Verdict> {
        let is_of_batch = error.offset().is_some() && error.code().is_none();
        let (code, may_pass) = classify(error).filter(|_| is_of_batch)?;
        let name = TopicPartition::new(error.topic()?, error.partition()?);
        let mut state = self.state();
        let status = self.native.status_of(&name)?;
        let (assigned, at) = (state.find(name.topic(), name.partition())?, status.position()?);
        assigned.read_before = assigned.position(&status);
        let is_second_try = assigned.refetching.replace(at) == Some(at);

        // The calls below fail only if the partition has moved on or gone meanwhile.
        if !may_pass {
            self.runtime.spawn(self.clone().refetch_later(name, at));
        } else if is_second_try {
            let _ = self.native.skip_corrupt(name);
        } else {
            let _ = self.native.seek(name, Position::Offset(at));
            return Some(Verdict::KeepQuiet);
        }
        Some(Verdict::Report(code))
    }

    async fn refetch_later(self: Arc<Self>, name: TopicPartition, at: i64) {
        tokio::time::sleep(self.fetch_error_backoff).await;
        let mut state = self.state();
        let assigned = state.find(name.topic(), name.partition());
        if assigned.is_some_and(|it| it.refetching.take() == Some(at)) {
            let _ = self.native.seek(name, Position::Offset(at));
        }
    }
}
