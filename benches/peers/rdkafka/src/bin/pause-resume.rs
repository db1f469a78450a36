//! The usual way to keep a slow handler from costing an rdkafka consumer its membership: gather a
//! batch, pause, poll on while another thread handles it, and resume. Prints records a second.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Parser;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::OwnedMessage;
use rdkafka::{ClientConfig, Message};

const RUN_TIME: Duration = Duration::from_millis(500);
const RECORD_BYTES: usize = 120;

/// Reads one filled partition with an empty handler.
#[derive(Parser)]
struct Args {
    brokers: String,
    topic: String,
    group: String,
    batch_size: usize,
}

fn main() -> Result<()> {
    let args = Args::parse();
    // A pause throws away what was prefetched, so it fetches little more than a batch, and at once.
    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", &args.brokers)
        .set("group.id", &args.group)
        .set("auto.offset.reset", "earliest")
        .set("check.crcs", "true")
        .set("enable.auto.offset.store", "false")
        .set("fetch.queue.backoff.ms", "1")
        .set("fetch.wait.max.ms", "1")
        .set("queued.min.messages", args.batch_size.to_string())
        .set("max.partition.fetch.bytes", (args.batch_size * RECORD_BYTES + (32 << 10)).to_string())
        .create()?;
    consumer.subscribe(&[&args.topic])?;

    let (batches, to_handle) = mpsc::channel::<Vec<OwnedMessage>>();
    let (handled, finished) = mpsc::channel();
    thread::spawn(move || to_handle.iter().try_for_each(|batch| handled.send(batch.len())));

    let (mut first_call, mut records) = (None::<Instant>, 0);
    while first_call.is_none_or(|start| start.elapsed() < RUN_TIME) {
        let mut batch = Vec::with_capacity(args.batch_size);
        while batch.len() < args.batch_size {
            let message = consumer.poll(Duration::from_secs(30)).transpose()?;
            batch.extend(message.map(|message| message.detach()));
        }
        ensure!(batch[0].offset() == records as i64, "a record was lost or repeated");
        let assignment = consumer.assignment()?;
        consumer.pause(&assignment)?;
        first_call.get_or_insert_with(Instant::now);
        batches.send(batch)?;
        ensure!(consumer.poll(Duration::ZERO).is_none(), "a paused partition delivered");
        records += finished.recv()?;
        consumer.store_offset(&args.topic, 0, records as i64 - 1)?;
        consumer.resume(&assignment)?;
    }
    let seconds = first_call.map_or(0.0, |start| start.elapsed().as_secs_f64());
    println!("{}", records as f64 / seconds);
    Ok(())
}
