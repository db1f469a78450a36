//! The CPU of typed consuming, beside that of consuming the bytes and calling the format's own crate.

mod order;
#[path = "../src/topic.rs"]
mod topic;

use std::hint::black_box;

use anyhow::{Result, ensure};
use apache_avro::reader::datum::GenericDatumReader;
use bench_harness::cpu_time;
use clap::Parser;
use milena::Client;
use milena::typed::{Decode, Encode, Json};
use milena::worker::{Batch, Builder, Record, Summary, Throttled, TypedBatch, TypedRecord};
use milena_mock::MockRegistry;
use milena_registry::{Avro, JsonSchema, Protobuf, Registry, Schema};
use prost::Message;

use self::order::Order;
use self::topic::{median, unique_name, with_topic};

const PARTITIONS: i32 = 4;
/// The byte 0 and the schema's id. Protobuf has its message's index after them.
const PREFIX: usize = 5;

#[derive(Clone, Copy)]
enum Way {
    /// A call for each record.
    Each,
    /// A call for each batch, which has all its values at once.
    Batches,
    /// A call for each batch of bytes, which decodes and drops one value after another.
    Loop,
}

const WAYS: [(Way, &str); 3] =
    [(Way::Each, "`run_each`"), (Way::Batches, "`run`"), (Way::Loop, "`decode_value`")];

/// How an application would decode a value with the format's own crate.
trait ByHand: Fn(&[u8]) -> Option<Order> + Copy + Send + Sync + 'static {}

impl<F: Fn(&[u8]) -> Option<Order> + Copy + Send + Sync + 'static> ByHand for F {}

#[derive(Parser)]
struct Args {
    /// The bootstrap addresses.
    #[arg(long, env = "KAFKA_BROKERS")]
    brokers: String,
    /// The records in each run.
    #[arg(long, default_value_t = 500_000)]
    records: usize,
    /// The runs of which the median is taken.
    #[arg(long, default_value_t = 15)]
    runs: usize,
    /// Measure only the rows whose format and way, with a space between, contain this.
    #[arg(default_value = "")]
    filter: String,
}

#[tokio::main]
async fn main() -> Result<()> {
    bench_harness::set_counting(false);
    let (args, mock) = (Args::parse(), MockRegistry::start()?);
    let bench = Bench { client: Client::connect(&args.brokers).await?, args };
    let registry = Registry::new(mock.url())?;
    println!("Nanoseconds of CPU for each record, the median of {}:\n", bench.args.runs);
    println!("| format | way | by hand | typed | ratio |\n|---|---|--:|--:|--:|");

    let json = Json::<Order>::new();
    bench.compare("JSON", json, json, |bytes: &[u8]| serde_json::from_slice(bytes).ok()).await?;

    let checked =
        JsonSchema::<Order>::new(&registry).schema(Schema::json_schema(order::JSON_SCHEMA));
    let by_hand = |bytes: &[u8]| serde_json::from_slice(&bytes[PREFIX..]).ok();
    bench.compare("JSON Schema", checked.clone(), checked, by_hand).await?;

    let protobuf =
        Protobuf::<Order>::new(&registry, "Order").schema(Schema::protobuf(order::PROTOBUF));
    let by_hand = |bytes: &[u8]| Order::decode(&bytes[PREFIX + 1..]).ok();
    bench.compare("Protobuf", protobuf.clone(), protobuf, by_hand).await?;

    let avro = Avro::<Order>::new(&registry).schema(Schema::avro(order::AVRO));
    let written = &*Box::leak(Box::new(apache_avro::Schema::parse_str(order::AVRO)?));
    let reader = &*Box::leak(Box::new(GenericDatumReader::builder(written).build()?));
    let by_hand = move |bytes: &[u8]| reader.read_deser(&mut &bytes[PREFIX..]).ok();
    bench.compare("Avro", avro.clone(), avro.clone(), by_hand).await?;

    // The crate resolves only into its own values, from which serde then makes the type.
    let evolved = &*Box::leak(Box::new(apache_avro::Schema::parse_str(&order::evolved_avro())?));
    let reader = GenericDatumReader::builder(written).reader_schema(evolved).build()?;
    let reader = &*Box::leak(Box::new(reader));
    let by_hand = move |bytes: &[u8]| {
        apache_avro::from_value(&reader.read_value(&mut &bytes[PREFIX..]).ok()?).ok()
    };
    let evolved = avro.clone().schema(Schema::avro(order::evolved_avro()));
    bench.compare("Avro, evolved", avro, evolved, by_hand).await
}

struct Bench {
    client: Client,
    args: Args,
}

impl Bench {
    async fn compare(
        &self,
        format: &str,
        writer: impl Encode<Order>,
        reader: impl Decode<Value = Order> + Clone,
        by_hand: impl ByHand,
    ) -> Result<()> {
        let mut ways = WAYS.to_vec();
        ways.retain(|(_, name)| format!("{format} {name}").contains(&self.args.filter));
        if ways.is_empty() {
            return Ok(());
        }
        with_topic(&self.client, PARTITIONS, async |topic| {
            let orders = self.client.producer().build()?.typed(topic).values(writer);
            for order in (0..self.args.records).map(Order::numbered) {
                orders.enqueue(order.id(), &order).await?;
            }
            orders.producer().close().await?;

            for (way, name) in ways {
                let consumer =
                    || self.client.throttled_consumer(unique_name()).topics([topic]).stop_at_end();
                let (mut plain, mut typed) = (Vec::new(), Vec::new());
                for _ in 0..self.args.runs {
                    plain.push(self.cost(run_by_hand(consumer(), way, by_hand)).await?);
                    typed.push(self.cost(run_typed(consumer(), way, reader.clone())).await?);
                }
                // The machine's speed drifts, so each run is compared with the one beside it.
                let ratio = median(typed.iter().zip(&plain).map(|(a, b)| a / b).collect());
                let (plain, typed) = (median(plain), median(typed));
                println!("| {format} | {name} | {plain:.0} | {typed:.0} | {ratio:.2} |");
            }
            Ok(())
        })
        .await
    }

    /// The CPU of the whole process during a run, in nanoseconds for each record.
    async fn cost(&self, run: impl Future<Output = milena::Result<Summary>>) -> Result<f64> {
        let before = cpu_time();
        let handled = run.await?.handled();
        ensure!(handled == self.args.records as u64, "{handled} records were handled");
        Ok((cpu_time() - before).as_nanos() as f64 / handled as f64)
    }
}

async fn run_by_hand(
    consumer: Builder<Throttled>,
    way: Way,
    decode: impl ByHand,
) -> milena::Result<Summary> {
    let decode = move |bytes: Option<&[u8]>| bytes.and_then(decode).ok_or("it does not decode");
    match way {
        Way::Each => {
            let handler = async move |record: Record| {
                handle(&decode(record.value())?);
                Ok(())
            };
            consumer.run_each(handler).await
        }
        Way::Batches => {
            let handler = move |batch: Batch| async move {
                let mut orders = Vec::with_capacity(batch.len());
                for record in &batch {
                    orders.push(decode(record.value())?);
                }
                orders.iter().for_each(handle);
                Ok(())
            };
            consumer.run(handler).await
        }
        Way::Loop => {
            let handler = move |batch: Batch| async move {
                for record in &batch {
                    handle(&decode(record.value())?);
                }
                Ok(())
            };
            consumer.run(handler).await
        }
    }
}

async fn run_typed(
    consumer: Builder<Throttled>,
    way: Way,
    codec: impl Decode<Value = Order> + Clone,
) -> milena::Result<Summary> {
    match way {
        Way::Each => {
            let handler = async |record: TypedRecord<_, Order>| {
                record.value().into_iter().for_each(handle);
                Ok(())
            };
            consumer.values(codec).run_each(handler).await
        }
        Way::Batches => {
            let handler = async |batch: TypedBatch<_, Order>| {
                batch.values().flatten().for_each(handle);
                Ok(())
            };
            consumer.values(codec).run(handler).await
        }
        Way::Loop => {
            let handler = async move |batch: Batch| -> milena::Result<()> {
                for record in &batch {
                    record.decode_value(&codec).await?.iter().for_each(handle);
                }
                Ok(())
            };
            consumer.run_fn(handler).await
        }
    }
}

fn handle(order: &Order) {
    black_box(order);
}
