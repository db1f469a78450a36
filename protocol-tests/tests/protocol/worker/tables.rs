//! Tables, alone and joined to a stream.

use milena::ErrorKind;
use milena::producer::Record;
use milena::table::Table;
use milena::worker::State;
use milena_mock::{Api, Fault, MockCluster};

use super::{Running, SECOND, Seen, committed, start, write_keyed};
use crate::support::{assert_says, client, client_builder, eventually, in_time, mock};

fn text(table: &Table, key: &str) -> Option<String> {
    table.get(key).map(|value| String::from_utf8(value.to_vec()).unwrap())
}

/// Each partition has 250 customers and 5,000 of their clicks. The customers are slow to fetch.
async fn shop(partitions: i32) -> MockCluster {
    let cluster = mock(1, &[("t", partitions), ("customers", partitions)]);
    for number in 0..partitions {
        let row = |n: usize| (format!("{number}-{}", n % 250), n);
        write_keyed(&cluster, ("customers", number), (0..250).map(row)).await;
        write_keyed(&cluster, ("t", number), (0..5000).map(row)).await;
    }
    cluster.inject(Fault::on(Api::Fetch).topic("customers").always().delay(2 * SECOND));
    cluster
}

/// Notes whether each click found its customer without asking the table to catch up.
fn joiner(cluster: &MockCluster, hits: &Seen<bool>) -> (Running, Table) {
    let kafka = client(cluster);
    let customers = kafka.table("customers").co_partitioned().unwrap();
    let builder = kafka.throttled_consumer("g").topics(["t"]).table(&customers);
    let run = start!(builder.records_per_second(500), customers, hits => |click| {
        hits.push(customers.get(click.key().unwrap()).is_some());
    });
    (run, customers)
}

#[tokio::test(start_paused = true)]
async fn a_join_has_no_miss_at_the_start_through_a_rebalance_or_after_a_restart() {
    let (cluster, hits) = (shop(4).await, Seen::new());
    let (first, table) = joiner(&cluster, &hits);
    eventually("the wait", || first.handle.health().state() == State::Waiting).await;
    eventually("some clicks", || hits.len() > 1000).await;
    assert_eq!(table.len(), 1000);

    let (second, other) = joiner(&cluster, &hits);
    eventually("each to hold its share", || [table.len(), other.len()] == [500, 500]).await;
    first.stop().await;
    second.stop().await;
    eventually("the rows to go", || table.is_empty()).await;
    assert!(hits.len() < 20_000);

    let (third, _) = joiner(&cluster, &hits);
    eventually("every click", || (0..4).all(|number| committed(&cluster, number) == 5000)).await;
    third.stop().await;
    assert!(hits.len() == 20_000 && hits.all().iter().all(|&hit| hit));
    assert!(cluster.committed("g", "customers", 0).is_none());
}

#[tokio::test(start_paused = true)]
async fn join_finds_a_row_that_was_written_just_before_its_record_and_asks_once_for_many_misses() {
    let (cluster, found) = (shop(1).await, Seen::new());
    cluster.commit("g", "t", 0, 5000).unwrap();
    let kafka = client(&cluster);
    let customers = kafka.table("customers").co_partitioned().unwrap();
    let builder = kafka.key_ordered_consumer("g").topics(["t"]).table(&customers);
    let run = start!(builder, customers, found => |click| {
        found.push(customers.join(&click).await?.is_some());
    });
    eventually("the table", || run.handle.health().is_ready()).await;
    write_keyed(&cluster, ("customers", 0), [("new", "row")]).await;
    write_keyed(&cluster, ("t", 0), [("new", "click")]).await;
    eventually("the click", || found.len() == 1).await;
    assert_eq!(found.all(), [true]);

    let before = cluster.request_count(Api::ListOffsets);
    write_keyed(&cluster, ("t", 0), (0..400).map(|n| (format!("stranger {n}"), ""))).await;
    eventually("the strangers", || found.len() == 401).await;
    let asked = cluster.request_count(Api::ListOffsets) - before;
    assert!(asked <= 3 && !found.all()[1..].contains(&true), "{asked} requests");
}

#[tokio::test(start_paused = true)]
async fn a_whole_table_follows_updates_tombstones_transactions_and_new_partitions() {
    let cluster = mock(2, &[("prices", 3)]);
    write_keyed(&cluster, ("prices", 0), [("a", 1), ("b", 2), ("a", 3)]).await;
    cluster.append("prices", 1, ["no key"]).unwrap();
    let kafka = client_builder(&cluster).set("group.id", "not the table's").build().unwrap();
    let prices = kafka.table("prices").whole().unwrap();
    in_time("the table", prices.caught_up()).await.unwrap();
    assert_eq!(prices.entries(), [("a".into(), "3".into()), ("b".into(), "2".into())]);

    cluster.grow_topic("prices", 4).unwrap();
    let producer = client(&cluster).producer().transactional_id("id").build().unwrap();
    let transaction = producer.begin().await.unwrap();
    producer.send(Record::to("prices").partition(0).key("b")).await.unwrap();
    producer.send(Record::to("prices").partition(3).key("c").value("4")).await.unwrap();
    transaction.commit().await.unwrap();
    let transaction = producer.begin().await.unwrap();
    producer.send(Record::to("prices").partition(0).key("a").value("wrong")).await.unwrap();
    transaction.abort().await.unwrap();
    in_time("the changes", prices.caught_up()).await.unwrap();
    assert_eq!(prices.entries(), [("a".into(), "3".into()), ("c".into(), "4".into())]);
    assert_eq!(cluster.request_count(Api::OffsetCommit), 0);

    drop((prices, kafka, producer, transaction));
    eventually("its connections to close", || cluster.connection_count() == 0).await;
}

#[tokio::test(start_paused = true)]
async fn of_a_key_in_two_partitions_the_later_record_counts() {
    let cluster = mock(1, &[("prices", 2)]);
    let kafka = client(&cluster);
    let producer = kafka.producer().build().unwrap();
    for (key, partition, time) in [("a", 0, 20), ("a", 1, 10), ("b", 0, 10), ("b", 1, 20)] {
        let record = Record::to("prices").partition(partition).key(key).value(time.to_string());
        producer.send(record.timestamp(time)).await.unwrap();
    }
    let prices = kafka.table("prices").whole().unwrap();
    prices.caught_up().await.unwrap();
    assert_eq!([text(&prices, "a"), text(&prices, "b")], [Some("20".into()), Some("20".into())]);
    producer.send(Record::to("prices").partition(1).key("b")).await.unwrap();
    prices.caught_up().await.unwrap();
    assert_eq!(text(&prices, "b"), None);
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_is_made_anew_leaves_none_of_its_old_rows() {
    let cluster = mock(1, &[("prices", 2)]);
    write_keyed(&cluster, ("prices", 0), [("a", 1), ("b", 1)]).await;
    write_keyed(&cluster, ("prices", 1), [("c", 1)]).await;
    let prices = client(&cluster).table("prices").whole().unwrap();
    prices.caught_up().await.unwrap();
    cluster.delete_topic("prices").unwrap();
    cluster.create_topic("prices", 1).unwrap();
    write_keyed(&cluster, ("prices", 0), [("d", 2)]).await;
    in_time("the new topic", prices.caught_up()).await.unwrap();
    assert_eq!(prices.entries(), [("d".into(), "2".into())]);
}

#[tokio::test(start_paused = true)]
async fn catching_up_fails_without_a_cluster_and_works_again_with_one() {
    let cluster = mock(1, &[("prices", 1)]);
    write_keyed(&cluster, ("prices", 0), [("a", 1)]).await;
    let fetches = cluster.inject(Fault::on(Api::Fetch).always().disconnect());
    let prices = client(&cluster).table("prices").whole().unwrap();
    assert!(in_time("the error", prices.caught_up()).await.unwrap_err().is_retriable());
    assert!(fetches.hits() > 0);
    cluster.clear_faults();
    in_time("the table", prices.caught_up()).await.unwrap();
    assert_eq!(prices.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_table_that_is_missing_or_too_large_ends_the_run_and_is_named() {
    let cluster = shop(1).await;
    let kafka = client(&cluster);
    for (table, advice) in [
        (kafka.table("absent").co_partitioned(), "create it"),
        (kafka.table("absent").whole(), "create it"),
        (kafka.table("customers").max_bytes(10_000).co_partitioned(), "max_bytes"),
    ] {
        let (table, seen) = (table.unwrap(), Seen::new());
        let builder = kafka.batch_consumer("g").topics(["t"]).table(&table);
        let error = start!(builder, seen => |_| { seen.push(()) }).end().await.unwrap_err();
        assert_says(&error, advice);
        assert_says(&error, table.topic());
        assert_eq!(seen.len(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn joining_a_table_that_the_consumer_was_not_given_is_an_error_and_no_miss() {
    let cluster = shop(1).await;
    let kafka = client(&cluster);
    let customers = kafka.table("customers").co_partitioned().unwrap();
    let run = start!(kafka.batch_consumer("g").topics(["t"]), customers => |click| {
        customers.join(&click).await?;
    });
    let error = run.end().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Handler);
    assert_says(&error, "give the table to the handler consumer");
}
