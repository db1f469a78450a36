use std::time::{Duration, Instant};

use milena_mock::{Api, Fault, MockCluster};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket};

use crate::support::*;

/// A busy machine must not look like a silent broker.
const DOCTOR: &str = "doctor --timeout 60";

/// The text that the command prints, given that it exits with `code` and has each of `phrases`.
#[track_caller]
fn report(outcome: Outcome, code: i32, phrases: &[&str]) -> String {
    let text = String::from_utf8(outcome.stdout).unwrap();
    assert_eq!(outcome.code, Some(code), "{text}{}", outcome.stderr);
    for phrase in phrases {
        assert!(text.contains(phrase), "no {phrase:?} in:\n{text}");
    }
    text
}

async fn at(address: impl std::fmt::Display, words: &str) -> Outcome {
    feed(&mut command(&format!("{words} -b {address}")), "").await
}

fn port_of(cluster: &MockCluster, broker: i32) -> u16 {
    cluster.address(broker).unwrap().rsplit_once(':').unwrap().1.parse().unwrap()
}

#[tokio::test]
async fn a_bad_configuration_is_the_only_finding_and_shows_no_secret() {
    let cluster = cluster(1);
    let outcome = run(&cluster, "doctor --json -X sasl.password=hunter2", "").await;
    let text = report(outcome, 1, &["security.protocol is PLAINTEXT"]);
    let finding: Value = serde_json::from_str(&text).unwrap();
    assert_eq!((&finding["check"], &finding["status"]), (&json!("config"), &json!("fail")));
    assert!(!text.contains("hunter2") && cluster.all_requests().is_empty());
    report(feed(&mut command("doctor"), "").await, 1, &["FAIL  no brokers are given"]);
}

#[tokio::test]
async fn a_name_that_does_not_resolve_is_named() {
    // No query can hold a label of over 63 bytes, so none is sent.
    let outcome = at(format!("{}.invalid", "x".repeat(64)), DOCTOR).await;
    report(outcome, 1, &["FAIL  dns      the name does not resolve", "spelling"]);
}

#[tokio::test]
async fn a_closed_port_is_named_and_the_other_addresses_are_still_checked() {
    let (cluster, closed) = (cluster(1), TcpSocket::new_v4().unwrap());
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let outcome = at(format!("{},{}", closed.local_addr().unwrap(), cluster.bootstrap()), DOCTOR);
    let phrases = ["FAIL  tcp", "refused", "ok    broker 3", "ok    group", "1 failure, 0 warn"];
    report(outcome.await, 1, &phrases);
}

#[tokio::test]
async fn a_silent_port_is_given_up_whatever_the_properties_allow() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let words = "doctor --timeout 2 -X socket.connection.setup.timeout.ms=600000";
    let outcome = at(silent.local_addr().unwrap(), words).await;
    report(outcome, 1, &["ok    tcp", "FAIL  kafka", "open but silent"]);
}

#[tokio::test]
async fn a_web_server_is_named_and_sent_no_credentials() {
    let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let serve = async {
        let (mut client, _) = server.accept().await.unwrap();
        let mut received = vec![client.read_u8().await.unwrap()];
        client.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").await.unwrap();
        let _may_be_reset = client.read_to_end(&mut received).await;
        String::from_utf8_lossy(&received).into_owned()
    };
    let words = format!(
        "{DOCTOR} -X security.protocol=SASL_PLAINTEXT -X sasl.mechanism=PLAIN \
         -X sasl.username=ann -X sasl.password=hunter2"
    );
    let (outcome, received) =
        tokio::join!(at(server.local_addr().unwrap(), &words), in_time(serve));
    report(outcome, 1, &["FAIL  kafka    the peer answered in HTTP"]);
    assert!(received.contains("milena") && !received.contains("hunter2"));
}

#[tokio::test]
async fn a_hundred_silent_brokers_are_waited_for_together_and_listed_in_order() {
    let cluster = MockCluster::builder().brokers(100).own_thread().start().unwrap();
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    for broker in 1..=100 {
        cluster.advertise(broker, "127.0.0.1", silent.local_addr().unwrap().port()).unwrap();
    }
    let (start, bootstrap) = (Instant::now(), cluster.bootstrap());
    let outcome = at(bootstrap.split(',').next().unwrap(), "doctor --timeout 3").await;
    assert!(start.elapsed() < Duration::from_secs(60));
    let text = report(outcome, 1, &["100 failures", "no advertised address works"]);
    let failures = text.lines().filter_map(|line| line.strip_prefix("  FAIL  broker "));
    assert!(failures.map(|line| line.split(' ').next().unwrap().parse()).eq((1..=100).map(Ok)));
    assert_eq!(text.matches("advertised.listeners").count(), 1);
}

#[tokio::test]
async fn brokers_that_advertise_each_others_addresses_are_named() {
    let cluster = cluster(3);
    let (bootstrap, ports) = (cluster.address(1).unwrap(), [2, 3].map(|id| port_of(&cluster, id)));
    cluster.advertise(2, "127.0.0.1", ports[1]).unwrap();
    let outcome = at(&bootstrap, DOCTOR).await;
    report(outcome, 0, &["WARN  broker 2", "brokers 2, 3 advertise this one address"]);

    cluster.advertise(3, "127.0.0.1", ports[0]).unwrap();
    cluster.move_group_coordinator("milena-doctor", 1).unwrap();
    cluster.move_transaction_coordinator("milena-doctor", 1).unwrap();
    let outcome = at(&bootstrap, &format!("{DOCTOR} -t t")).await;
    let phrases = ["FAIL  broker 3", "leads to another broker", "no way to the leader of"];
    report(outcome, 1, &phrases);
}

#[tokio::test]
async fn a_coordinator_is_waited_for_but_not_for_ever() {
    let cluster = cluster(1);
    cluster.inject(Fault::on(Api::FindCoordinator).times(4).error(15));
    report(run(&cluster, DOCTOR, "").await, 0, &["0 failures, 0 warnings"]);

    cluster.inject(Fault::on(Api::FindCoordinator).always().error(15));
    let phrases = ["FAIL  group", "offsets.topic.replication.factor is at most 3", "WARN  trans"];
    report(run(&cluster, "doctor --timeout 3", "").await, 1, &phrases);
}

#[tokio::test]
async fn acls_that_allow_only_certain_ids_are_no_fault() {
    let cluster = cluster(1);
    cluster.inject(Fault::on(Api::FindCoordinator).always().error(30));
    report(run(&cluster, DOCTOR, "").await, 0, &["skip  group", "-g GROUP", "transactional.id"]);
}

#[tokio::test]
async fn a_partition_without_a_leader_is_named() {
    let cluster = cluster(3);
    cluster.move_leader("t", 1, None).unwrap();
    let outcome = run(&cluster, &format!("{DOCTOR} -t t"), "").await;
    report(outcome, 1, &["FAIL  t: there is no leader for partition 1\n"]);
}

#[tokio::test]
async fn what_a_broker_says_cannot_steer_the_terminal() {
    let cluster = MockCluster::builder().cluster_id("a\x1b[2J\nb\u{9b}").own_thread();
    let cluster = cluster.start().unwrap();
    report(run(&cluster, DOCTOR, "").await, 0, &[r"cluster a\x1b[2J\nb\xc2\x9b,"]);
    let outcome = run(&cluster, &format!("{DOCTOR} --json"), "").await;
    report(outcome, 0, &[r"cluster a\u001b[2J\nb\u009b,"]);
}

#[tokio::test]
async fn findings_come_before_the_end_and_a_signal_ends_the_wait() {
    let cluster = cluster(1);
    cluster.inject(Fault::on_any().always().hold());
    let child = started(&mut milena(&cluster, "doctor --timeout 0")).await;
    signal(&child, Signal::INT);
    assert_eq!(finish(child).await.code, Some(130));
}
