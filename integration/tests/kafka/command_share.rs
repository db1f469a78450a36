//! `milena consume --share` on real Kafka.

use integration::{Kafka, Message, eventually, milena_command, native, output_of, unique};
use milena::admin::{ConfigChange, ConfigResource};

use crate::command_admin::{milena, milena_text};

#[tokio::test]
async fn runs_of_one_record_each_get_the_next() {
    let kafka = Kafka::shared();
    let (topic, group) = (kafka.topic("jobs", 1).await, unique("printing"));
    native::produce(&kafka, &topic, &[], &Message::numbered(0..20, 1)).await;
    // A record that each run acquired and gave back would be dropped after the fifth.
    let consume = format!("consume {topic} -g {group} --share -o beginning -c 1 -f %o");
    for offset in 0..10 {
        assert_eq!(milena_text(&kafka, &consume).await.unwrap(), offset.to_string());
    }
    eventually("the lag of the rest", async || {
        milena(&kafka, &format!("groups describe {group}")).await.unwrap()["lag"] == 10
    })
    .await;
}

#[tokio::test]
async fn commands_that_outlast_their_locks_are_accepted() {
    let kafka = Kafka::shared();
    let (topic, group) = (kafka.topic("jobs", 1).await, unique("running"));
    native::produce(&kafka, &topic, &[], &Message::numbered(0..3, 1)).await;
    let short_lock = [ConfigChange::set("share.record.lock.duration.ms", "5000")];
    let config = [(ConfigResource::Group(group.clone()), short_lock)];
    kafka.client().admin().alter_configs(config).await.all().unwrap();

    let mut command = milena_command();
    command.args(["consume", &topic, "-g", &group, "--share", "-o", "beginning", "-c", "3"]);
    command.args(["-f", r"%o\n", "--exec", "sleep 8; cat", "-b", kafka.bootstrap()]);
    let output = output_of(&mut command).await;
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let mut offsets = Vec::from_iter(str::from_utf8(&output.stdout).unwrap().lines());
    offsets.sort();
    assert_eq!(offsets, ["0", "1", "2"]);
    eventually("no lag", async || {
        milena(&kafka, &format!("groups describe {group}")).await.unwrap()["lag"] == 0
    })
    .await;
}
