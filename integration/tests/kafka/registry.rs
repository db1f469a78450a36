//! Typed records on real Kafka, with Apicurio as the registry.

mod faults;
mod python;

use integration::registry::apicurio;
use integration::{Kafka, in_time, java, unique};
use milena::typed::{Decode, Encode, Number, Text};
use milena_registry::Registry;
use serde_json::json;

async fn registry() -> Registry {
    Registry::new(apicurio().await.url()).unwrap()
}

async fn write<T>(topic: &str, codec: impl Encode<T>, values: &[T]) {
    let producer = Kafka::shared().client().producer().build().unwrap().typed(topic).values(codec);
    for value in values {
        in_time("a record", producer.enqueue("key", value)).await.unwrap();
    }
    producer.producer().close().await.unwrap();
}

/// The first values of a topic that has one partition.
async fn read<D: Decode>(topic: &str, codec: D, count: usize) -> Vec<D::Value> {
    let consumer = Kafka::shared().client().consumer().build().unwrap();
    consumer.assign([((topic, 0), milena::consumer::Position::Beginning)]).unwrap();
    let mut values = Vec::new();
    while values.len() < count {
        for record in &in_time("records", consumer.recv()).await.unwrap() {
            values.push(record.decode_value(&codec).await.unwrap().expect("a value"));
        }
    }
    values
}

#[tokio::test]
async fn text_and_numbers_are_the_bytes_of_javas_serializers() {
    async fn check<T, C>(kind: &str, codec: C, values: [T; 3])
    where
        T: ToString + PartialEq + std::fmt::Debug,
        C: Encode<T> + Decode<Value = T> + Copy,
    {
        let (kafka, texts) = (Kafka::shared(), values.each_ref().map(T::to_string));
        let topic = kafka.topic("serializers", 1).await;
        write(&topic, codec, &values).await;
        let stored = java::read_all(&kafka, &topic, &[]).await;
        let hex = |bytes: &[u8]| String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")));
        let ours = Vec::from_iter(stored.iter().map(|it| hex(it.value.as_ref().unwrap())));
        assert_eq!(
            json!(ours),
            java::call("Serializers.hex", json!({"kind": kind, "values": texts})).await
        );
        assert_eq!(read(&topic, codec, 3).await, values);
    }
    check("String", Text, ["", "é😀", &unique("text")].map(String::from)).await;
    check("Short", Number::new(), [i16::MIN, -2, 258]).await;
    check("Integer", Number::new(), [i32::MIN, -2, 258]).await;
    check("Long", Number::new(), [i64::MAX, -2, 258]).await;
    check("Float", Number::new(), [-0.0, 0.1, f32::MAX]).await;
    check("Double", Number::new(), [-0.0, 0.1, f64::MIN_POSITIVE]).await;
}
