//! milena in a share group, for `cargo xtask bench`.

use anyhow::Result;
use bench_harness::{BUFFER_BYTES, Job, Receiver, SHARE_FETCH_RECORDS, ShareReceiver};
use milena::share::{AcquireMode, ShareConsumer};

pub(crate) struct Member(ShareConsumer);

impl Member {
    pub(crate) fn join(job: &Job) -> Result<Self> {
        let properties: &[(_, &dyn ToString)] =
            &[("fetch.max.bytes", &BUFFER_BYTES), ("fetch.max.wait.ms", &job.fetch_wait_ms)];
        let consumer = crate::job::client(job, properties)?
            .share_consumer()
            .group(&job.group)
            .topics([&job.topic])
            .acquire_mode(AcquireMode::BatchOptimized)
            .max_poll_records(job.tuned("max.poll.records", SHARE_FETCH_RECORDS.into())?);
        Ok(Self(consumer.build()?))
    }
}

impl Receiver for Member {
    async fn receive(&mut self, mut each: impl FnMut(&[u8], &[u8]) + Send) -> Result<()> {
        let batch = self.0.recv().await?;
        for record in batch.records() {
            each(record.key().unwrap_or_default(), record.value().unwrap_or_default());
        }
        batch.accept();
        Ok(())
    }
}

impl ShareReceiver for Member {
    async fn confirm(&mut self) -> Result<()> {
        Ok(self.0.commit().await?)
    }
}
