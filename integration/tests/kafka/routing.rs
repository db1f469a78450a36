//! Addresses that lead to the wrong place, leaders that only hang up, and hosts that fall silent.

use std::net::SocketAddr;
use std::time::Duration;

use integration::{
    Cluster, Kafka, Listener, PATIENCE, eventually, in_time, java, librdkafka, milena_command,
    unique,
};
use milena::admin::{Election, NewTopic};
use milena::consumer::{Consumer, Event};
use milena::producer::{Acks, Record};
use milena::security::Sasl;
use milena::{Client, ErrorCode, TopicPartition};
use tokio::net::{TcpListener, TcpStream};

use crate::security::rig::{PASSWORD, USER};

/// Listeners bind only 127.0.0.1, so on this address their ports are free for a test to take.
const ELSEWHERE: &str = "127.0.0.2";

/// One broker whose further listeners advertise addresses that are not its own, and whose internal
/// topics need three brokers, as by Kafka's defaults. Only one test may divert each listener.
pub(crate) async fn misconfigured() -> Kafka {
    let spec = || {
        let elsewhere = |name, protocol| Listener::new(name, protocol).advertised_host(ELSEWHERE);
        Cluster::spec()
            .listener(elsewhere("OPEN", "PLAINTEXT"))
            .listener(elsewhere("LOGIN", "SASL_PLAINTEXT"))
            .listener(elsewhere("CLOSED", "PLAINTEXT"))
            .listener(elsewhere("FORWARDED", "PLAINTEXT"))
            .listener(elsewhere("CROSSED", "PLAINTEXT"))
            .sasl_user(USER, PASSWORD)
            .property("offsets.topic.replication.factor", "3")
            .property("transaction.state.log.replication.factor", "3")
            .property("share.coordinator.state.topic.replication.factor", "3")
    };
    Kafka::named("misconfigured", spec).await
}

/// Makes the address that a listener advertises lead to `target`.
pub(crate) async fn divert(listener: &str, target: &str) {
    let port = listener.rsplit(':').next().unwrap().parse::<u16>().unwrap();
    let entrance = TcpListener::bind((ELSEWHERE, port)).await.unwrap();
    let target = on_loopback(target);
    tokio::spawn(async move {
        while let Ok((mut client, _)) = entrance.accept().await {
            let mut broker = TcpStream::connect(target).await.unwrap();
            tokio::spawn(
                async move { tokio::io::copy_bidirectional(&mut client, &mut broker).await },
            );
        }
    });
}

pub(crate) fn on_loopback(address: &str) -> SocketAddr {
    ([127, 0, 0, 1], address.rsplit(':').next().unwrap().parse().unwrap()).into()
}

pub(crate) async fn id_of(kafka: &Kafka) -> String {
    kafka.client().admin().describe_cluster().await.unwrap().id().unwrap().to_owned()
}

#[tokio::test]
async fn nothing_is_done_in_another_cluster_at_an_advertised_address() {
    let (meant, other) = (misconfigured().await, crate::security::rig::broker().await);
    divert(meant.bootstrap_for("OPEN"), other.bootstrap()).await;
    divert(meant.bootstrap_for("LOGIN"), other.bootstrap_for("CLEAR")).await;
    let topic = other.topic("precious", 1).await;
    meant.create_topic(&topic, 1, &[]).await;
    let ids = [id_of(&meant).await, id_of(&other).await];
    let assert_names_both = |text: &str| {
        println!("{text}");
        assert!(ids.iter().all(|id| text.contains(id)), "{text}");
    };

    let bootstrap = on_loopback(meant.bootstrap_for("OPEN")).to_string();
    for words in [format!("produce {topic}"), format!("topics delete {topic}")] {
        let mut command = milena_command();
        command.args(words.split(' ')).env("KAFKA_BROKERS", &bootstrap);
        command.stdin(std::fs::File::open("Cargo.toml").unwrap());
        let output = in_time("the command", command.output()).await.unwrap();
        assert!(!output.status.success());
        assert_names_both(&String::from_utf8_lossy(&output.stderr));
    }

    // Kafka checks nothing in the ApiVersions request that comes before a login.
    let bootstrap = on_loopback(meant.bootstrap_for("LOGIN")).to_string();
    let client = Client::builder().brokers(bootstrap).sasl(Sasl::plain(USER, PASSWORD));
    let deleted = client.build().unwrap().admin().delete_topics([&topic]).await;
    assert_names_both(&deleted.all().unwrap_err().to_string());

    assert_eq!(other.partitions(&topic).await.len(), 1);
    assert!(librdkafka::read_all(&other, &topic, &[]).await.is_empty());
}

#[tokio::test]
async fn a_broker_refuses_a_connection_that_is_meant_for_another() {
    let cluster = Cluster::three_brokers().await;
    let only = on_loopback(cluster.bootstrap().split(',').next().unwrap());
    let client = cluster.client_builder().connector(move |_, _| TcpStream::connect(only));
    // A list of groups has a part from each broker, and one broker would give its own three times.
    let admin = client.build().unwrap().admin().with_timeout(Duration::from_secs(10));
    let error = admin.list_groups().await.unwrap_err();
    assert_eq!(error.code(), Some(ErrorCode::REBOOTSTRAP_REQUIRED), "{error}");
}

#[tokio::test]
async fn a_producer_without_acks_follows_a_leader_that_moves_from_a_running_broker() {
    let cluster = Cluster::three_brokers().await;
    let (admin, topic) = (cluster.client().admin(), unique("unacknowledged"));
    admin.create_topics([NewTopic::new(&topic).replicas([[1, 2]])]).await.all().unwrap();
    let is_led_by = async |broker| {
        cluster.partitions(&topic).await.first().is_some_and(|it| it.leader == broker)
    };
    eventually("the first leader", async || is_led_by(1).await).await;
    let producer = cluster.client().producer().acks(Acks::None).idempotence(false).build().unwrap();
    let gets_through = async |value: &str| {
        producer.send(Record::to(&topic).value(value)).await.unwrap();
        let log = librdkafka::read_all(&cluster, &topic, &[]).await;
        log.iter().any(|it| it.value.as_deref() == Some(value.as_bytes()))
    };
    eventually("a record at the first leader", async || gets_through("before").await).await;

    let partition = TopicPartition::new(topic.as_str(), 0);
    admin.reassign_partitions([(&partition, [2, 1])]).await.all().unwrap();
    eventually("the second leader", async || {
        let _may_be_early = admin.elect_leaders(Election::Preferred, [&partition]).await;
        is_led_by(2).await
    })
    .await;
    // The metadata would not age out until long after the test's patience has ended.
    eventually("a record at the second leader", async || gets_through("after").await).await;
}

/// Reads until the record at `offset`, and commits it. The member must lose nothing on the way.
async fn read_to(consumer: &Consumer, offset: i64) {
    loop {
        match consumer.next_event().await.unwrap() {
            Event::Records(batch) => {
                let is_last = batch.iter().any(|record| record.offset() == offset);
                batch.done();
                if is_last {
                    return consumer.commit().await.unwrap();
                }
            }
            Event::Lost(partitions) => panic!("lost {partitions:?}"),
            _ => {}
        }
    }
}

#[tokio::test]
async fn a_frozen_leader_and_coordinator_is_left_without_waiting_for_a_timeout() {
    let cluster = Cluster::three_brokers().await;
    // Only noticing the silence can end a request to it before the test's patience does.
    let patient = || cluster.client_builder().request_timeout(PATIENCE * 2);
    let (group, topic) = (unique("frozen"), unique("frozen"));
    // A commit makes the group exist, so that its coordinator can be described.
    let other = cluster.topic("other", 1).await;
    let founder = cluster.client().consumer().group(&group).build().unwrap();
    founder.commit_offsets([((&*other, 0), 0)]).await.unwrap();
    let frozen = java::coordinator(&cluster, &group).await;
    let replicas = [0, 1, 2].map(|next| (frozen - 1 + next) % 3 + 1);
    let admin = cluster.client().admin();
    admin.create_topics([NewTopic::new(&topic).replicas([replicas])]).await.all().unwrap();

    let address = cluster.bootstrap().split(',').nth(frozen as usize - 1).unwrap();
    let client = patient().brokers(address).build().unwrap();
    let producer = client.producer().delivery_timeout(None).build().unwrap();
    let consumer = client.consumer().group(&group).topics([&topic]).build().unwrap();
    let round_trip = async || {
        let receipt = producer.send(Record::to(&topic).value("v")).await.unwrap();
        read_to(&consumer, receipt.offset().unwrap()).await;
    };
    in_time("the first record", round_trip()).await;

    cluster.freeze(frozen).await;
    let start = std::time::Instant::now();
    in_time("a record while the broker is frozen", round_trip()).await;
    println!("written, read and committed {:?} after the freeze", start.elapsed());
    cluster.heal().await;
}
