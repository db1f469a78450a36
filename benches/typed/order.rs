//! The record that is measured, and its schema in each format.

use serde::{Deserialize, Serialize};

#[derive(Clone, PartialEq, Serialize, Deserialize, prost::Message)]
pub(crate) struct Order {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(string, tag = "2")]
    customer: String,
    #[prost(int64, tag = "3")]
    placed_at: i64,
    #[prost(string, optional, tag = "4")]
    coupon: Option<String>,
    #[prost(message, repeated, tag = "5")]
    lines: Vec<Line>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize, prost::Message)]
struct Line {
    #[prost(string, tag = "1")]
    sku: String,
    #[prost(int32, tag = "2")]
    quantity: i32,
    #[prost(int64, tag = "3")]
    cents: i64,
}

impl Order {
    pub(crate) fn numbered(number: usize) -> Self {
        let line = |index: usize| Line {
            sku: format!("sku-{:05}", (number * 7 + index) % 50_000),
            quantity: 1 + index as i32,
            cents: 199 + (number % 9000) as i64,
        };
        Self {
            id: format!("order-{number:010}"),
            customer: format!("customer-{:06}", number % 100_000),
            placed_at: 1_800_000_000_000 + number as i64,
            coupon: number.is_multiple_of(4).then(|| "SPRING".to_owned()),
            lines: (0..=number % 3).map(line).collect(),
        }
    }

    pub(crate) fn id(&self) -> &str {
        &self.id
    }
}

pub(crate) const AVRO: &str = r#"{"type": "record", "name": "Order", "fields": [
    {"name": "id", "type": "string"},
    {"name": "customer", "type": "string"},
    {"name": "placed_at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
    {"name": "coupon", "type": ["null", "string"], "default": null},
    {"name": "lines", "type": {"type": "array", "items": {"type": "record", "name": "Line", "fields": [
        {"name": "sku", "type": "string"},
        {"name": "quantity", "type": "int"},
        {"name": "cents", "type": "long"}
    ]}}}
]}"#;

/// A reader's schema that has one more field, so that each record must be resolved.
pub(crate) fn evolved_avro() -> String {
    let added = r#"{"name": "channel", "type": "string", "default": "web"}, {"name": "coupon""#;
    AVRO.replace(r#"{"name": "coupon""#, added)
}

pub(crate) const PROTOBUF: &str = r#"syntax = "proto3";
    message Order {
        message Line { string sku = 1; int32 quantity = 2; int64 cents = 3; }
        string id = 1; string customer = 2; int64 placed_at = 3;
        optional string coupon = 4; repeated Line lines = 5;
    }"#;

pub(crate) const JSON_SCHEMA: &str = r#"{"type": "object", "required": ["id", "lines"]}"#;
