//! Group settings that are refused, and why.

use kafka_protocol::messages::JoinGroupRequest;
use milena::ErrorKind;
use milena::consumer::ConsumerBuilder;
use milena_mock::{Api, MockCluster};

use super::rig::*;

const STRATEGY: &str = "partition.assignment.strategy";

#[tokio::test(start_paused = true)]
async fn contradictory_settings_fail_the_build_and_name_what_to_change() {
    let rig = Rig::new(EAGER);
    let classic = || rig.member("a");
    let server_side = || classic().set("group.protocol", "consumer");
    let paired = |builder: ConsumerBuilder| builder.co_partitioned([TOPIC, "u"]);
    let cases = [
        (classic().set("session.timeout.ms", "3000"), "heartbeat.interval.ms"),
        (classic().set("max.poll.interval.ms", "0"), "max.poll.interval.ms"),
        (classic().set(STRATEGY, "range,range"), "twice"),
        (classic().set(STRATEGY, "fair"), "cooperative-sticky"),
        (classic().set("group.remote.assignor", "range"), "group.protocol=consumer"),
        (server_side().set(STRATEGY, "range"), "group.remote.assignor"),
        (paired(classic().set(STRATEGY, "cooperative-sticky")), "need the range assignor"),
        (paired(server_side().set("group.remote.assignor", "uniform")), "need the range assignor"),
        (classic().co_partitioned([TOPIC]), "two topics"),
        (classic().group(""), "group.id"),
    ];
    for (builder, hint) in cases {
        let error = builder.build().expect_err(hint);
        assert!(error.kind() == ErrorKind::Config && error.to_string().contains(hint), "{error:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_assignors_on_offer_are_javas_by_default_and_by_class_name() {
    const CLASSES: Mode = &[(
        STRATEGY,
        "org.apache.kafka.clients.consumer.StickyAssignor, \
         org.apache.kafka.clients.consumer.RoundRobinAssignor",
    )];
    for (mode, names) in
        [(EAGER, ["range", "cooperative-sticky"]), (CLASSES, ["sticky", "roundrobin"])]
    {
        let rig = Rig::new(mode);
        rig.alone().await;
        let join: JoinGroupRequest = decode(&rig.requests(Api::JoinGroup)[0]);
        assert!(join.protocols.iter().map(|protocol| protocol.name.as_str()).eq(names));
    }
}

#[tokio::test(start_paused = true)]
async fn settings_that_the_broker_refuses_are_fatal_and_named() {
    let current = MockCluster::builder;
    let cases = [
        (EAGER, current(), ("session.timeout.ms", "4000")),
        (EAGER, current().kafka_2_1(), ("group.instance.id", "one")),
        (SERVER_SIDE, current(), ("group.remote.assignor", "fair")),
    ];
    for (mode, builder, (key, value)) in cases {
        let rig = Rig::with(mode, builder);
        let error = rig.member("a").set(key, value).build().unwrap().recv().await.unwrap_err();
        assert!(error.is_fatal() && error.to_string().contains(key), "{error}");
    }
}
