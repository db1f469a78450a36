use std::error::Error;
use std::time::Duration;

use milena_rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use milena_rdkafka::mocking::MockCluster;
use milena_rdkafka::producer::{BaseProducer, BaseRecord, Producer, ThreadedProducer};
use milena_rdkafka::types::RDKafkaRespErr;

use crate::support::{Diary, PATIENCE, POLL, TOPIC, config, mock_holding, on, subscribed, until};

#[test]
fn both_spellings_of_a_code_have_its_number() {
    let codes = Vec::from_iter((-200..200).filter_map(|number| {
        let code = RDKafkaRespErr::try_from(number).ok()?;
        assert_eq!((code as i32, Code::from(code) as i32), (number, number));
        Some(code)
    }));
    assert_eq!(codes.len(), 191);
}

#[test]
fn errors_read_as_the_originals_do() {
    let full = KafkaError::MessageProduction(Code::QueueFull);
    assert_eq!(full.to_string(), "Message production error: QueueFull (Local: Queue full)");
    assert_eq!(format!("{full:?}"), format!("KafkaError ({full})"));
    assert_eq!(full.source().unwrap().to_string(), "QueueFull (Local: Queue full)");

    let fetch = KafkaError::MetadataFetch(Code::OperationTimedOut);
    assert_eq!(fetch.to_string(), "Meta data fetch error: OperationTimedOut (Local: Timed out)");
    assert!(format!("{fetch:?}").starts_with("KafkaError (Metadata fetch error: "));
    assert_eq!(format!("{:?}", KafkaError::PartitionEOF(3)), "KafkaError (Partition EOF: 3)");
    assert_eq!(KafkaError::AdminOp(Code::Fail).rdkafka_error_code(), None);
}

#[test]
fn transactional_calls_out_of_order_say_so() {
    let failure = |outcome| match outcome {
        Err(KafkaError::Transaction(error)) => (error.name(), error.is_retriable()),
        other => panic!("{other:?}"),
    };
    let plain: BaseProducer = config(&[]).create().unwrap();
    assert_eq!(failure(plain.begin_transaction()), ("_NOT_CONFIGURED".into(), false));

    let mock = mock_holding(0);
    let producer: BaseProducer = on(&mock, &[("transactional.id", "t")]).create().unwrap();
    assert_eq!(failure(producer.begin_transaction()), ("_STATE".into(), false));
    mock.broker_down(1).unwrap();
    assert_eq!(failure(producer.init_transactions(POLL)), ("_TIMED_OUT".into(), true));
    mock.broker_up(1).unwrap();
    producer.init_transactions(PATIENCE).unwrap();

    let (refusal, _) = producer.send(BaseRecord::<(), _>::to(TOPIC).payload("v")).unwrap_err();
    assert_eq!(refusal, KafkaError::MessageProduction(Code::State));
    assert_eq!(failure(producer.commit_transaction(PATIENCE)), ("_STATE".into(), false));
}

#[test]
fn a_broker_that_cannot_be_reached_is_reported_and_reading_goes_on_afterwards() {
    let (mock, diary) = (mock_holding(1), Diary::default());
    mock.broker_down(1).unwrap();
    let consumer = subscribed(&mock, &[("reconnect.backoff.max.ms", "100")], diary.clone());
    let codes = [Code::BrokerTransportFailure, Code::AllBrokersDown];
    for code in codes {
        let error = until("an error", || consumer.poll(POLL)).unwrap_err();
        assert_eq!(error, KafkaError::MessageConsumption(code));
    }
    assert_eq!(diary.read().errors, codes.map(KafkaError::Global));

    mock.broker_up(1).unwrap();
    until("a message", || consumer.poll(Duration::ZERO)?.ok());
}

#[test]
fn all_brokers_are_down_only_once_each_has_failed() {
    let (mock, diary) = (MockCluster::new(3).unwrap(), Diary::default());
    mock.create_topic(TOPIC, 3, 1).unwrap();
    mock.broker_down(1).unwrap();
    // The others' handshakes are still under way when the first broker's failure is reported.
    mock.broker_round_trip_time(-1, Duration::from_secs(1)).unwrap();
    let config = on(&mock, &[("reconnect.backoff.max.ms", "100")]);
    let producer: ThreadedProducer<_> = config.create_with_context(diary.clone()).unwrap();
    let send = |partition| {
        producer
            .send(BaseRecord::<(), (), _>::with_opaque_to(TOPIC, 0).partition(partition))
            .unwrap();
    };
    let has_heard = |code| diary.read().errors.contains(&KafkaError::Global(code));

    (0..3).for_each(send);
    until("two deliveries", || (diary.read().deliveries.len() == 2).then_some(()));
    until("the failure", || has_heard(Code::BrokerTransportFailure).then_some(()));
    assert!(!has_heard(Code::AllBrokersDown));

    mock.broker_down(-1).unwrap();
    until("the outage", || has_heard(Code::AllBrokersDown).then_some(()));
}
