//! Makes a producer's calls, and keeps its delivery reports.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use super::kafka::consumer::{BaseConsumer, Consumer};
use super::kafka::error::{KafkaError, KafkaResult};
use super::kafka::message::{Header, OwnedHeaders};
use super::kafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer};
use super::kafka::producer::{ProducerContext, PurgeConfig};
use super::kafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};
use super::run::PATIENCE;
use crate::script::producing::{Call, Outgoing, Round};
use crate::script::{GROUP, TOPIC};
use crate::stage::Stage;

/// Each message's reports, by its number. The order of two partitions' reports is up to timing.
#[derive(Default)]
struct Reports(Mutex<BTreeMap<usize, Vec<String>>>);

impl ClientContext for Reports {}

impl ProducerContext for Reports {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, number: usize) {
        let report = match result {
            Ok(message) => format!("{}@{}", message.partition(), message.offset()),
            Err((error, message)) => {
                format!("{:?} {:?}", error.rdkafka_error_code(), message.payload_len())
            }
        };
        self.0.lock().unwrap().entry(number).or_default().push(report);
    }
}

pub(super) fn run(stage: &mut Stage, config: &mut ClientConfig, rounds: &[Round]) {
    // A round's messages then share one batch for each partition, which the flush sends.
    config.set("linger.ms", "1500").set("topic.metadata.propagation.max.ms", "0");
    let producer: BaseProducer<_> = config.create_with_context(Reports::default()).unwrap();
    let mut sent = 0;
    for round in rounds {
        if let Some(change) = round.change {
            stage.change(change);
        }
        if let Some(trouble) = round.trouble {
            stage.inject(trouble);
        }
        for call in &round.calls {
            let result = match *call {
                Call::Send(ref outgoing) => {
                    sent += 1;
                    send(&producer, outgoing, sent)
                }
                Call::Flush => producer.flush(PATIENCE),
                Call::PurgeQueue => {
                    producer.purge(PurgeConfig::default().queue());
                    Ok(())
                }
                Call::Init => producer.init_transactions(PATIENCE),
                Call::Begin => producer.begin_transaction(),
                Call::SendOffsets { partition, offset } => {
                    send_offsets(&producer, partition, offset)
                }
                Call::Commit => producer.commit_transaction(PATIENCE),
                Call::Abort => producer.abort_transaction(PATIENCE),
            };
            stage.note(call, result.map_err(describe));
        }
        stage.cluster.clear_faults();
        producer.poll(Duration::ZERO);
        stage.note("reports", std::mem::take(&mut *producer.context().0.lock().unwrap()));
        if let Some((code, _)) = producer.client().fatal_error() {
            return stage.note("fatal", code);
        }
    }
}

/// What programs act on. The reasons that come with errors are each client's own.
fn describe(error: KafkaError) -> String {
    let KafkaError::Transaction(it) = error else { return format!("{error:?}") };
    let (retry, abort, fatal) = (it.is_retriable(), it.txn_requires_abort(), it.is_fatal());
    format!("{:?} retriable={retry} abortable={abort} fatal={fatal}", it.code())
}

fn send(producer: &BaseProducer<Reports>, outgoing: &Outgoing, number: usize) -> KafkaResult<()> {
    let value = outgoing.value_size.map(|size| number.to_string().repeat(size));
    let header = |index| Header { key: "h", value: [Some("v"), None, Some("")][index] };
    let headers = (0..outgoing.headers).map(header).fold(OwnedHeaders::new(), OwnedHeaders::insert);
    let record = BaseRecord {
        topic: TOPIC,
        partition: outgoing.partition,
        payload: value.as_ref(),
        key: outgoing.key.as_ref(),
        timestamp: outgoing.timestamp,
        headers: (outgoing.headers > 0).then_some(headers),
        delivery_opaque: number,
    };
    producer.send(record).map_err(|(error, _)| error)
}

fn send_offsets(producer: &BaseProducer<Reports>, partition: i32, offset: i64) -> KafkaResult<()> {
    let consumer: BaseConsumer = ClientConfig::new().set("group.id", GROUP).create()?;
    let mut list = TopicPartitionList::new();
    list.add_partition_offset(TOPIC, partition, Offset::Offset(offset))?;
    producer.send_offsets_to_transaction(&list, &consumer.group_metadata().unwrap(), PATIENCE)
}
