use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use integration::{Cluster, unique};

use super::*;

#[tokio::test]
async fn a_topics_configs_change_at_once_unless_that_may_cost_records() {
    let kafka = Kafka::shared();
    let topic = kafka.topic_with("configured", 1, &[("retention.ms", "60000")]).await;
    let configs = async |words: &str| run(&kafka, &format!("configs {words} -t {topic}")).await;
    let java_sees = async |it| java_comes_to_see(&kafka, "topic configs", &topic, it).await;

    let held = configs("set retention.ms=1 flush.ms=5").await.ends(1, "may delete records");
    assert_eq!(held.fields("to executed"), ["1 false", "5 false"]);
    configs("unset retention.ms").await.ends(1, "--execute");
    configs("set --append cleanup.policy=compact").await.ends(1, "--execute");
    configs("set flush.ms=6 --dry-run").await.ends(0, "dry run");
    configs("set flush.ms=soon --dry-run").await.ends(1, "INVALID_CONFIG");
    configs("unset flush.sm").await.ends(1, "no config flush.sm");
    let longer = configs("set retention.ms=70000").await.ends(0, "");
    assert_eq!(longer.fields("config from to executed"), ["retention.ms 60000 70000 true"]);
    java_sees(&["retention.ms=70000"]).await;

    configs("set --append cleanup.policy=compact --execute").await.ends(0, "may delete records");
    java_sees(&["cleanup.policy=delete,compact", "retention.ms=70000"]).await;
    let fewer = configs("set --subtract cleanup.policy=delete").await.ends(0, "");
    assert_eq!(fewer.fields("from to"), ["delete,compact compact"]);
    configs("unset retention.ms --execute").await.ends(0, "");
    java_sees(&["cleanup.policy=compact"]).await;

    let shown = table(&kafka, &format!("configs describe -t {topic}")).await;
    assert_eq!(shown[1..], ["CONFIG SOURCE VALUE", "cleanup.policy topic compact"]);
    let all = configs("describe --all").await.fields("config source value");
    assert!(all.contains(&"preallocate default false".to_owned()), "{all:?}");
    let named = configs("describe preallocate typo").await.ends(1, "no config typo");
    assert_eq!(named.fields("resource name value"), [format!("topic {topic} false")]);
}

#[tokio::test]
async fn a_groups_configs_are_set_though_a_topic_beside_it_fails() {
    let (kafka, group) = (Kafka::shared(), unique("configured"));
    let words = format!("configs set -g {group} -t {group} consumer.session.timeout.ms=20000");
    let outcome = run(&kafka, &words).await.ends(1, "UNKNOWN_TOPIC_OR_PARTITION");
    assert_eq!(outcome.fields("resource to"), ["group 20000"]);
    java_comes_to_see(&kafka, "group configs", &group, &["consumer.session.timeout.ms=20000"])
        .await;
    let describe = format!("configs describe -g {group}");
    comes_to_show(&kafka, &describe, "source value", &["group 20000"]).await;
}

#[tokio::test]
async fn a_brokers_secret_is_set_and_never_shown() {
    let cluster = Cluster::three_brokers().await;
    let set = "configs set --broker 2 plugin.token=hunter2 log.cleaner.backoff.ms=900 -vvv";
    for words in [set.to_owned(), format!("{set} --json")] {
        let Outcome { stdout, stderr, .. } = feed(&cluster, &words, b"").await.ends(0, "");
        assert!(stdout.contains("900") && !(stdout + &stderr).contains("hunter2"));
    }
    let expected = ["log.cleaner.backoff.ms=900", "plugin.token=null"];
    java_comes_to_see(&cluster, "broker configs", "2", &expected).await;
    let shown = table(&cluster, "configs describe --broker 2").await;
    assert_eq!(shown[2..], ["log.cleaner.backoff.ms broker 900", "plugin.token broker (hidden)"]);
    succeed(&cluster, "configs unset --broker 2 plugin.token log.cleaner.backoff.ms").await;
    java_comes_to_see(&cluster, "broker configs", "2", &[]).await;

    let unknown = run(&cluster, "configs set --broker 2 log.retension.ms=1 --dry-run").await;
    unknown.ends(0, "misspelt");
    let throttle = "configs set --broker 2 leader.replication.throttled.rate=5 --dry-run";
    let throttle = succeed(&cluster, throttle).await;
    assert!(throttle.fields("to") == ["5"] && !throttle.stderr.contains("misspelt"));
    run(&cluster, "configs describe --broker 9").await.ends(1, "broker 9 is not among");
}

#[tokio::test]
async fn a_list_that_is_inherited_from_the_brokers_defaults_is_the_one_that_is_edited() {
    let cluster = Cluster::three_brokers().await;
    let topic = cluster.topic("inheriting", 1).await;
    let is_default = async || {
        let defaults = java_sees(&cluster, "broker configs", "").await;
        defaults.contains(&"log.cleanup.policy=compact,delete".to_owned())
    };
    succeed(&cluster, "configs set --broker-defaults log.cleanup.policy=compact,delete --execute")
        .await;
    let edit = async {
        eventually("the default", is_default).await;
        for broker in 1..=3 {
            let describe = format!("configs describe --broker {broker} log.cleanup.policy");
            comes_to_show(&cluster, &describe, "source", &["broker-defaults"]).await;
        }
        let describe = format!("configs describe -t {topic} cleanup.policy");
        comes_to_show(&cluster, &describe, "source value", &["broker-defaults compact,delete"])
            .await;

        succeed(&cluster, &format!("configs set -t {topic} --subtract cleanup.policy=delete"))
            .await;
    };
    // The next test at this cluster could send no record without a key, so a failure must wait.
    let edited = AssertUnwindSafe(edit).catch_unwind().await;
    succeed(&cluster, "configs unset --broker-defaults log.cleanup.policy --execute").await;
    edited.unwrap();
    java_comes_to_see(&cluster, "topic configs", &topic, &["cleanup.policy=compact"]).await;
    eventually("the default to go", async || !is_default().await).await;
}
