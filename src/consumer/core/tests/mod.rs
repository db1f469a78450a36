//! Drives the core through arbitrary orders of inputs, with no task, socket or clock.
//!
//! [`cluster`] plays the tasks and the brokers. [`application`] reads, and checks each record and
//! commit against what it has seen and done.

mod application;
mod cluster;

use std::time::Duration;

use proptest::prelude::*;

use self::application::Application;
use self::cluster::{BROKERS, LOG_END, PARTITIONS};

#[derive(Debug, Clone)]
enum Step {
    // The application.
    Read {
        queue: usize,
        count: usize,
    },
    /// Starts a stream's batch. Its records are taken by later steps.
    OpenStream {
        queue: usize,
    },
    TakeFromStream {
        count: usize,
    },
    /// Reads, but leaves any decompression to a later step.
    StartDecompression {
        queue: usize,
    },
    FinishDecompression,
    MarkDone {
        record: usize,
        count: usize,
    },
    Seek {
        partition: usize,
        offset: i64,
    },
    SetPaused {
        partition: usize,
        is_paused: bool,
    },
    SplitOrMerge {
        partition: usize,
    },
    AnswerRebalance {
        when_done: bool,
    },
    Commit,
    // The group.
    Assign {
        partitions: u8,
    },
    Revoke {
        partitions: u8,
    },
    Lose,
    AnswerCommit {
        fails: bool,
    },
    // The brokers, and the time.
    RunFetcher {
        broker: usize,
    },
    AnswerFetch {
        broker: usize,
        fails: bool,
    },
    AnswerLookup {
        fails: bool,
    },
    MoveLeader {
        partition: usize,
    },
    Wait(Duration),
    /// Every request under way is answered.
    AnswerAll,
}

fn step() -> impl Strategy<Value = Step> {
    let (partition, queue, broker) = (|| 0..PARTITIONS, || 0..=PARTITIONS, || 0..BROKERS);
    let fails = || prop::bool::weighted(0.2);
    prop_oneof![
        10 => (queue(), 1..6usize).prop_map(|(queue, count)| Step::Read { queue, count }),
        3 => queue().prop_map(|queue| Step::OpenStream { queue }),
        4 => (1..4usize).prop_map(|count| Step::TakeFromStream { count }),
        2 => queue().prop_map(|queue| Step::StartDecompression { queue }),
        2 => Just(Step::FinishDecompression),
        5 => (0..8usize, 1..12usize).prop_map(|(record, count)| Step::MarkDone { record, count }),
        3 => (partition(), 0..=LOG_END).prop_map(|(partition, offset)| Step::Seek { partition, offset }),
        3 => (partition(), any::<bool>())
            .prop_map(|(partition, is_paused)| Step::SetPaused { partition, is_paused }),
        2 => partition().prop_map(|partition| Step::SplitOrMerge { partition }),
        5 => any::<bool>().prop_map(|when_done| Step::AnswerRebalance { when_done }),
        3 => Just(Step::Commit),
        3 => any::<u8>().prop_map(|partitions| Step::Assign { partitions }),
        2 => any::<u8>().prop_map(|partitions| Step::Revoke { partitions }),
        1 => Just(Step::Lose),
        3 => fails().prop_map(|fails| Step::AnswerCommit { fails }),
        6 => broker().prop_map(|broker| Step::RunFetcher { broker }),
        6 => (broker(), fails()).prop_map(|(broker, fails)| Step::AnswerFetch { broker, fails }),
        3 => fails().prop_map(|fails| Step::AnswerLookup { fails }),
        1 => partition().prop_map(|partition| Step::MoveLeader { partition }),
        3 => prop::sample::select(&[1, 20, 150, 6000][..])
            .prop_map(|millis| Step::Wait(Duration::from_millis(millis))),
        8 => Just(Step::AnswerAll),
    ]
}

/// From less than one record batch for each partition to more than all their logs.
fn buffer_bytes() -> impl Strategy<Value = usize> {
    prop::sample::select(&[1024, 3000, 12_000, 1 << 20][..])
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, failure_persistence: None, ..Default::default() })]

    /// The checks of order, of commits, of wake-ups and of the budget are made after every step.
    #[test]
    fn any_order_of_inputs_keeps_the_invariants_and_leaves_every_record_readable(
        buffer_bytes in buffer_bytes(),
        steps in prop::collection::vec(step(), 0..250),
    ) {
        let mut application = Application::new(buffer_bytes);
        steps.into_iter().for_each(|step| application.run(step));
        application.take_everything_back();
        application.read_to_the_end(&Vec::from_iter(0..PARTITIONS));
    }

    #[test]
    fn unread_partitions_never_keep_another_from_its_records(
        buffer_bytes in buffer_bytes(),
        steps in prop::collection::vec(step(), 0..150),
        wanted in 0..PARTITIONS,
        is_paused in any::<[bool; PARTITIONS]>(),
    ) {
        let mut application = Application::new(buffer_bytes);
        steps.into_iter().for_each(|step| application.run(step));
        application.take_everything_back();
        for partition in 0..PARTITIONS {
            application.run(Step::Seek { partition, offset: 0 });
            application.run(Step::SplitOrMerge { partition });
        }
        (0..20).for_each(|_| application.run(Step::AnswerAll));
        for partition in (0..PARTITIONS).filter(|&it| it != wanted) {
            application.run(Step::SetPaused { partition, is_paused: is_paused[partition] });
        }
        application.read_to_the_end(&[wanted]);
    }
}
