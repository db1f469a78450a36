//! A consumer without a group, which seeks and pauses while fetches are under way.

use milena::consumer::{Consumer, Isolation, Position};
use milena::{Client, Result};
use tokio::time::{sleep, timeout};

use super::{App, Tenant, Work, tolerate};
use crate::history::{Event, Id, Partition, Promise, Role, Sight};
use crate::payload::{INPUT, place_of};

/// How far back a seek goes at most.
const REWIND: i64 = 10;

impl App {
    pub(super) async fn browse(&mut self, client: &Client) -> Result<()> {
        let uncommitted = self.one_in(2);
        let isolation =
            if uncommitted { Isolation::ReadUncommitted } else { Isolation::ReadCommitted };
        let promise = Promise::Alone { uncommitted };
        let partitions = [(INPUT, 0), (INPUT, 1)];
        let builder = client.consumer().assign(partitions.map(|it| (it, Position::Beginning)));
        let consumer = self.vary(builder.isolation(isolation), promise).build()?;
        let mut tenant =
            Tenant::join(&self.history, Role { group: "", promise, sight: Sight::Events });
        partitions.into_iter().for_each(|partition| tenant.take(partition));

        while !self.stop.is_raised() {
            let partition = self.pick(&partitions);
            self.steer(&consumer, tenant.id, partition)?;
            self.read_once(&consumer, tenant.id).await?;
        }
        for partition in partitions {
            self.set_paused(&consumer, tenant.id, partition, false)?;
            while self.healed.is_raised() && !self.is_at_end(&consumer, tenant.id, partition).await
            {
                self.read_once(&consumer, tenant.id).await?;
            }
        }
        self.call("the consumer's close", consumer.close()).await
    }

    fn steer(&mut self, consumer: &Consumer, member: Id, partition: Partition) -> Result<()> {
        match self.rng.u8(..12) {
            0 => {
                let mut status = consumer.status().into_iter();
                let status = status.find(|it| place_of(it.partition()) == partition);
                let position = status.and_then(|it| it.position()).unwrap_or(0);
                let offset = (position - self.rng.i64(0..=REWIND)).max(0);
                let target =
                    if offset == 0 { Position::Beginning } else { Position::Offset(offset) };
                consumer.seek(partition, target)?;
                self.history.record(Event::Sought { member, partition, offset });
                Ok(())
            }
            choice @ 1..6 => self.set_paused(consumer, member, partition, choice == 1),
            _ => Ok(()),
        }
    }

    fn set_paused(
        &self,
        it: &Consumer,
        member: Id,
        partition: Partition,
        paused: bool,
    ) -> Result<()> {
        if paused { it.pause([partition]) } else { it.resume([partition]) }?;
        self.history.record(Event::Paused { member, partition, paused });
        Ok(())
    }

    async fn read_once(&mut self, consumer: &Consumer, member: Id) -> Result<()> {
        match timeout(self.up_to(self.timing.pause), consumer.recv()).await {
            Ok(Ok(batch)) => Work::on(&self.history, member, &batch).finish(),
            Ok(Err(error)) => tolerate(&self.history, error)?,
            Err(_) => {}
        }
        sleep(self.up_to(self.timing.work / 4)).await;
        Ok(())
    }

    async fn is_at_end(&self, consumer: &Consumer, member: Id, partition: Partition) -> bool {
        let Ok(position) = self.call("position", consumer.position(partition)).await else {
            return false;
        };
        self.history.record(Event::Reached { member, partition, offset: position });
        consumer.watermarks(partition).await.is_ok_and(|marks| position >= marks.end())
    }
}
