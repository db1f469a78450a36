//! The admin client while controllers and coordinators move, and replies go missing.

use std::time::Duration;

use milena::admin::NewTopic;
use milena::{ErrorCode, ErrorKind};
use milena_mock::{Api, Fault, MockCluster};
use tokio::time::Instant;

use crate::support::{assert_says, client, mock};

#[tokio::test(start_paused = true)]
async fn the_controller_is_followed_when_it_moves() {
    let cluster = mock(3, &[]);
    let admin = client(&cluster).admin();
    admin.create_topics([NewTopic::new("a").partitions(1)]).await.all().unwrap();
    cluster.move_controller(3).unwrap();
    admin.create_topics([NewTopic::new("b").partitions(2)]).await.all().unwrap();

    assert_eq!(cluster.topics(), [("a".to_owned(), 1), ("b".to_owned(), 2)]);
    let brokers = cluster.requests(Api::CreateTopics).into_iter().map(|request| request.broker());
    assert_eq!(Vec::from_iter(brokers), [1, 1, 3]);
}

#[tokio::test(start_paused = true)]
async fn each_group_goes_to_its_coordinator_wherever_that_is_by_now() {
    let cluster = mock(3, &[("t", 1)]);
    for (group, broker) in [("a", 1), ("b", 2), ("c", 2)] {
        cluster.commit(group, "t", 0, 0).unwrap();
        cluster.move_group_coordinator(group, broker).unwrap();
    }
    let held = cluster.inject(Fault::on(Api::DescribeGroups).broker(2).hold());
    let admin = client(&cluster).admin();
    let (described, ()) =
        tokio::join!(admin.describe_groups(["c", "absent", "a", "b", "a"]), async {
            held.wait_for_hits(1).await;
            cluster.move_group_coordinator("c", 3).unwrap();
            held.release();
        });

    let coordinators = described
        .iter()
        .map(|(id, group)| (id.as_str(), group.as_ref().ok().map(|g| g.coordinator())));
    assert_eq!(
        Vec::from_iter(coordinators),
        [("c", Some(3)), ("absent", None), ("a", Some(1)), ("b", Some(2))]
    );
    assert_eq!(admin.list_groups().await.unwrap().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn an_error_after_a_lost_reply_says_that_the_change_may_be_ours() {
    let cluster = mock(1, &[]);
    cluster.inject(Fault::on(Api::CreateTopics).disconnect().after_applying());
    let error =
        client(&cluster).admin().create_topics([NewTopic::new("t")]).await.all().unwrap_err();
    assert_eq!(error.code(), Some(ErrorCode::TOPIC_ALREADY_EXISTS));
    assert!(error.may_have_been_written());
}

#[tokio::test(start_paused = true)]
async fn a_call_ends_at_its_timeout_with_the_other_items_settled() {
    let (cluster, start) = (mock(2, &[("t", 2)]), Instant::now());
    cluster.inject(Fault::on(Api::DeleteRecords).broker(2).always().hold());
    let admin = client(&cluster).admin().with_timeout(Duration::from_secs(5));
    let outcomes = Vec::from_iter(admin.delete_records([(("t", 0), 0), (("t", 1), 0)]).await);

    assert_eq!((outcomes[0].1.as_ref().ok(), start.elapsed().as_secs()), (Some(&0), 5));
    let error = outcomes[1].1.as_ref().unwrap_err();
    assert_eq!((error.kind(), error.may_have_been_written()), (ErrorKind::Timeout, true));
}

#[tokio::test(start_paused = true)]
async fn a_list_fails_rather_than_leave_out_a_broker() {
    let cluster = mock(2, &[]);
    cluster.set_reachable(2, false).unwrap();
    assert_says(&client(&cluster).admin().list_groups().await.unwrap_err(), "broker 2");
}

#[tokio::test(start_paused = true)]
async fn an_item_given_in_two_ways_is_refused_alone() {
    let cluster = mock(1, &[("a", 1), ("b", 1)]);
    let outcomes = client(&cluster).admin().add_partitions([("a", 2), ("b", 2), ("a", 3)]).await;
    assert_eq!(outcomes.get("a").unwrap().as_ref().unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(cluster.topics(), [("a".to_owned(), 1), ("b".to_owned(), 2)]);
}

#[tokio::test(start_paused = true)]
async fn an_old_broker_is_served_in_its_own_versions() {
    let cluster = MockCluster::builder().in_memory().kafka_2_1().start().unwrap();
    let admin = client(&cluster).admin();
    admin
        .create_topics([NewTopic::new("t").partitions(1).replication_factor(1)])
        .await
        .all()
        .unwrap();
    admin.alter_group_offsets("g", [(("t", 0), 0)]).await.all().unwrap();
    assert_eq!(admin.describe_groups(["g"]).await.all().unwrap()[0].state(), "Empty");
    admin.delete_topics(["t"]).await.all().unwrap();
    assert_eq!(admin.list_transactions().await.unwrap_err().kind(), ErrorKind::Unsupported);
}

/// The compiler gives up on proving that a future is `Send` if its type is nested too deeply.
#[tokio::test(start_paused = true)]
async fn a_groups_lag_can_be_read_from_a_spawned_task() {
    let cluster = crate::support::mock(1, &[("t", 1)]);
    cluster.commit("g", "t", 0, 0).unwrap();
    let kafka = crate::support::client(&cluster);
    let lag = tokio::spawn(async move { kafka.admin().group_lag("g").await });
    assert_eq!(lag.await.unwrap().unwrap().into_iter().count(), 1);
}

#[tokio::test(start_paused = true)]
async fn share_group_calls_name_the_release_that_an_old_broker_lacks() {
    let cluster = MockCluster::builder().in_memory().kafka_2_1().start().unwrap();
    let admin = client(&cluster).admin();
    for error in [
        admin.describe_share_groups(["g"]).await.all().unwrap_err(),
        admin.list_share_group_offsets("g").await.unwrap_err(),
        admin.alter_share_group_offsets("g", [(("t", 0), 0)]).await.all().unwrap_err(),
        admin.delete_share_group_offsets("g", ["t"]).await.all().unwrap_err(),
    ] {
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert_says(&error, "Kafka 4.2, or 4.1 with the feature share.version=1");
    }
}
