//! Keys and values as the application's own types.
//!
//! A *codec* implements [`Encode`], [`Decode`] or both. The `milena-registry` crate has those for
//! Avro, Protobuf and JSON Schema.
//!
//! | to | use |
//! |---|---|
//! | send | [`Producer::typed`](crate::producer::Producer::typed) |
//! | have a handler called | [`Builder::values`](crate::worker::Builder::values), [`Builder::keys`](crate::worker::Builder::keys) |
//! | read in a loop of your own | [`RecordRef::decode_value`](crate::consumer::RecordRef::decode_value) |
//!
//! ```no_run
//! use milena::typed::{Number, Text};
//!
//! # async fn example(kafka: milena::Client) -> milena::Result<()> {
//! let producer = kafka.producer().build()?;
//! let counts = producer.typed("counts").keys(Text).values(Number::<i64>::new());
//! counts.send("clicks", &7).await?;
//!
//! (kafka.throttled_consumer("dashboard").topics(["counts"]))
//!     .keys(Text)
//!     .values(Number::<i64>::new())
//!     .run_each(|record| async move {
//!         println!("{:?} is {:?}", record.key(), record.value());
//!         Ok(())
//!     })
//!     .await?;
//! # Ok(()) }
//! ```

mod codec;
#[cfg(feature = "json")]
mod json;
mod plain;
mod producer;
mod reading;

pub use codec::{Decode, Encode, Input, Output, Part};
#[cfg(feature = "json")]
pub use json::Json;
pub use plain::{Number, Raw, Text, Undecoded};
pub use producer::TypedProducer;
