//! Keeping the command at work while its credentials expire.

use std::process::Stdio;

use integration::{eventually, in_time, librdkafka, output_of};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::rig::broker;

/// Has `milena produce` write numbered lines until `is_enough`, and `milena consume` read them back.
/// `with_login` gives the command, with the rest of its settings.
pub(super) async fn feed_until(
    with_login: impl Fn(&[&str]) -> Command,
    is_enough: impl Fn() -> bool,
) {
    let kafka = broker().await;
    let topic = kafka.topic("fed", 1).await;
    let mut producer = with_login(&["produce", &topic]).stdin(Stdio::piped()).spawn().unwrap();
    let (mut input, mut lines) = (producer.stdin.take().unwrap(), String::new());
    eventually("the credentials to be renewed", async || {
        // The last line goes out under the last credentials.
        let (is_last, line) = (is_enough(), format!("{}\n", lines.len()));
        input.write_all(line.as_bytes()).await.expect("the command has ended");
        lines += &line;
        is_last
    })
    .await;
    drop(input);
    assert!(in_time("the producer", producer.wait()).await.unwrap().success());
    assert_eq!(librdkafka::read_all(&kafka, &topic, &[]).await.len(), lines.lines().count());

    let output = output_of(&mut with_login(&["consume", &topic, "-e"])).await;
    assert_eq!(String::from_utf8_lossy(&output.stdout), lines, "{output:?}");
}

/// What the command says as it fails.
pub(super) async fn failure_of(command: &mut Command) -> String {
    let output = output_of(command).await;
    let errors = String::from_utf8_lossy(&output.stderr).into_owned();
    println!("{errors}");
    assert_eq!(output.status.code(), Some(1), "{errors}");
    errors
}
