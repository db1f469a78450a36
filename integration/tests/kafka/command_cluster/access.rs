use integration::{java, unique};
use serde_json::json;

use super::*;
use crate::security::rig;

#[tokio::test]
async fn acls_are_created_found_by_what_they_guard_and_deleted_as_planned() {
    let (kafka, name) = (Kafka::shared(), unique("guarded"));
    let acls =
        async |words: &str| run(&kafka, &format!("acls {}", words.replace('#', &name))).await;
    let java_sees = async |expected| java_comes_to_see(&kafka, "acls", &name, expected).await;
    acls("create --principal User:eve --operation all -t # --dry-run").await.ends(0, "dry run");
    acls("create --principal User:ann --operation read -t # -g #").await.ends(0, "");
    let deny = "--permission deny --operation WRITE --pattern prefixed --host ::1";
    acls(&format!("create --principal User:bob -t # {deny}")).await.ends(0, "");
    let all = [
        "ALLOW User:ann * READ GROUP LITERAL",
        "ALLOW User:ann * READ TOPIC LITERAL",
        "DENY User:bob 0:0:0:0:0:0:0:1 WRITE TOPIC PREFIXED",
    ];
    java_sees(&all).await;

    for (filter, expected) in [
        ("-t #", &["User:ann literal", "User:bob prefixed"][..]),
        ("-t #-eu", &["User:bob prefixed"]),
        ("-t #-eu --pattern prefixed", &[]),
        ("-t # --host ::1", &["User:bob prefixed"]),
        ("-t # --permission allow", &["User:ann literal"]),
        ("-t # -g # --operation write,alter", &["User:bob prefixed"]),
        ("-g # --principal User:bob", &[]),
    ] {
        let listed = acls(&format!("list {filter}")).await.ends(0, "");
        assert_eq!(listed.fields("principal pattern"), expected, "{filter}");
    }

    let plan = acls("delete -t # -g #").await.ends(0, "--execute");
    let fields = "permission operation resource host executed";
    assert_eq!(plan.fields(fields), ["allow read topic * false", "allow read group * false"]);
    acls("delete -t #-eu --execute").await.ends(1, "no ACL matches");
    acls("delete -t #-eu --execute --if-exists").await.ends(0, "no ACL matches");
    acls("delete -t # --execute").await.ends(0, "");
    let rest = [all[0], all[2]];
    java_sees(&rest).await;
    acls("delete -t # --pattern prefixed --execute").await.ends(0, "");
    acls("delete -g # --principal User:ann --execute").await.ends(0, "");
    java_sees(&[]).await;
}

async fn java_logs_in(kafka: &Kafka, mechanism: &str, user: &str, password: &str) -> bool {
    let login = format!(
        "org.apache.kafka.common.security.scram.ScramLoginModule required \
         username=\"{user}\" password=\"{password}\";"
    );
    let properties = [
        ("bootstrap.servers", kafka.bootstrap_for("CLEAR")),
        ("security.protocol", "SASL_PLAINTEXT"),
        ("sasl.mechanism", mechanism),
        ("sasl.jaas.config", &login),
    ];
    let question =
        json!({"config": java::config(kafka, &properties), "about": "topics", "name": ""});
    java::try_call("Admins.ask", question).await.is_ok()
}

#[tokio::test]
async fn java_logs_in_with_a_password_however_its_file_was_saved() {
    let (kafka, user) = (rig::broker().await, unique("user"));
    let set = format!("users set {user} -vvv");
    let first = format!("{set} --mechanism scram-sha-256,SCRAM-SHA-512 --iterations 5000");
    feed(&kafka, &first, b"old").await.ends(0, "");
    let both = ["SCRAM_SHA_256 5000", "SCRAM_SHA_512 5000"];
    java_comes_to_see(&kafka, "scram", &user, &both).await;

    let utf_16 = "\u{feff}hunter2 ü\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (password, saved) in [
        ("hunter2 é", "hunter2 é\n \n".into()),
        ("hunter2 ö", "\u{feff}hunter2 ö\r\n".into()),
        ("hunter2 ü", utf_16),
    ] {
        let saved: Vec<u8> = saved;
        let Outcome { stdout, stderr, .. } = feed(&kafka, &set, &saved).await.ends(0, "");
        assert!(!(stdout + &stderr).contains("hunter2"));
        for mechanism in ["SCRAM-SHA-256", "SCRAM-SHA-512"] {
            eventually(password, async || java_logs_in(&kafka, mechanism, &user, password).await)
                .await;
        }
    }
    assert!(!java_logs_in(&kafka, "SCRAM-SHA-256", &user, "old").await);
    let listed = succeed(&kafka, "users list").await.fields("user mechanism iterations");
    assert!(listed.contains(&format!("{user} SCRAM-SHA-256 5000")), "{listed:?}");

    let delete = format!("users delete {user}");
    let plan = run(&kafka, &delete).await.ends(0, "--execute");
    assert_eq!(plan.fields("mechanism executed"), ["SCRAM-SHA-256 false", "SCRAM-SHA-512 false"]);
    succeed(&kafka, &format!("{delete} --mechanism SCRAM-SHA-512 --execute")).await;
    java_comes_to_see(&kafka, "scram", &user, &both[..1]).await;
    run(&kafka, &format!("{delete} nobody --execute")).await.ends(1, "user nobody");
    java_comes_to_see(&kafka, "scram", &user, &[]).await;
    succeed(&kafka, &format!("{delete} --execute --if-exists")).await;
}

#[tokio::test]
async fn quotas_are_set_listed_and_lifted() {
    let (kafka, name) = (Kafka::shared(), unique("limited"));
    let quotas = async |words: &str| run(&kafka, &format!("quotas {words} --user {name}")).await;
    let java_sees = async |expected| java_comes_to_see(&kafka, "quotas", &name, expected).await;
    quotas("set consumer_byte_rate=1 --dry-run").await.ends(0, "dry run");
    quotas("set producer_byte_rate=1024").await.ends(0, "");
    quotas("set request_percentage=12.5 --client-defaults").await.ends(0, "");
    java_sees(&["1 producer_byte_rate 1024.0", "2 request_percentage 12.5"]).await;
    assert_eq!(
        table(&kafka, &format!("quotas list --user {name}")).await[1..],
        [
            format!("{name} <default> - request_percentage 12.5"),
            format!("{name} - - producer_byte_rate 1024")
        ]
    );
    let listed = quotas("list --client-defaults").await;
    assert_eq!(listed.fields("entity limit"), [format!("{{client_id:null,user:{name}}} 12.5")]);

    quotas("unset producer_rate").await.ends(1, "producer_byte_rate");
    let lifted = quotas("unset producer_byte_rate").await.ends(0, "");
    assert_eq!(lifted.fields("quota from to executed"), ["producer_byte_rate 1024 null true"]);
    quotas("unset request_percentage --client-defaults").await.ends(0, "");
    java_sees(&[]).await;
}

#[tokio::test]
async fn a_user_without_rights_on_the_cluster_is_told_so_in_plain_words() {
    let kafka = rig::broker().await;
    let login = crate::command_doctor::login("PLAIN", rig::PASSWORD);
    let connection = format!("-b {} {login}", kafka.bootstrap_for("SECURE"));
    let user = format!("User:{}", rig::USER);
    let denials = format!("--principal {user} --operation describe,describe-configs --cluster");
    succeed(&kafka, &format!("acls create {denials} --permission deny")).await;
    for words in ["users list", "acls list", "quotas list", "partitions reassignments"] {
        eventually(words, async || {
            let outcome = run(&kafka, &format!("{words} {connection}")).await;
            assert!(!outcome.stderr.contains("not done in"), "{words}: {}", outcome.stderr);
            outcome.stderr.contains("access to the cluster is denied")
        })
        .await;
    }
    succeed(&kafka, &format!("acls delete {denials} --execute")).await;
}
