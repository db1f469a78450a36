use rustix::process::Signal;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::support::*;

#[tokio::test]
async fn mistakes_get_an_error_that_says_what_would_do() {
    let cluster = cluster(1);
    for (words, code, phrase) in [
        ("produce t -X linger", 2, "KEY=VALUE"),
        ("produce t -X lingr.ms=5", 1, "linger.ms"),
        ("produce t -z brotli", 2, "zstd"),
        ("produce t --json -K :", 2, "cannot be used with"),
        ("produce a/b", 1, "a/b"),
        ("consume t -f %x", 2, "the tokens are"),
        ("consume t -o start", 2, "beginning"),
        ("consume t -o stored", 1, "-g GROUP"),
        ("consume t --exec cat", 1, "-g GROUP"),
        ("consume t -g g --exec cat -o 5", 1, "beginning, end or stored"),
        ("consume t -g g --exec cat --batch-size 0", 2, "zero"),
        ("consume typo -g g --exec cat", 1, "topic typo"),
        ("consume t -g g --exec cat -X enable.auto.commit=false", 1, "cannot be set"),
        ("consume t -F missing.properties", 1, "missing.properties"),
    ] {
        let outcome = run(&cluster, words, "line\n").await;
        outcome.failure(code, &[phrase]);
        assert_eq!(outcome.stdout, b"");
    }
    feed(&mut command("consume t"), "").await.failure(1, &["KAFKA_BROKERS"]);
}

#[tokio::test]
async fn the_environment_gives_way_to_a_file_and_a_file_to_the_options() {
    let [inherited, in_file, chosen] = ["inherited", "file", "option"].map(|value| {
        let cluster = cluster(1);
        cluster.append("t", 0, [value]).unwrap();
        cluster
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("bootstrap.servers = {}\r\n", in_file.bootstrap())).unwrap();
    for (option, expected) in [
        (String::new(), "file\n"),
        (format!("-b {}", chosen.bootstrap()), "option\n"),
        (format!("-X bootstrap.servers={}", chosen.bootstrap()), "option\n"),
    ] {
        let mut command = milena(&inherited, &format!("consume t -e {option} -F"));
        assert_eq!(feed(command.arg(file.path()), "").await.text(), expected);
    }
}

#[tokio::test]
async fn completions_and_properties_need_no_cluster() {
    for shell in ["bash", "zsh", "fish"] {
        let script = feed(&mut command(&format!("completions {shell}")), "").await.text();
        assert!(script.contains("key-separator"), "{shell}");
    }
    assert!(feed(&mut command("properties"), "").await.text().contains("linger.ms"));
}

#[tokio::test]
async fn the_mock_serves_until_it_is_stopped() {
    let mut mock = command("mock --brokers 2 --partitions 3 --topic empty").spawn().unwrap();
    let mut lines = BufReader::new(mock.stdout.take().unwrap()).lines();
    let address = in_time(lines.next_line()).await.unwrap().unwrap();
    let run = async |words, input| feed(command(words).args(["-b", &address]), input).await.text();
    assert_eq!(run("produce new -p 2", "one\n").await, "");
    assert_eq!(run("consume new empty -e -f %p:%s", "").await, "2:one");
    signal(&mock, Signal::TERM);
    finish(mock).await.success();
}

#[tokio::test]
async fn an_applications_file_lends_neither_its_identity_nor_its_positions() {
    let (cluster, file) = (cluster(1), tempfile::NamedTempFile::new().unwrap());
    let settings = "transactional.id=app\ngroup.instance.id=app-1\n\
                    auto.offset.reset=latest\nenable.auto.commit=false\n";
    std::fs::write(&file, settings).unwrap();
    let file = file.path().display();
    run(&cluster, &format!("produce t -F {file}"), "a\n").await.success();
    assert_eq!(print(&cluster, &format!("consume t -g g -e -F {file}")).await, "a\n");
    assert_eq!(committed(&cluster), 1);
    assert!(cluster.requests(milena_mock::Api::EndTxn).is_empty());
    assert_eq!(cluster.requests(milena_mock::Api::LeaveGroup).len(), 1);
}

#[tokio::test]
async fn the_environment_is_read_as_the_library_reads_it() {
    let cluster = cluster(1);
    for (name, value, phrase) in [
        ("KAFKA_SECURITY_PROTOCOL", "SSL", "TLS"),
        ("KAFKA_SSL", "true", "KAFKA_SSL asks for TLS"),
        ("KAFKA_SASL_PASWORD", "hunter2", "sasl.password"),
    ] {
        feed(milena(&cluster, "produce t").env(name, value), "secret\n")
            .await
            .failure(1, &[phrase]);
    }

    run(&cluster, "produce t -X sasl.password:hunter2", "").await.failure(2, &["-X: expected"]);

    // None of these may fence the application whose environment it is, or hide its records.
    let applications = [
        ("KAFKA_BROKERS", r#"["a:1"]"#),
        ("KAFKA_TRANSACTIONAL_ID", "billing"),
        ("KAFKA_AUTO_OFFSET_RESET", "its own word"),
        ("KAFKA_SSL_ENABLED", "false"),
        ("KAFKA_SSL_SERVICE_HOST", "10.0.0.1"),
    ];
    for (words, input, output) in [("produce t", "plain\n", ""), ("consume t -e", "", "plain\n")] {
        let mut command = command(&format!("{words} -b {}", cluster.bootstrap()));
        assert_eq!(feed(command.envs(applications), input).await.text(), output);
    }
}
