//! The command's `groups` on real Kafka: lag, deleting, retry topics, and having no coordinator.

use std::process::Stdio;
use std::time::Duration;

use integration::{
    Cluster, Kafka, Message, eventually, in_time, java, milena_command, native, output_of, unique,
};
use milena::worker::{Batch, HandlerResult, OnFailure};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::command_admin::{milena, milena_text};

async fn lag(kafka: &Kafka, words: &str) -> Value {
    let group = milena(kafka, &format!("groups {words}")).await.unwrap();
    json!([group["lag"], group["lag_is_upper_bound"], group["caveats"]])
}

/// The printed object in which `field` has this value.
fn find(output: &[u8], field: &str, value: &str) -> Value {
    let mut objects = serde_json::Deserializer::from_slice(output).into_iter::<Value>().flatten();
    objects.find(|object| object[field] == value).expect("it was not printed")
}

async fn commits(kafka: &Kafka, group: &str) -> Vec<i64> {
    java::committed(kafka, group).await.into_values().collect()
}

async fn a_stuck_member_has_the_whole_topic_as_its_lag(protocol: &str) {
    let (kafka, group) = (Kafka::shared(), unique("stuck"));
    let topic = kafka.topic("stuck", 4).await;
    native::produce(&kafka, &topic, &[], &Message::numbered(0..4000, 4)).await;
    let properties = [("enable.auto.commit", "false"), ("group.protocol", protocol)];
    let mut member = java::join(&kafka, &group, &[&topic], &properties).await;
    eventually("the partitions", async || member.assignment().len() == 4).await;
    for words in [format!("describe {group}"), format!("lag {group}")] {
        assert_eq!(lag(&kafka, &words).await, json!([4000, true, ["no_commit"]]));
    }
    assert!(commits(&kafka, &group).await.is_empty());
    let described = kafka.client().admin().describe_groups([&group]).await.all().unwrap();
    assert_eq!(described[0].members()[0].subscription(), [topic]);
    let rehearsal = milena(&kafka, &format!("groups delete {group} --dry-run")).await;
    assert!(rehearsal.unwrap_err().contains("has members"));
    member.leave().await;
}

#[tokio::test]
async fn a_classic_group_that_never_commits_lags_by_the_whole_topic() {
    a_stuck_member_has_the_whole_topic_as_its_lag("classic").await;
}

#[tokio::test]
async fn a_server_side_group_that_never_commits_lags_by_the_whole_topic() {
    a_stuck_member_has_the_whole_topic_as_its_lag("consumer").await;
}

#[tokio::test]
async fn an_expired_commit_has_no_lag_and_is_deleted_as_planned() {
    let (kafka, group) = (Kafka::shared(), unique("expired"));
    let topic = kafka.topic("expired", 2).await;
    native::produce(&kafka, &topic, &[], &Message::numbered(0..20, 2)).await;
    let run = async |words: &str| milena_text(&kafka, &format!("groups {words}")).await.unwrap();
    run(&format!("reset {group} -t {topic} --to 2 --execute")).await;
    assert_eq!(lag(&kafka, &format!("lag {group}")).await, json!([16, false, []]));
    kafka.client().admin().delete_records([((topic.as_str(), 0), 5)]).await.all().unwrap();
    let unknown = json!([null, false, ["commit_before_beginning"]]);
    assert_eq!(lag(&kafka, &format!("lag {group} --by-topic")).await, unknown);

    let delete = format!("delete-offsets {group} -t {topic} -p 0");
    run(&delete).await;
    run(&format!("delete {group} --dry-run")).await;
    assert_eq!(commits(&kafka, &group).await, [2, 2]);
    run(&format!("{delete} --execute")).await;
    assert_eq!(commits(&kafka, &group).await, [2]);
    assert_eq!(lag(&kafka, &format!("describe {group}")).await, json!([13, true, ["no_commit"]]));

    for deleted in [true, false] {
        let outcome = milena(&kafka, &format!("groups delete {group} --if-exists")).await;
        assert_eq!(outcome.unwrap()["deleted"], deleted);
    }
    assert!(commits(&kafka, &group).await.is_empty());
}

#[tokio::test]
async fn a_reset_to_a_time_in_seconds_is_refused_with_the_milliseconds_to_write() {
    let (kafka, group) = (Kafka::shared(), unique("seconds"));
    let topic = kafka.topic_with("seconds", 1, &[("retention.ms", "-1")]).await;
    let around = [1_766_000_000_000, 1_768_000_000_000].map(|ms| Message::new("").timestamp(ms));
    java::produce(&kafka, &topic, &[], &around).await;
    let reset = async |to: &str| {
        milena_text(&kafka, &format!("groups reset {group} -t {topic} --to {to} --execute")).await
    };
    reset("end").await.unwrap();

    let refusal = reset("@1767000000").await.unwrap_err();
    assert!(refusal.contains("write @1767000000000"), "{refusal}");
    assert_eq!(commits(&kafka, &group).await, [2]);
    reset("@1767000000000").await.unwrap();
    assert_eq!(commits(&kafka, &group).await, [1]);
}

#[tokio::test]
async fn a_group_with_an_empty_id_is_reset_and_has_a_lag() {
    let kafka = Kafka::shared();
    let topic = kafka.topic("nameless", 1).await;
    for (words, field) in
        [(format!("reset -t {topic} -o end --execute"), "to"), ("lag --by-topic".into(), "lag")]
    {
        let mut command = milena_command();
        command.arg("groups").args(words.split(' ')).args(["", "--json", "-b", kafka.bootstrap()]);
        let output = output_of(&mut command).await;
        assert_eq!(find(&output.stdout, "topic", &topic)[field], 0);
    }
}

#[tokio::test]
async fn a_share_group_is_in_the_table_of_lag_until_its_offsets_are_deleted() {
    let (kafka, group) = (Kafka::shared(), unique("sharing"));
    let topic = kafka.topic("sharing", 1).await;
    native::produce(&kafka, &topic, &[], &Message::numbered(0..5, 1)).await;
    let create = format!("groups reset {group} --share -t {topic} --to 1 --execute");
    milena(&kafka, &create).await.unwrap();
    // The other tests' groups and topics come and go, so the exit code is not this test's concern.
    let mut all = milena_command();
    let all = output_of(all.args(["groups", "lag", "--json", "-b", kafka.bootstrap()])).await;
    let row = find(&all.stdout, "group", &group);
    assert_eq!((&row["protocol"], &row["lag"]), (&json!("share"), &json!(4)));

    let delete = format!("groups delete-offsets {group} -t {topic} --execute");
    assert_eq!(milena(&kafka, &delete).await.unwrap()["offset"], 1);
    let args = json!({"config": java::config(&kafka, &[]), "group": group});
    assert_eq!(java::call("ShareAdmins.startOffsets", args).await, json!({}));
}

#[tokio::test]
async fn a_reset_rewinds_the_source_and_the_dead_letters_but_not_the_retry_topic() {
    let (kafka, group) = (Kafka::shared(), unique("retrying"));
    // Their names decide the order of the commits, and tell the command nothing.
    let (source, retry, dead) =
        tokio::join!(kafka.topic("a", 1), kafka.topic("b", 1), kafka.topic("c", 1));
    native::produce(&kafka, &source, &[], &Message::numbered(0..3, 1)).await;
    let pause = Duration::from_millis(1);
    let policy = OnFailure::retry_topic(&retry, 2).backoff(pause, pause).then_dead_letter(&dead);
    let consumer = kafka.client().throttled_consumer(&group).topics([&source]).on_failure(policy);
    let fail = async |_: Batch| -> HandlerResult { Err("declined".into()) };
    let summary = in_time("the retries", consumer.stop_at_end().run(fail)).await.unwrap();
    assert_eq!(summary.dead_lettered(), 3);
    let reset = async |options: &str| {
        milena_text(&kafka, &format!("groups reset {group} {options} --execute")).await.unwrap();
        commits(&kafka, &group).await
    };
    assert_eq!(reset(&format!("-t {dead} --to end")).await, [3, 6, 3]);
    assert_eq!(reset("--to beginning").await, [0, 6, 0]);
    assert_eq!(reset(&format!("-t {retry} --to beginning")).await, [0, 0, 0]);
}

#[tokio::test]
async fn one_broker_with_kafkas_replication_factors_gets_a_warning_and_an_error_that_name_them() {
    const OFFSETS: &str = "offsets.topic.replication.factor";
    const TRANSACTIONS: &str = "transaction.state.log.replication.factor";
    let kafka =
        Cluster::start(Cluster::spec().property(OFFSETS, "3").property(TRANSACTIONS, "3")).await;
    kafka.create_topic("t", 1, &[]).await;
    let check = async |words: &str, property: &str| {
        let mut command = milena_command();
        command.args(words.split(' ')).args(["-b", kafka.bootstrap()]);
        command.args(["-X", "default.api.timeout.ms=8000", "-X", "max.block.ms=8000"]);
        let mut child = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
        for start in ["WARN", "milena: "] {
            let line = in_time(start, lines.next_line()).await.unwrap().unwrap();
            assert!(line.contains(start) && line.contains(&format!("set {property}=1")), "{line}");
        }
        assert_eq!(in_time("the end", child.wait()).await.unwrap().code(), Some(1));
    };
    tokio::join!(
        check("consume t -g g", OFFSETS),
        check("groups describe g", OFFSETS),
        check("produce t -X transactional.id=x", TRANSACTIONS),
    );
}
