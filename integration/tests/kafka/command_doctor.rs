//! `milena doctor` on real Kafka, set up well and in many wrong ways.

use integration::{Kafka, Message, eventually, java, milena_command, output_of, release, unique};
use milena::admin::{Acl, AclOperation, AclResource, ConfigResource};
use serde_json::Value;

use crate::routing::{divert, id_of, misconfigured, on_loopback};
use crate::security::rig::{self, PASSWORD, USER};

struct Diagnosis {
    passed: bool,
    lines: Vec<Value>,
}

/// A busy machine must not look like a silent broker, so the timeout is long.
async fn doctor(brokers: impl ToString, words: &str) -> Diagnosis {
    let mut command = milena_command();
    command.args(["doctor", "--json", "--timeout", "60", "-vvv", "-b", &brokers.to_string()]);
    let output = output_of(command.args(words.split_whitespace())).await;
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    println!("{stdout}");
    for secret in [PASSWORD, "hunter2"] {
        assert!(!stdout.contains(secret) && !stderr.contains(secret), "{stderr}");
    }
    assert!(matches!(output.status.code(), Some(0 | 1)), "{stderr}");
    let lines = stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    Diagnosis { passed: output.status.success(), lines }
}

impl Diagnosis {
    /// The checks with this status, as in `bootstrap/tls` and `coordinator/group`.
    fn checks(&self, status: &str) -> Vec<String> {
        self.lines.iter().filter(|line| line["status"] == status).map(name).collect()
    }

    /// The message and the advice of the last such check.
    fn text(&self, check: &str) -> String {
        let line = self.lines.iter().rfind(|line| name(line) == check).expect(check);
        format!("{} {}", line["message"], line["advice"])
    }

    #[track_caller]
    fn assert_only_failure(&self, check: &str, phrases: &[&str]) {
        assert_eq!((self.passed, self.checks("fail")), (false, vec![check.to_owned()]));
        let text = self.text(check);
        assert!(phrases.iter().all(|phrase| text.contains(phrase)), "{phrases:?} in {text}");
    }
}

fn name(line: &Value) -> String {
    let parts = ["check", "step", "coordinator"].map(|field| line[field].as_str());
    Vec::from_iter(parts.into_iter().flatten()).join("/")
}

fn tls() -> String {
    format!("-X security.protocol=SSL -X ssl.ca.location={}", rig::path("ca.crt"))
}

pub(crate) fn login(mechanism: &str, password: &str) -> String {
    format!(
        "{} -X security.protocol=SASL_SSL -X sasl.mechanism={mechanism} \
         -X sasl.username={USER} -X sasl.password={password}",
        tls()
    )
}

#[tokio::test]
async fn a_healthy_cluster_passes_and_gains_no_topic_group_or_record() {
    let kafka = Kafka::shared();
    let (topic, group) = (kafka.topic("healthy", 3).await, unique("healthy"));
    java::produce(&kafka, &topic, &[], &Message::numbered(0..3, 3)).await;
    let mut member = java::join(&kafka, &group, &[&topic], &[]).await;
    eventually("the records", async || member.record_count() == 3).await;

    let found = doctor(kafka.bootstrap(), &format!("-t {topic} -g {group}")).await;
    assert!(found.passed && found.checks("warn").is_empty());
    let mut passed = found.checks("ok");
    passed.retain(|check| check != "coordinator/share");
    assert_eq!(
        passed.join(" "),
        "config bootstrap/dns bootstrap/tcp bootstrap/kafka bootstrap/cluster broker/cluster \
         coordinator/group coordinator/transaction topic group"
    );
    assert!(found.text("bootstrap/cluster").contains(&id_of(&kafka).await));
    assert!(found.text("group").contains("Stable, with 1 member"));
    member.leave().await;

    let missing = unique("missing");
    let found = doctor(kafka.bootstrap(), &format!("-t {missing}")).await;
    found.assert_only_failure("topic", &["no such topic"]);
    let found = doctor(kafka.bootstrap(), &format!("-g {missing}")).await;
    found.assert_only_failure("group", &["no such consumer group"]);
    let groups = java::tool(&kafka, "consumer.group.ConsumerGroupCommand", &["--list"]).await;
    assert!(
        groups.contains(&group) && !groups.contains(&missing) && !groups.contains("milena-doctor")
    );
    assert!(!java::tool(&kafka, "TopicCommand", &["--list"]).await.contains(&missing));
    assert_eq!(java::read_all(&kafka, &topic, &[]).await.len(), 3);
}

#[tokio::test]
async fn a_healthy_cluster_passes_with_tls_and_sasl() {
    let kafka = rig::broker().await;
    let found = doctor(kafka.bootstrap_for("SECURE"), &login("SCRAM-SHA-512", PASSWORD)).await;
    assert!(found.passed && found.checks("warn").is_empty());
    let passed = found.checks("ok").join(" ");
    let steps = "bootstrap/tls bootstrap/kafka bootstrap/sasl bootstrap/cluster broker/cluster \
                 coordinator/group coordinator/transaction";
    assert!(passed.contains(steps), "{passed}");

    let words = format!(
        "-X security.protocol=SASL_PLAINTEXT -X sasl.mechanism=PLAIN \
         -X sasl.username={USER} -X sasl.password={PASSWORD}"
    );
    let found = doctor(kafka.bootstrap_for("CLEAR"), &words).await;
    assert_eq!((found.passed, found.checks("warn")), (true, vec!["config".to_owned()]));
}

#[tokio::test]
async fn each_fault_of_tls_or_sasl_is_named_at_its_step() {
    let kafka = rig::broker().await;
    let stranger = format!("{} -X ssl.ca.location={}", tls(), rig::path("stranger.crt"));
    let clear_login = |mechanism| {
        format!(
            "-X security.protocol=SASL_PLAINTEXT -X sasl.mechanism={mechanism} \
             -X sasl.username={USER} -X sasl.password=hunter2"
        )
    };
    for (listener, words, step, phrases) in [
        ("TLS", String::new(), "tls", ["answered in TLS", "security.protocol"]),
        ("PLAINTEXT", tls(), "tls", ["does not use TLS", "security.protocol"]),
        ("CLEAR", login("PLAIN", "hunter2"), "tls", ["does not use TLS", "security.protocol"]),
        ("TLS", stranger, "tls", ["unknown CA", "ssl.ca.location"]),
        ("MISNAMED", tls(), "tls", ["does not fit the host name", "elsewhere.test"]),
        ("EXPIRED", tls(), "tls", ["has expired", "renew"]),
        ("MUTUAL", tls(), "tls", ["client certificate", "ssl.certificate.location"]),
        ("SECURE", tls(), "sasl", ["requires SASL", "SCRAM-SHA-512"]),
        ("PLAINTEXT", clear_login("PLAIN"), "sasl", ["SASL listener", "security.protocol"]),
        ("KERBEROS", clear_login("PLAIN"), "sasl", ["offers GSSAPI", "sasl.mechanism"]),
        ("SECURE", login("PLAIN", "hunter2"), "sasl", ["AUTHENTICATION_FAILED", "password"]),
    ] {
        let address = match listener {
            "PLAINTEXT" => kafka.bootstrap(),
            _ => kafka.bootstrap_for(listener),
        };
        let found = doctor(address, &words).await;
        found.assert_only_failure(&format!("bootstrap/{step}"), &phrases);
        assert_eq!(found.checks("skip"), ["rest"]);
    }
}

#[tokio::test]
async fn a_listener_that_wants_sasl_is_named_beside_one_that_works() {
    let (kafka, other) = (misconfigured().await, rig::broker().await);
    let both = format!("{},{}", other.bootstrap(), other.bootstrap_for("CLEAR"));
    doctor(both, "").await.assert_only_failure("bootstrap/sasl", &["requires SASL"]);

    divert(kafka.bootstrap_for("CROSSED"), other.bootstrap_for("CLEAR")).await;
    let found = doctor(on_loopback(kafka.bootstrap_for("CROSSED")), "").await;
    found.assert_only_failure("broker/sasl", &["requires SASL", "advertised.listeners"]);
}

#[tokio::test]
async fn a_wrong_advertised_listener_is_named() {
    let kafka = misconfigured().await;
    let advertised = kafka.bootstrap_for("CLOSED");
    let found = doctor(on_loopback(advertised), "").await;
    found.assert_only_failure("broker/tcp", &["refused", "advertised.listeners"]);
    assert!(found.lines.iter().any(|line| line["broker"] == 1 && line["address"] == advertised));
}

#[tokio::test]
async fn a_forward_into_another_cluster_is_named_with_both_ids() {
    let (meant, other) = (misconfigured().await, Kafka::shared());
    let (our_id, their_id) = (id_of(&meant).await, id_of(&other).await);
    divert(meant.bootstrap_for("FORWARDED"), other.bootstrap()).await;
    let found = doctor(on_loopback(meant.bootstrap_for("FORWARDED")), "").await;
    found.assert_only_failure("broker/cluster", &[&our_id, &their_id, "advertised.listeners"]);

    let found = doctor(format!("{},{}", meant.bootstrap(), other.bootstrap()), "").await;
    found.assert_only_failure("bootstrap/cluster", &[&our_id, &their_id, "bootstrap.servers"]);
    assert_eq!(found.checks("skip"), ["rest"]);
}

#[tokio::test]
async fn too_few_brokers_for_a_coordinator_fail_only_those_who_need_it() {
    let kafka = misconfigured().await;
    let found = doctor(kafka.bootstrap(), "-g billing").await;
    found.assert_only_failure("coordinator/group", &["offsets.topic.replication.factor=1"]);
    assert!(found.checks("skip").contains(&"group".to_owned()));

    kafka.create_topic("__consumer_offsets", 3, &[("cleanup.policy", "compact")]).await;
    let found = doctor(kafka.bootstrap(), "").await;
    assert!(found.passed && found.checks("warn").contains(&"coordinator/transaction".to_owned()));
    if release::since(4, 2) {
        assert!(found.text("coordinator/share").contains("topic.replication.factor=1"));
    }
    let found = doctor(kafka.bootstrap(), "-X transactional.id=billing").await;
    let advice = "transaction.state.log.replication.factor=1";
    found.assert_only_failure("coordinator/transaction", &[advice]);
}

#[tokio::test]
async fn a_controllers_port_is_told_from_a_brokers() {
    let admin = Kafka::shared().client().admin();
    let configs = admin.describe_configs([ConfigResource::Broker(1)]).await.all().unwrap();
    let listeners = configs[0].iter().find(|it| it.name() == "listeners").unwrap().value().unwrap();
    let (_, controller) = listeners.split_once("CONTROLLER://").unwrap();
    doctor(controller, "").await.assert_only_failure("bootstrap/cluster", &["controller"]);
}

#[tokio::test]
async fn what_the_acls_forbid_is_named() {
    use {AclOperation::*, AclResource::*};

    let kafka = rig::broker().await;
    let (readable, visible) = (kafka.topic("readable", 1).await, kafka.topic("visible", 1).await);
    let (hidden, user) = (unique("hidden"), format!("User:{USER}"));
    let acls = [
        Acl::allow(&user, Read, Topic, &readable),
        Acl::allow(&user, Describe, Topic, &visible),
        Acl::allow(&user, Describe, Group, &visible),
        Acl::deny(&user, All, Topic, &hidden),
        Acl::deny(&user, All, Group, &hidden),
    ];
    kafka.client().admin().create_acls(acls).await.all().unwrap();
    let (address, login) = (kafka.bootstrap_for("SECURE"), login("PLAIN", PASSWORD));
    let comes_to_say = async |words: String, check: &str, phrase: &str| {
        let words = format!("{login} {words}");
        eventually(phrase, async || doctor(address, &words).await.text(check).contains(phrase))
            .await;
    };
    comes_to_say(format!("-t {readable}"), "topic", "may be read, but not written").await;
    comes_to_say(format!("-t {visible}"), "topic", "neither reading nor writing").await;
    comes_to_say(format!("-t {hidden}"), "topic", "the ACLs deny access").await;
    comes_to_say(format!("-g {visible}"), "group", "the ACLs deny joining").await;
    comes_to_say(format!("-g {hidden}"), "coordinator/group", "the ACLs deny access").await;
}

#[tokio::test]
async fn a_share_group_and_its_coordinator_are_found() {
    let kafka = Kafka::shared();
    let (topic, group) = (kafka.topic("queue", 1).await, unique("queue"));
    let consumer = kafka.client().share_consumer().group(&group).topics([&topic]).build().unwrap();
    eventually("the share group and its coordinator", async || {
        let found = doctor(kafka.bootstrap(), &format!("-g {group}")).await;
        found.text("group").contains("a share group")
            && found.checks("ok").contains(&"coordinator/share".to_owned())
    })
    .await;
    consumer.close().await.unwrap();
}
