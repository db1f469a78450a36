//! krafka in a share group.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Result, bail};
use bench_harness::{BUFFER_BYTES, Job, Receiver, SHARE_FETCH_RECORDS, ShareReceiver};
use krafka::share_consumer::{AcknowledgementMode, AcquireMode, ShareConsumer};

pub(crate) struct Member {
    consumer: ShareConsumer,
    timeout: Duration,
    /// A commit does not tell of the acknowledgements that went with earlier fetches.
    refusal: Arc<OnceLock<String>>,
}

impl Member {
    pub(crate) async fn join(job: &Job) -> Result<Self> {
        let refusal = Arc::new(OnceLock::new());
        let first_refusal = Arc::clone(&refusal);
        let records = job.tuned("max_poll_records", SHARE_FETCH_RECORDS.into())?;
        let consumer = crate::connect(job)
            .await?
            .share_consumer(&job.group)
            // Each poll accepts all that the last one gave, with no call for each record.
            .acknowledgement_mode(AcknowledgementMode::Implicit)
            .acquire_mode(AcquireMode::BatchOptimized)
            .max_poll_records(records)
            .batch_size(records)
            .fetch_max_bytes(BUFFER_BYTES as i32)
            .fetch_max_wait(Duration::from_millis(job.fetch_wait_ms.into()))
            .acknowledgement_commit_callback(move |commit| {
                if let Err(error) = &commit.result {
                    first_refusal.get_or_init(|| error.to_string());
                }
            })
            .metrics_push(false);
        let consumer = consumer.build().await?;
        consumer.subscribe([&job.topic]).await?;
        Ok(Self { consumer, timeout: job.poll_timeout(), refusal })
    }
}

impl Receiver for Member {
    async fn receive(&mut self, mut each: impl FnMut(&[u8], &[u8]) + Send) -> Result<()> {
        for record in &self.consumer.poll(self.timeout).await? {
            let (key, value) = (record.key.as_deref(), record.value.as_deref());
            each(key.unwrap_or_default(), value.unwrap_or_default());
        }
        Ok(())
    }
}

impl ShareReceiver for Member {
    async fn confirm(&mut self) -> Result<()> {
        self.consumer.commit().await?.into_values().collect::<krafka::Result<()>>()?;
        if let Some(error) = self.refusal.get() {
            bail!("an acknowledgement failed: {error}");
        }
        Ok(())
    }
}
