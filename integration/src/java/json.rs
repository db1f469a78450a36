//! Records and events as the JSON that `java/Json.java` speaks.

use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use serde_json::{Value, json};

use crate::{Change, Message, Partition, Stored};

pub(super) fn from_message(message: &Message) -> Value {
    let encode = |bytes: &Option<Bytes>| bytes.as_ref().map(|bytes| STANDARD.encode(bytes));
    let headers: Vec<_> = message.headers.iter().map(|(key, value)| (key, encode(value))).collect();
    json!({
        "partition": message.partition,
        "timestamp": message.timestamp,
        "key": encode(&message.key),
        "value": encode(&message.value),
        "headers": headers,
    })
}

pub(super) fn to_stored(record: &Value) -> Stored {
    let decode = |text: &Value| Some(STANDARD.decode(text.as_str()?).expect("not base64").into());
    Stored {
        topic: string(&record["topic"]),
        partition: number(&record["partition"]),
        offset: number(&record["offset"]),
        timestamp: number(&record["timestamp"]),
        log_append_time: record["logAppendTime"] == true,
        key: decode(&record["key"]),
        value: decode(&record["value"]),
        headers: list(&record["headers"], |pair| (string(&pair[0]), decode(&pair[1]))),
    }
}

pub(super) fn to_event(event: &Value) -> (SystemTime, Change) {
    let data = &event["data"];
    let change = match string(&event["kind"]).as_str() {
        "assigned" => Change::Assigned(list(data, to_partition)),
        "revoked" => Change::Revoked(list(data, to_partition)),
        "lost" => Change::Lost(list(data, to_partition)),
        "records" => Change::Records(list(data, to_stored)),
        "commitFailed" => Change::CommitFailed(string(data)),
        _ => Change::Failed(string(data)),
    };
    (SystemTime::UNIX_EPOCH + Duration::from_micros(number(&event["micros"])), change)
}

pub(super) fn to_partition(pair: &Value) -> Partition {
    (string(&pair[0]), number(&pair[1]))
}

pub(super) fn list<T>(array: &Value, convert: impl Fn(&Value) -> T) -> Vec<T> {
    array.as_array().unwrap_or_else(|| panic!("{array} is no list")).iter().map(convert).collect()
}

pub(super) fn string(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is no string")).to_owned()
}

pub(super) fn number<T: TryFrom<i64>>(value: &Value) -> T {
    let number = value.as_i64().and_then(|number| number.try_into().ok());
    number.unwrap_or_else(|| panic!("{value} is no number in range"))
}
