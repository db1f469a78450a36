//! The command's contexts on real Kafka.

use integration::{Kafka, Stored, java, milena_command, output_of, unique};

#[tokio::test]
async fn a_context_reaches_its_cluster_and_commits_for_no_group_of_its_own() {
    let (kafka, group, folder) = (Kafka::shared(), unique("context"), tempfile::tempdir().unwrap());
    let topic = kafka.topic("context", 1).await;
    java::produce(&kafka, &topic, &[], &[integration::Message::new("one")]).await;
    let run = async |words: &str| {
        let mut command = milena_command();
        command.env("MILENA_CONFIG", folder.path().join("milena/config.toml"));
        let output = output_of(command.args(words.split(' '))).await;
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    run(&format!("contexts add test -b {} -X group.id={group}-app", kafka.bootstrap())).await;
    let read = run(&format!("consume {topic} -e --context test")).await;
    let stored = java::read_all(&kafka, &topic, &[]).await;
    assert!(read.lines().eq(stored.iter().map(Stored::text)));
    assert!(java::committed(&kafka, &format!("{group}-app")).await.is_empty());

    run("contexts use test").await;
    run(&format!("consume {topic} -e -g {group}")).await;
    assert_eq!(Vec::from_iter(java::committed(&kafka, &group).await.into_values()), [1]);
}
