//! Batches, records, errors and tables for tests that have no cluster.
//!
//! ```
//! use milena::producer::Record;
//! use milena::testing::Call;
//! use milena::worker::{Batch, HandlerResult};
//!
//! async fn check(batch: Batch) -> HandlerResult {
//!     for order in batch.iter().filter(|order| order.value().is_none()) {
//!         batch.fail(&order, "it is empty");
//!     }
//!     Ok(())
//! }
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() {
//! let call = Call::new([Record::to("orders").value("7 apples"), Record::to("orders")]);
//! check(call.batch()).await.unwrap();
//! let (order, failure) = &call.failed()[0];
//! assert_eq!((order.offset(), failure.to_string().as_str()), (1, "it is empty"));
//! # }
//! ```

use crate::error::{Error, ErrorCode, ErrorKind};
use crate::table::Table;
pub use crate::worker::test_call::Call;

/// An error of this kind. Connection errors, timeouts and a full buffer are retriable, as the
/// client's own are.
pub fn error(kind: ErrorKind, message: impl Into<String>) -> Error {
    Error::new(kind, message.into())
}

/// The error that the client makes of a broker's code.
pub fn broker_error(code: ErrorCode) -> Error {
    Error::from_code(code, None)
}

/// A table that has these keys and values, and has always caught up.
pub fn table(
    topic: &str,
    entries: impl IntoIterator<Item = (impl AsRef<[u8]>, impl AsRef<[u8]>)>,
) -> Table {
    let entries = entries.into_iter();
    Table::made_up(topic, entries.map(|(key, value)| (key.as_ref().into(), value.as_ref().into())))
}
