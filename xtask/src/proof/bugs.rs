//! Mistakes that Kafka clients have made, each as one change to milena's source.

pub(super) struct Bug {
    pub(super) name: &'static str,
    pub(super) file: &'static str,
    /// Text that the file has exactly once.
    pub(super) right: &'static str,
    pub(super) wrong: &'static str,
}

pub(super) const BUGS: &[Bug] = &[
    Bug {
        name: "reuses the sequence numbers of a batch that it gave up",
        file: "src/producer/sequencer/mod.rs",
        right: "self.note_gap(index, if uncertain { Gap::Possible } else { Gap::Certain });",
        wrong: "self.next_sequence = entry.sequence.unwrap_or(0);",
    },
    Bug {
        name: "reports an unanswered batch as not written",
        file: "src/producer/sequencer/mod.rs",
        right: "let uncertain = entry.may_be_in_log() || entry.in_flight.is_some();",
        wrong: "let uncertain = entry.may_be_in_log();",
    },
    Bug {
        name: "gives a retry new sequence numbers",
        file: "src/producer/sequencer/mod.rs",
        right: "self.id_and_epoch.is_some() && entry.sequence.is_none()",
        wrong: "self.id_and_epoch.is_some()",
    },
    Bug {
        name: "takes the answer to a fetch from before a seek",
        file: "src/consumer/core/fetch/response.rs",
        right: "let is_wanted = still_wants(partition, asked, self.broker);",
        wrong: "let is_wanted = matches!(partition.need(), Need::Records(_));",
    },
    Bug {
        name: "delivers after a revocation",
        file: "src/consumer/core/partition/mod.rs",
        right: "self.assignment.start_revoking();",
        wrong: "",
    },
    Bug {
        name: "commits before the handler has run",
        file: "src/worker/call.rs",
        right: "let count = assignment::count(slices);",
        wrong: "slices.iter().for_each(|slice| slice.records.done()); let count = assignment::count(slices);",
    },
    Bug {
        name: "takes a failed look-up for a missing commit",
        file: "src/consumer/group/offsets/fetch.rs",
        right: "sleep(backoff.next_delay()).await;",
        wrong: "return Ok(partitions.iter().map(|it| (it.clone(), Ok(None))).collect());",
    },
    Bug {
        name: "lets partitions go without a last commit",
        file: "src/consumer/core/assignment.rs",
        right: "commits.commit_before_release(cx, &names);",
        wrong: "",
    },
    Bug {
        name: "shows aborted records under read_committed",
        file: "src/consumer/tasks/messages.rs",
        right: ".filter(|_| read_committed)",
        wrong: ".filter(|_| false)",
    },
    Bug {
        name: "commits a transaction in which a record has failed",
        file: "src/producer/transaction/machine/mod.rs",
        right: "self.require_abort(error.clone());",
        wrong: "",
    },
    Bug {
        name: "rejoins its group when the coordinator moves",
        file: "src/consumer/group/classic/mod.rs",
        right: "if means_dropped(&error) {",
        wrong: "if means_dropped(&error) || error.is_retriable() && !is_rebalancing(&error) {",
    },
    Bug {
        name: "overruns the delivery timeout",
        file: "src/producer/driver/expiry.rs",
        right: "Some(self.now + sweep_interval(timeout))",
        wrong: "Some(self.now + timeout * 3)",
    },
    Bug {
        name: "lets another handle's flush take a failure away",
        file: "src/producer/unreported.rs",
        right: "if unreported > 0 && (is_own || !failure.reported_elsewhere) {",
        wrong: "if unreported > 0 && !failure.reported_elsewhere {",
    },
    Bug {
        name: "keeps its metadata when a broker hangs up",
        file: "src/cluster/watchdog.rs",
        right: "if self.context.demand.has_interests() {",
        wrong: "if false {",
    },
    Bug {
        name: "commits an old offset to a topic that was recreated",
        file: "src/consumer/core/commit.rs",
        right: "committed, log, epoch }",
        wrong: "committed, log: log.of_any_topic(), epoch }",
    },
    Bug {
        name: "waits out its timeouts at a silent host",
        file: "src/cluster/watchdog.rs",
        right: "self.context.suspects.wait_for(&self.endpoint).await;",
        wrong: "pending::<()>().await;",
    },
    Bug {
        name: "ends a static member that collides with itself",
        file: "src/consumer/group/server_side/mod.rs",
        right: "self.join_error = Some(error);",
        wrong: "state.failed(error.of_kind(crate::ErrorKind::Fenced), now);",
    },
    Bug {
        name: "calls the handler while its partition is paused",
        file: "src/worker/assignment.rs",
        right: "self.is_paused.store(is_held, Ordering::SeqCst);",
        wrong: "",
    },
    Bug {
        name: "calls the handler with records from before a seek",
        file: "src/worker/admission.rs",
        right: " || partition.is_sought() => false,",
        wrong: " => false,",
    },
    Bug {
        name: "delivers before its table has caught up",
        file: "src/worker/member.rs",
        right: "OptionFuture::from(tables).await;",
        wrong: "drop(tables);",
    },
    Bug {
        name: "accepts a share record that is dropped",
        file: "src/share/records.rs",
        right: "self.send(AckType::Release);",
        wrong: "self.send(AckType::Accept);",
    },
    Bug {
        name: "confirms a share acknowledgement that the broker refused",
        file: "src/share/core/acquired.rs",
        right: "Err((_, error)) => fail(acks, refused(error), cx),",
        wrong: "Err(_) => cx.actions.outcomes.push((acks.outcome, Ok(()))),",
    },
    Bug {
        name: "does not renew the share lock of a running job",
        file: "src/share/core/acquired.rs",
        right: "Stage::Delivered if !cx.settings.auto_renew => None,",
        wrong: "Stage::Delivered => None,",
    },
];
