//! The Java client as the other side, and Kafka's own tools. Properties go by Java's names.
//!
//! One JVM serves all the tests of a run, and logs to `target/kafka/java-peer.log`. To have it do
//! something new, put a class in `integration/java` and reach its static methods with [`call`].

mod json;
mod jvm;

use std::collections::BTreeMap;
use std::process::Stdio;

use futures_util::FutureExt;
pub use jvm::classes;
use serde_json::{Value, json};

use crate::child::Child;
use crate::member::History;
use crate::message::in_log_order;
use crate::{Kafka, Member, Message, PATIENCE, Partition, Properties, Stored, in_time};

/// Calls `Class.method`, a static method that takes one `JsonNode`, and returns its result as JSON.
pub async fn call(method: &str, args: Value) -> Value {
    try_call(method, args).await.unwrap_or_else(|error| panic!("Java's {method} failed: {error}"))
}

/// Like [`call`], but returns the text of an exception and its causes.
pub async fn try_call(method: &str, args: Value) -> Result<Value, String> {
    in_time(&format!("Java's {method}"), jvm::send(method, args)).await
}

/// Runs a class's `main` in a JVM of its own, which can be killed.
pub fn child(class: &str, args: &[&str]) -> Child {
    let mut command = jvm::command(class).expect("cannot compile the Java peer");
    command.args(args).stderr(Stdio::null());
    Child::start(command.into())
}

/// Client properties for `kafka`, in the form that Java's `Json.config` expects under `config`.
pub fn config(kafka: &Kafka, properties: Properties) -> Value {
    json!([&[("bootstrap.servers", kafka.bootstrap())], properties].concat())
}

/// Sends `messages`, and returns the partition and offset of each.
pub async fn produce(
    kafka: &Kafka,
    topic: &str,
    properties: Properties<'_>,
    messages: &[Message],
) -> Vec<(i32, i64)> {
    Producer::open(kafka, properties).await.send(topic, messages).await
}

/// Reads a topic from its start to its end, and returns it in the order of partition and offset.
/// The isolation level is Java's default, `read_uncommitted`.
pub async fn read_all(kafka: &Kafka, topic: &str, properties: Properties<'_>) -> Vec<Stored> {
    let timeout = (PATIENCE / 10 * 9).as_millis();
    let args = json!({ "config": config(kafka, properties), "topic": topic, "timeoutMs": timeout });
    in_log_order(json::list(&call("Readers.readAll", args).await, json::to_stored))
}

/// Joins `group`. Choose how with `partition.assignment.strategy` or `group.protocol`.
pub async fn join(
    kafka: &Kafka,
    group: &str,
    topics: &[&str],
    properties: Properties<'_>,
) -> Member {
    let mut defaults = vec![("group.id", group), ("auto.commit.interval.ms", "200")];
    if !properties.contains(&("group.protocol", "consumer")) {
        defaults.push(("heartbeat.interval.ms", "250"));
    }
    let config = config(kafka, &[&defaults, properties].concat());

    let (handle, history) = (jvm::new_id(), History::default());
    let sink = history.clone();
    jvm::listen(handle, move |event| {
        let (at, change) = json::to_event(event);
        sink.push(at, change);
    });
    call("Members.join", json!({ "handle": handle, "config": config, "topics": topics })).await;
    let leave = move || {
        let left = jvm::send("Members.leave", json!({ "handle": handle }));
        left.map(|reply| drop(reply.expect("a Java member cannot leave"))).boxed()
    };
    Member::new(history, Box::new(leave))
}

/// The offsets that `group` has committed.
pub async fn committed(kafka: &Kafka, group: &str) -> BTreeMap<Partition, i64> {
    let args = json!({ "config": config(kafka, &[]), "group": group });
    let commit = |triple: &Value| (json::to_partition(triple), json::number(&triple[2]));
    json::list(&call("Groups.committed", args).await, commit).into_iter().collect()
}

/// The id of the broker that coordinates `group`, which must exist.
pub async fn coordinator(kafka: &Kafka, group: &str) -> i32 {
    let args = json!({ "config": config(kafka, &[]), "group": group });
    json::number(&call("Groups.coordinator", args).await)
}

/// Runs one of Kafka's tools with `--bootstrap-server` set, and returns what it printed.
///
/// `class` is relative to `org.apache.kafka.tools`, as in `TopicCommand` and
/// `consumer.group.ConsumerGroupCommand`.
pub async fn tool(kafka: &Kafka, class: &str, args: &[&str]) -> String {
    let args = [&["--bootstrap-server", kafka.bootstrap()], args].concat();
    let class = format!("org.apache.kafka.tools.{class}");
    json::string(&call("Tools.run", json!({ "class": class, "args": args })).await)
}

/// A Java producer. With a `transactional.id` it is ready to [`begin`](Self::begin).
pub struct Producer {
    handle: u64,
}

impl Producer {
    /// Creates it.
    pub async fn open(kafka: &Kafka, properties: Properties<'_>) -> Self {
        let handle = jvm::new_id();
        call("Producers.open", json!({ "handle": handle, "config": config(kafka, properties) }))
            .await;
        Self { handle }
    }

    /// Sends `messages`, flushes, and returns the partition and offset of each.
    pub async fn send(&self, topic: &str, messages: &[Message]) -> Vec<(i32, i64)> {
        let mut args = json!({ "handle": self.handle, "topic": topic });
        args["messages"] = messages.iter().map(json::from_message).collect();
        let place = |pair: &Value| (json::number(&pair[0]), json::number(&pair[1]));
        json::list(&call("Producers.send", args).await, place)
    }

    /// Begins a transaction.
    pub async fn begin(&self) {
        call("Producers.begin", json!({ "handle": self.handle })).await;
    }

    /// Commits the transaction. Readers see it a moment later, once its markers are written.
    pub async fn commit(&self) {
        call("Producers.commit", json!({ "handle": self.handle })).await;
    }

    /// Aborts the transaction.
    pub async fn abort(&self) {
        call("Producers.abort", json!({ "handle": self.handle })).await;
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        drop(jvm::send("Producers.close", json!({ "handle": self.handle })));
    }
}
