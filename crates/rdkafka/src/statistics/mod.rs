//! The metrics that [`ClientContext::stats`](crate::ClientContext::stats) gets.
//!
//! Times are in microseconds unless a field says otherwise. An offset that is not known is -1001.

mod collect;
mod traffic;
mod window;

use std::collections::HashMap;

pub(crate) use collect::Collector;
use serde::{Deserialize, Serialize};
pub(crate) use traffic::{Traffic, size_of_message};

/// A snapshot of a client's metrics.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Statistics {
    /// The client's name in this process, such as `rdkafka#producer-1`.
    pub name: String,
    /// Its `client.id`.
    pub client_id: String,
    /// `producer` or `consumer`.
    #[serde(rename = "type")]
    pub client_type: String,
    /// The time on a clock that never goes back.
    pub ts: i64,
    /// Seconds since the Unix epoch.
    pub time: i64,
    /// The time since the client was made.
    pub age: i64,
    /// Callbacks that wait for a poll.
    pub replyq: i64,
    /// Produced messages whose delivery has not been reported.
    pub msg_cnt: u64,
    /// The bytes of their values.
    pub msg_size: u64,
    /// The limit on `msg_cnt`.
    pub msg_max: u64,
    /// The limit on `msg_size`.
    pub msg_size_max: u64,
    /// Requests sent.
    pub tx: i64,
    /// Bytes sent.
    pub tx_bytes: i64,
    /// Responses received.
    pub rx: i64,
    /// Bytes received.
    pub rx_bytes: i64,
    /// Messages written.
    pub txmsgs: i64,
    /// The bytes of their keys and values.
    pub txmsg_bytes: i64,
    /// Messages handed to the application.
    pub rxmsgs: i64,
    /// The bytes of their keys and values.
    pub rxmsg_bytes: i64,
    /// Legacy consumers, of which there are none.
    pub simple_cnt: i64,
    /// Topics in use.
    pub metadata_cache_cnt: i64,
    /// The cluster's brokers by name. Until those are known, the bootstrap addresses.
    pub brokers: HashMap<String, Broker>,
    /// The topics in use, by name.
    pub topics: HashMap<String, Topic>,
    /// For a consumer with a `group.id`.
    pub cgrp: Option<ConsumerGroup>,
    /// For an idempotent producer.
    pub eos: Option<ExactlyOnceSemantics>,
}

/// The metrics for one broker, over all connections to it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Broker {
    /// `host:port/id`, after the security protocol if there is one.
    pub name: String,
    /// Its id, or -1 for a bootstrap address.
    pub nodeid: i32,
    /// `host:port`.
    pub nodename: String,
    /// `configured` for a bootstrap address, or else `learned`.
    pub source: String,
    /// `UP` with an open connection, `DOWN` after a recent failure, or else `INIT`.
    pub state: String,
    /// The time since a report first had this state.
    pub stateage: i64,
    /// Always 0, since `waitresp_cnt` counts them.
    pub outbuf_cnt: i64,
    /// Always 0, since `waitresp_msg_cnt` counts them.
    pub outbuf_msg_cnt: i64,
    /// Requests that await their response.
    pub waitresp_cnt: i64,
    /// Messages that have been sent and await their outcome.
    pub waitresp_msg_cnt: i64,
    /// Requests sent.
    pub tx: u64,
    /// Bytes sent.
    pub txbytes: u64,
    /// Dials that failed, and connections that broke during a request.
    pub txerrs: u64,
    /// Batches that had to be sent again.
    pub txretries: u64,
    /// The time since a report last saw `tx` rise, or -1.
    pub txidle: i64,
    /// Requests and dials that timed out.
    pub req_timeouts: u64,
    /// Responses received.
    pub rx: u64,
    /// Bytes received.
    pub rxbytes: u64,
    /// Always 0, since `txerrs` counts them.
    pub rxerrs: u64,
    /// Always 0: such a response closes its connection, and counts in `txerrs`.
    pub rxcorriderrs: u64,
    /// Always 0: a batch that is cut off is simply fetched again.
    pub rxpartial: u64,
    /// The time since a report last saw `rx` rise, or -1.
    pub rxidle: i64,
    /// Requests sent, by kind.
    pub req: HashMap<String, i64>,
    /// Always 0, as in librdkafka.
    pub zbuf_grow: u64,
    /// Always 0, as in librdkafka.
    pub buf_grow: u64,
    /// Requests and responses, each of which wakes its connection.
    pub wakeups: Option<u64>,
    /// Connections made.
    pub connects: Option<i64>,
    /// Connections ended.
    pub disconnects: Option<i64>,
    /// The time from a batch's first message to its sending.
    pub int_latency: Option<Window>,
    /// The time that requests waited for their connection.
    pub outbuf_latency: Option<Window>,
    /// The time from request to response.
    pub rtt: Option<Window>,
    /// The milliseconds of throttling since the last report, as one value.
    pub throttle: Option<Window>,
    /// The partitions that it serves, of the topics in use, by `topic-partition`.
    pub toppars: HashMap<String, TopicPartition>,
}

/// The spread of a quantity since the last report.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Window {
    /// The least value.
    pub min: i64,
    /// The greatest.
    pub max: i64,
    /// The mean.
    pub avg: i64,
    /// The total.
    pub sum: i64,
    /// How many values there were.
    pub cnt: i64,
    /// The standard deviation, estimated from the percentiles.
    pub stddev: i64,
    /// Always 0: the memory of librdkafka's histogram.
    pub hdrsize: i64,
    /// The median. Percentiles may be an eighth too high.
    pub p50: i64,
    /// The 75th percentile.
    pub p75: i64,
    /// The 90th.
    pub p90: i64,
    /// The 95th.
    pub p95: i64,
    /// The 99th.
    pub p99: i64,
    /// The 99.99th.
    pub p99_99: i64,
    /// Values too large to count, of which there are none.
    pub outofrange: i64,
}

/// The name of a partition.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct TopicPartition {
    /// The topic.
    pub topic: String,
    /// The number.
    pub partition: i32,
}

/// The metrics for one topic.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Topic {
    /// Its name.
    pub topic: String,
    /// Milliseconds since the client last read metadata.
    pub metadata_age: i64,
    /// The bytes in each written batch, after compression.
    pub batchsize: Window,
    /// The messages in each written batch.
    pub batchcnt: Window,
    /// Its partitions, and -1, which stands for none.
    pub partitions: HashMap<i32, Partition>,
}

/// The metrics for one partition.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Partition {
    /// Its number.
    pub partition: i32,
    /// The broker that it is written to or read from, or -1.
    pub broker: i32,
    /// Its leader, or -1.
    pub leader: i32,
    /// Whether it is assigned.
    pub desired: bool,
    /// Whether it is in use, and the cluster is not known to have it.
    pub unknown: bool,
    /// Messages that have not been sent yet.
    pub msgq_cnt: i64,
    /// Their size.
    pub msgq_bytes: u64,
    /// Always 0, since `msgq_cnt` counts them.
    pub xmit_msgq_cnt: i64,
    /// Always 0, since `msgq_bytes` counts them.
    pub xmit_msgq_bytes: u64,
    /// Offsets fetched and not yet handed over.
    pub fetchq_cnt: i64,
    /// Bytes fetched and not yet handed over, as the broker sent them.
    pub fetchq_size: u64,
    /// `active`, `offset-query` while the position is looked up, or `none`.
    pub fetch_state: String,
    /// The raw offset that it was assigned with.
    pub query_offset: i64,
    /// The next offset to fetch.
    pub next_offset: i64,
    /// The next to hand over, once reading has got anywhere.
    pub app_offset: i64,
    /// What the next commit would send.
    pub stored_offset: i64,
    /// What was last committed.
    pub committed_offset: i64,
    /// The position, while it is at the end.
    pub eof_offset: i64,
    /// The first offset in the log.
    pub lo_offset: i64,
    /// The high watermark.
    pub hi_offset: i64,
    /// How far this consumer can read.
    pub ls_offset: i64,
    /// `ls_offset` less `committed_offset`, or -1.
    pub consumer_lag: i64,
    /// `ls_offset` less `stored_offset`, or -1.
    pub consumer_lag_stored: i64,
    /// Messages written.
    pub txmsgs: u64,
    /// The bytes of their keys and values.
    pub txbytes: u64,
    /// Messages handed to the application.
    pub rxmsgs: u64,
    /// The bytes of their keys and values.
    pub rxbytes: u64,
    /// Messages produced or read.
    pub msgs: u64,
    /// Always 0: what a seek discards was never counted as received.
    pub rx_ver_drops: u64,
    /// Messages that have been sent and await their outcome.
    pub msgs_inflight: i64,
    /// With idempotence, `txmsgs` as a sequence number.
    pub next_ack_seq: i64,
    /// The same.
    pub next_err_seq: i64,
    /// With idempotence, `txmsgs`.
    pub acked_msgid: u64,
}

/// The metrics for a consumer's place in its group.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ConsumerGroup {
    /// `up` while a broker is connected, or else `query-coord`.
    pub state: String,
    /// Milliseconds since a report first had this state.
    pub stateage: i64,
    /// `steady` with an assignment, `wait-join` before it, or `init` unsubscribed.
    pub join_state: String,
    /// Milliseconds since the last rebalance callback.
    pub rebalance_age: i64,
    /// Rebalance callbacks so far.
    pub rebalance_cnt: i64,
    /// What the last one was for.
    pub rebalance_reason: String,
    /// Assigned partitions.
    pub assignment_size: i32,
}

/// The metrics for idempotence and transactions.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ExactlyOnceSemantics {
    /// `Assigned` once there is a producer id, `FatalError`, or `Init`.
    pub idemp_state: String,
    /// Milliseconds since a report first had this state.
    pub idemp_stateage: i64,
    /// `Init`, `Ready`, `InTransaction` or `FatalError`.
    pub txn_state: String,
    /// Milliseconds since a report first had this state.
    pub txn_stateage: i64,
    /// Whether a transaction is open.
    pub txn_may_enq: bool,
    /// The id that the brokers gave, or -1.
    pub producer_id: i64,
    /// Its epoch, or -1.
    pub producer_epoch: i64,
    /// How many ids and epochs the reports have had.
    pub epoch_cnt: i64,
}
