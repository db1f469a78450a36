//! Settings, where a group starts, and brokers without share groups.

use milena::{ErrorCode, ErrorKind};
use milena_mock::Fault;
use tokio::time::timeout;

use super::*;
use crate::support::assert_says;

#[tokio::test(start_paused = true)]
async fn a_new_group_starts_at_the_end_unless_it_is_told_otherwise() {
    let cluster = jobs(1, 1, 3);
    let consumer = client(&cluster).share_consumer().group(GROUP).topics([TOPIC]).build().unwrap();
    timeout(LOCK, consumer.recv()).await.unwrap_err();
    add(&cluster, 0, 1);
    assert_eq!(take_one(&consumer).await.offset(), 3);
    assert_eq!(cluster.request_count(Api::DescribeConfigs), 0);
}

#[tokio::test(start_paused = true)]
async fn only_the_first_member_alters_the_groups_config() {
    let cluster = jobs(3, 1, 2);
    let founder = member(&cluster);
    let first = take_one(&founder).await;
    let refusal = ErrorCode::GROUP_AUTHORIZATION_FAILED.number();
    cluster.inject(Fault::on(Api::IncrementalAlterConfigs).always().error(refusal));
    let second = member(&cluster);
    assert_eq!((first.offset(), take_one(&second).await.offset()), (0, 1));

    let other = builder(&client(&cluster)).reset(ResetPolicy::Latest).build().unwrap();
    let error = other.recv().await.unwrap_err();
    assert!(error.is_fatal());
    assert_says(&error, "allow DescribeConfigs and AlterConfigs on the group");
}

#[tokio::test(start_paused = true)]
async fn an_older_broker_gives_unsupported_and_names_the_release() {
    let old = MockCluster::builder().in_memory().kafka_2_1().start().unwrap();
    old.create_topic(TOPIC, 1).unwrap();
    let switched_off = jobs(1, 1, 0);
    let refusal = ErrorCode::UNSUPPORTED_VERSION.number();
    switched_off.inject(Fault::on(Api::ShareGroupHeartbeat).always().error(refusal));
    for kafka in [client(&old), client(&switched_off)] {
        let plain = kafka.share_consumer().group(GROUP).topics([TOPIC]);
        let errors = [
            plain.build().unwrap().recv().await.unwrap_err(),
            builder(&kafka).build().unwrap().recv().await.unwrap_err(),
            kafka
                .queue_consumer(GROUP)
                .topics([TOPIC])
                .run_each(async |_| Ok(()))
                .await
                .unwrap_err(),
        ];
        for error in errors {
            assert_eq!((error.kind(), error.is_fatal()), (ErrorKind::Unsupported, true), "{error}");
            assert_says(&error, "Kafka 4.2");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_id_of_a_consumer_group_is_refused_with_the_reason() {
    let cluster = jobs(1, 1, 1);
    let owner = client(&cluster).consumer().group(GROUP).topics([TOPIC]).build().unwrap();
    let _batch = owner.recv().await.unwrap();
    assert_says(&member(&cluster).recv().await.unwrap_err(), "a group of another type");
}

#[tokio::test(start_paused = true)]
async fn unusable_settings_are_refused_by_name() {
    let kafka = client(&jobs(1, 1, 0));
    for (builder, expected) in [
        (kafka.share_consumer().topics([TOPIC]), "group.id"),
        (kafka.share_consumer().group(GROUP), "topics"),
        (builder(&kafka).reset(ResetPolicy::Error), "share.auto.offset.reset"),
        (builder(&kafka).set("share.acquire.mode", "eager"), "record_limit"),
        (builder(&kafka).set("share.isolation.level", "read_committed"), "config of the group"),
        (builder(&kafka).max_poll_records(0), "max.poll.records"),
        (builder(&kafka).set("commit.guarantee", "at_most_once"), "commit.guarantee"),
    ] {
        assert_says(&builder.build().unwrap_err(), expected);
    }
}
