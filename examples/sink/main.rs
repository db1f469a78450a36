//! A file sink that keeps its own offsets, so that it has each record once whatever crashes.

#[path = "../common/mod.rs"]
mod common;
mod service;

#[tokio::main]
async fn main() -> common::Result {
    let demo = common::Demo::start().await?;
    let events = (0..10_000).map(|n| (n.to_string(), format!("event {n}")));
    let (topic, folder) = (demo.topic("events", 4, events).await?, tempfile::tempdir()?);

    // The second group has no commits, and still writes nothing twice.
    for group in ["sink", "another-sink"] {
        let consumer = demo.kafka.batch_consumer(demo.name(group)).topics([&topic]).stop_at_end();
        let summary = service::serve(consumer, folder.path()).await?;
        let mut lines = 0;
        for partition in 0..4 {
            let file = service::data_file(folder.path(), partition);
            lines += std::fs::read_to_string(file)?.lines().count();
        }
        println!("{group} read {} records, and the files have {lines} lines", summary.handled());
    }
    Ok(())
}
