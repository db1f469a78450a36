//! A client of Confluent's schema registry API, and codecs for [`milena::typed`] that use it. It
//! compiles no C.
//!
//! | feature | codec | reads and writes |
//! |---|---|---|
//! | `avro` | `Avro<T>` | a serde type |
//! | `protobuf` | `Protobuf<T>` | a prost message |
//! | `json-schema` | `JsonSchema<T>` | a serde type |
//! | any of them | `Dynamic` | JSON values, in whichever format a schema has |
//!
//! ```no_run
//! # #[cfg(feature = "avro")]
//! # async fn example(kafka: milena::Client) -> milena::Result<()> {
//! use milena_registry::{Avro, Registry, Schema};
//!
//! #[derive(serde::Serialize, serde::Deserialize)]
//! struct Order {
//!     id: String,
//! }
//!
//! let registry = Registry::new("http://localhost:8081")?;
//! let schema = r#"{"type": "record", "name": "Order", "fields": [{"name": "id", "type": "string"}]}"#;
//! let codec = Avro::<Order>::new(&registry).schema(Schema::avro(schema));
//!
//! let orders = kafka.producer().build()?.typed("orders").values(codec.clone());
//! orders.send("u1", &Order { id: "u1".into() }).await?;
//!
//! (kafka.throttled_consumer("billing").topics(["orders"]).values(codec))
//!     .run_each(|record| async move {
//!         println!("{:?}", record.value().map(|order| &order.id));
//!         Ok(())
//!     })
//!     .await?;
//! # Ok(()) }
//! ```

#![cfg_attr(docsrs, feature(doc_cfg))]
// With no format there is no codec, and so no use for what the codecs share.
#![cfg_attr(
    not(any(feature = "avro", feature = "json-schema", feature = "protobuf")),
    allow(dead_code, unused_imports, unused_macros)
)]

mod api;
#[cfg(feature = "avro")]
mod avro;
mod builder;
mod cache;
mod codec;
#[cfg(any(feature = "avro", feature = "json-schema", feature = "protobuf"))]
mod dynamic;
mod frame;
#[cfg(all(any(test, fuzzing), feature = "avro", feature = "json-schema", feature = "protobuf"))]
pub mod fuzz;
#[cfg(feature = "json-schema")]
mod json_schema;
#[cfg(any(feature = "avro", feature = "protobuf"))]
mod problem;
#[cfg(feature = "protobuf")]
mod protobuf;
mod references;
mod registry;
mod schema;
mod settings;

#[cfg(feature = "avro")]
pub use avro::Avro;
pub use builder::RegistryBuilder;
#[cfg(any(feature = "avro", feature = "json-schema", feature = "protobuf"))]
pub use dynamic::Dynamic;
#[cfg(feature = "json-schema")]
pub use json_schema::JsonSchema;
#[cfg(feature = "protobuf")]
pub use protobuf::Protobuf;
pub use registry::{Compatibility, Registry};
pub use schema::{Format, Reference, Registered, Schema, SchemaId};
pub use settings::{Registration, SubjectStrategy};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/registry.md")]
struct Manual;
