//! A topic that lasts for one benchmark.

use anyhow::Result;
use milena::Client;
use milena::admin::NewTopic;

/// Creates a topic, runs `work` on its name, and deletes it whatever the outcome.
pub(crate) async fn with_topic<T>(
    client: &Client,
    partitions: i32,
    work: impl AsyncFnOnce(&str) -> Result<T>,
) -> Result<T> {
    let (topic, admin) = (unique_name(), client.admin());
    admin.create_topics([NewTopic::new(&topic).partitions(partitions)]).await.all()?;
    let outcome = work(&topic).await;
    admin.delete_topics([&topic]).await.all()?;
    outcome
}

pub(crate) fn unique_name() -> String {
    format!("milena-bench-{:016x}", fastrand::u64(..))
}

/// The middle one of some figures, of which there is at least one.
pub(crate) fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}
