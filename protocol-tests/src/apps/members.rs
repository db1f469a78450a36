//! Group members that read in a loop of their own.

use std::collections::BTreeSet;

use futures_util::StreamExt;
use milena::consumer::{self, Batch, Consumer, ConsumerBuilder, Guarantee, Revocation};
use milena::{Client, Result, TopicPartition};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::{App, Tenant, Work, tolerate};
use crate::history::{Event, Id, Partition, Promise, Role, Sight};
use crate::payload::{INPUT, place_of};

/// A member that answers rebalances by hand, and works on several batches at once.
struct Follower {
    consumer: Consumer,
    tenant: Tenant,
    is_subscribed: bool,
    auto_commit: bool,
    /// Whether a commit is to cover all that is done.
    confirms: bool,
    in_hand: Vec<(Instant, Batch, Work)>,
    paused: BTreeSet<Partition>,
}

impl Follower {
    fn finish(&mut self, is_due: impl Fn(Instant, &Batch) -> bool) {
        for (_, batch, work) in self.in_hand.extract_if(.., |(at, batch, _)| is_due(*at, batch)) {
            work.finish();
            batch.done();
        }
    }

    fn release(&mut self, partitions: &[TopicPartition]) {
        self.in_hand.retain(|(_, batch, _)| !partitions.contains(batch.topic_partition()));
        for partition in partitions.iter().map(place_of) {
            self.paused.remove(&partition);
            self.tenant.release(partition);
        }
    }
}

impl App {
    /// The settings that every kind of member varies.
    pub(super) fn vary(&mut self, builder: ConsumerBuilder, promise: Promise) -> ConsumerBuilder {
        let at_most_once = promise == Promise::AtMostOnce;
        builder
            .guarantee(if at_most_once { Guarantee::AtMostOnce } else { Guarantee::AtLeastOnce })
            .max_poll_records(self.pick(&[1, 3, 500]))
            .set("max.partition.fetch.bytes", self.pick(&["300", "1048576", "1048576"]))
            .revocation_grace(self.timing.grace)
    }

    pub(super) async fn poll(
        &mut self,
        client: &Client,
        group: &'static str,
        promise: Promise,
    ) -> Result<()> {
        let consumer =
            self.vary(client.consumer().group(group).topics([INPUT]), promise).build()?;
        let member = Tenant::join(&self.history, Role { group, promise, sight: Sight::Records }).id;
        let mut stream = consumer.records();
        while !self.stop.is_raised() {
            let patience = self.up_to(self.timing.pause);
            if self.one_in(2) {
                match timeout(patience, consumer.recv()).await {
                    Ok(Ok(batch)) => {
                        self.work_on(Work::on(&self.history, member, &batch)).await;
                        batch.done();
                    }
                    Ok(Err(error)) => tolerate(&self.history, error)?,
                    Err(_) => {}
                }
                continue;
            }
            match timeout(patience, stream.next()).await {
                Ok(Some(Ok(record))) => {
                    self.work_on(Work::on(&self.history, member, [record.to_ref()])).await;
                    record.done();
                }
                Ok(Some(Err(error))) => tolerate(&self.history, error)?,
                _ => stream = consumer.records(),
            }
        }
        self.leave(&consumer, member, promise == Promise::AtLeastOnce).await
    }

    async fn work_on(&mut self, work: Work) {
        self.dawdle().await;
        sleep(self.up_to(self.timing.work)).await;
        work.finish();
    }

    /// Now and then stays away for too long.
    async fn dawdle(&mut self) {
        if self.reckless && !self.healed.is_raised() && self.one_in(100) {
            self.history.record(Event::Upset(format!("{} stalls", self.name)));
            sleep(self.up_to(self.timing.max_poll * 2)).await;
        }
    }

    pub(super) async fn follow(
        &mut self,
        client: &Client,
        group: &'static str,
        promise: Promise,
    ) -> Result<()> {
        let confirms = promise == Promise::AtLeastOnce;
        let auto_commit = !confirms || self.one_in(2);
        let builder = client.consumer().group(group).topics([INPUT]).auto_commit(auto_commit);
        let mut it = Follower {
            consumer: self.vary(builder, promise).build()?,
            tenant: Tenant::join(&self.history, Role { group, promise, sight: Sight::Events }),
            is_subscribed: true,
            auto_commit,
            confirms,
            in_hand: Vec::new(),
            paused: BTreeSet::new(),
        };
        let mut chore_at = Instant::now();
        while !self.stop.is_raised() {
            it.finish(|at, _| at <= Instant::now());
            if chore_at <= Instant::now() {
                self.do_a_chore(&mut it).await?;
                chore_at = Instant::now() + self.up_to(self.timing.pause);
            }
            let wake = it.in_hand.iter().map(|(at, ..)| *at).fold(chore_at, Instant::min);
            match timeout_at(wake, it.consumer.next_event()).await {
                Ok(Ok(event)) => self.on_event(&mut it, event).await?,
                Ok(Err(error)) => tolerate(&self.history, error)?,
                Err(_) => {}
            }
        }
        it.in_hand.clear();
        if !auto_commit {
            let (commit, claims) = (it.consumer.commit(), it.consumer.done_offsets());
            self.call("commit", commit).await.map(|()| self.confirm(it.tenant.id, claims))?;
        }
        let Follower { consumer, tenant, .. } = it;
        let member = tenant.id;
        drop(tenant);
        self.leave(&consumer, member, confirms && auto_commit).await
    }

    async fn on_event(&mut self, it: &mut Follower, event: consumer::Event) -> Result<()> {
        match event {
            consumer::Event::Records(batch) => {
                let work = Work::on(&self.history, it.tenant.id, &batch);
                let longest = if self.one_in(8) { self.timing.pause * 2 } else { self.timing.work };
                it.in_hand.push((Instant::now() + self.up_to(longest), batch, work));
                self.dawdle().await;
                if self.one_in(2) {
                    sleep(self.up_to(self.timing.work)).await;
                }
            }
            consumer::Event::Assigned(assignment) => {
                assignment.partitions().iter().for_each(|name| it.tenant.take(place_of(name)));
            }
            consumer::Event::Revoked(revocation) => self.hand_over(it, revocation).await?,
            consumer::Event::Lost(partitions) => {
                self.history.record(Event::Note(format!("{} loses {partitions:?}", self.name)));
                // Marks that come late must have no effect.
                it.finish(|_, batch| partitions.contains(batch.topic_partition()));
                it.release(&partitions);
            }
            consumer::Event::Committed(report) => {
                report.error().map_or(Ok(()), |error| tolerate(&self.history, error.clone()))?;
            }
            _ => {}
        }
        Ok(())
    }

    async fn hand_over(&mut self, it: &mut Follower, revocation: Revocation) -> Result<()> {
        let partitions = revocation.partitions();
        for partition in partitions.iter().map(place_of) {
            self.history.record(Event::Revoked { member: it.tenant.id, partition });
        }
        self.dawdle().await;
        sleep(self.up_to(self.timing.work)).await;
        // Reading on shows whether the partitions have really stopped.
        let next = it.consumer.try_next_event().transpose();
        let next = match next {
            Some(Ok(records @ consumer::Event::Records(_))) => {
                Box::pin(self.on_event(it, records)).await?;
                None
            }
            other => other,
        };
        if !self.one_in(3) {
            it.finish(|_, batch| partitions.contains(batch.topic_partition()));
        }
        if !it.auto_commit {
            self.commit(it).await?;
        }
        it.release(partitions);
        drop(revocation);
        match next {
            Some(Ok(event)) => Box::pin(self.on_event(it, event)).await,
            Some(Err(error)) => tolerate(&self.history, error),
            None => Ok(()),
        }
    }

    async fn do_a_chore(&mut self, it: &mut Follower) -> Result<()> {
        let member = it.tenant.id;
        if let Some(partition) = it.paused.pop_first() {
            let _gone = it.consumer.resume([partition]);
            self.history.record(Event::Paused { member, partition, paused: false });
        } else if self.one_in(4)
            && let Some(&partition) = self.rng.choice(&it.tenant.owned)
            && it.consumer.pause([partition]).is_ok()
        {
            it.paused.insert(partition);
            self.history.record(Event::Paused { member, partition, paused: true });
        }
        // A member that has unsubscribed comes back at its next chore.
        if !it.is_subscribed {
            it.consumer.subscribe([INPUT])?;
            it.is_subscribed = true;
        } else if self.resubscribes && !self.healed.is_raised() && self.one_in(12) {
            it.consumer.unsubscribe();
            it.is_subscribed = false;
        }
        if !it.auto_commit || self.one_in(4) {
            self.commit(it).await?;
        }
        Ok(())
    }

    async fn commit(&mut self, it: &Follower) -> Result<()> {
        let claims = it.consumer.done_offsets();
        match self.call_or_drop("commit", it.consumer.commit()).await {
            Some(Ok(())) if it.confirms => self.confirm(it.tenant.id, claims),
            Some(Err(error)) => tolerate(&self.history, error)?,
            _ => {}
        }
        Ok(())
    }

    fn confirm(&self, member: Id, claims: Vec<(TopicPartition, consumer::Offset)>) {
        for (partition, offset) in claims {
            let (partition, offset) = (place_of(&partition), offset.offset());
            self.history.record(Event::Confirmed { member, partition, offset });
        }
    }

    async fn leave(&mut self, consumer: &Consumer, member: Id, commits: bool) -> Result<()> {
        let claims = if commits { consumer.done_offsets() } else { Vec::new() };
        let close = consumer.close_within(self.timing.api);
        self.call("the consumer's close", close).await.map(|()| self.confirm(member, claims))
    }
}
