//! The records to print with `--share`.

use std::time::Duration;

use anyhow::Result;
use milena::Client;
use milena::share::ShareConsumer;

use super::share::Share;
use super::source::{Records, Source};
use super::{Args, share_notice};

pub(super) struct ShareReader<'a> {
    args: &'a Args,
    share: &'a Share<'a>,
    client: &'a Client,
    /// Building it joins the group and may write its config, so that waits for the topics' check.
    consumer: Option<ShareConsumer>,
    remaining: u64,
}

impl<'a> ShareReader<'a> {
    pub(super) fn new(args: &'a Args, share: &'a Share<'a>, client: &'a Client) -> Self {
        Self { args, share, client, consumer: None, remaining: args.count.unwrap_or(u64::MAX) }
    }
}

impl Source for ShareReader<'_> {
    const FINISHED: &'static str = "accepted";

    async fn start(&mut self) -> Result<()> {
        let Self { args, share, client, .. } = *self;
        args.check_topics(client).await?;
        if self.remaining == 0 {
            return Ok(());
        }
        share_notice::show(args, share, client).await;
        // A reader that stalls must not cost the records that wait for it a delivery.
        let mut builder =
            client.share_consumer().group(share.group).topics(&args.topics).auto_renew(true);
        if let Some(policy) = share.reset {
            builder = builder.reset(policy);
        }
        if let Some(count) = share.max_poll_records {
            builder = builder.max_poll_records(count);
        }
        self.consumer = Some(builder.build()?);
        Ok(())
    }

    async fn next(&mut self) -> Result<Option<Records>> {
        let Some(consumer) = self.consumer.as_ref().filter(|_| self.remaining > 0) else {
            return Ok(None);
        };
        let acquired = loop {
            match consumer.recv().await {
                Err(error) if self.args.waits_out(&error) => {}
                outcome => break outcome?,
            }
        };
        let batch = acquired.records().clone().take_front(super::at_most(self.remaining));
        self.remaining -= batch.len() as u64;
        Ok(Some(Records { locks: acquired.into_iter().take(batch.len()).collect(), batch }))
    }

    async fn close_within(&self, timeout: Duration) -> milena::Result<()> {
        match &self.consumer {
            Some(consumer) => consumer.close_within(timeout).await,
            None => Ok(()),
        }
    }
}
