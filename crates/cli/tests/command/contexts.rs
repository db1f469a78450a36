//! Named contexts, and which source of settings wins.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use futures_util::future::join_all;
use milena_mock::{Api, MockCluster};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use crate::support::*;

/// A config folder of a test's own.
struct Home(TempDir);

impl Home {
    fn with(config: impl AsRef<[u8]>) -> Self {
        let home = Self(TempDir::new().unwrap());
        fs::write(home.config(), config).unwrap();
        home
    }

    fn config(&self) -> PathBuf {
        self.0.path().join("config.toml")
    }

    async fn run(&self, words: &str) -> Outcome {
        self.run_with(words, &[]).await
    }

    async fn run_with(&self, words: &str, variables: &[(&str, &str)]) -> Outcome {
        let mut command = command(words);
        feed(command.env("MILENA_CONFIG", self.config()).envs(variables.iter().copied()), "").await
    }
}

/// A cluster whose topic `t` has this one record.
fn holding(value: &str) -> MockCluster {
    let cluster = cluster(1);
    cluster.append("t", 0, [value]).unwrap();
    cluster
}

#[tokio::test]
async fn contexts_are_added_used_and_deleted_and_the_users_comments_stay() {
    let home = Home::with("# Mine\n\n# Old\n[contexts.old]\nbrokers = 'a:1' # the first\n");
    let add = "contexts add eu.new -b b:1 -X sasl.password=hunter2 -X sasl.username=me";
    home.run(add).await.success();
    home.run(add).await.failure(1, &["exists"]);
    home.run("contexts add bad -b b:1 -X lingr.ms=1").await.failure(1, &["linger.ms"]);
    home.run("contexts add bad").await.failure(1, &["-b HOST:PORT"]);
    home.run("contexts use typo").await.failure(1, &["\"typo\"", "it has old, eu.new"]);
    home.run("contexts use eu.new").await.success();
    assert_eq!(fs::metadata(home.config()).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(fs::read_to_string(home.config()).unwrap().contains("'a:1' # the first"));

    let table = "CONTEXT  CURRENT  BROKERS  FILE\nold      -        a:1      -\neu.new   *        b:1      -\n";
    assert_eq!(home.run("contexts list").await.text(), table);
    home.run("contexts delete old").await.success();
    assert_eq!(
        home.run("contexts list --json").await.text().trim(),
        r#"{"brokers":"b:1","context":"eu.new","current":true,"file":null,"properties":["sasl.password","sasl.username"]}"#
    );
    home.run("contexts delete eu.new").await.success();
    assert_eq!(fs::read_to_string(home.config()).unwrap().trim(), "# Mine");
    home.run("topics list").await.failure(1, &["no brokers are given"]);
}

#[tokio::test]
async fn commands_that_run_at_once_lose_no_context_and_keep_a_link() {
    let (home, elsewhere) = (Home(TempDir::new().unwrap()), Home::with(""));
    std::os::unix::fs::symlink(elsewhere.config(), home.config()).unwrap();
    let adds = Vec::from_iter((0..8).map(|n| format!("contexts add c{n} -b a:1")));
    join_all(adds.iter().map(async |words| home.run(words).await.success())).await;
    assert_eq!(elsewhere.run("contexts list --json").await.text().lines().count(), 8);
}

#[tokio::test]
async fn the_current_context_gives_way_to_all_and_a_named_one_only_to_options() {
    let clusters = ["current", "named", "other"].map(holding);
    let [current, named, other] = clusters.each_ref().map(MockCluster::bootstrap);
    let home = Home::with(format!(
        "current = 'a'\ncontexts.a.brokers = '{current}'\ncontexts.b.brokers = '{named}'"
    ));
    let file = home.0.path().join("other.properties");
    fs::write(&file, format!("bootstrap.servers={other}")).unwrap();
    let by_file = format!("-F {}", file.display());
    let by_options = [format!("-b {other}"), format!("-X bootstrap.servers={other}"), by_file];
    let read = async |options: &str, variables: &[(&str, &str)]| {
        home.run_with(&format!("consume t -e -f %s {options}"), variables).await.text()
    };

    assert_eq!(read("", &[("MILENA_CONTEXT", "")]).await, "current");
    assert_eq!(read("--context b", &[("MILENA_CONTEXT", "a")]).await, "named");
    // The password is for the brokers beside it, and would be refused here for want of a user.
    let of_other = [("KAFKA_BROKERS", other.as_str()), ("KAFKA_SASL_PASSWORD", "hunter2")];
    assert_eq!(read("--context b", &of_other).await, "named");
    assert_eq!(read("", &[("MILENA_CONTEXT", "b"), of_other[0]]).await, "named");
    for option in &by_options {
        assert_eq!(read(&format!("--context b {option}"), &[]).await, "other");
    }
    home.run("topics list --context c").await.failure(1, &["\"c\"", "it has a, b"]);

    fs::write(home.config(), "broken").unwrap();
    for option in &by_options {
        assert_eq!(read(option, &[]).await, "other");
    }
    assert_eq!(read("", &[("KAFKA_BOOTSTRAP_SERVERS", &other)]).await, "other");
}

#[tokio::test]
async fn properties_of_every_form_apply_but_lend_no_identity() {
    let cluster = holding("a");
    let text = "current = 'a'\r\n[contexts.a]\r\nfile = 'a.properties'\r\n[contexts.a.properties]\r\n\
                client.id = 'dotted'\r\n'linger.ms' = 5\r\nenable.idempotence = true\r\n\
                group.instance.id = 'app-1'\r\nauto.offset.reset = 'latest'\r\n";
    let utf_16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for config in [format!("\u{feff}{text}").into_bytes(), utf_16] {
        let home = Home::with(config);
        let file = format!("bootstrap.servers={}\nclient.id=file", cluster.bootstrap());
        fs::write(home.0.path().join("a.properties"), file).unwrap();
        let words = format!("consume t -e -g g{}", cluster.request_count(Api::LeaveGroup));
        assert_eq!(home.run(&words).await.text(), "a\n");
    }
    let leaves = cluster.requests(Api::LeaveGroup);
    assert_eq!(Vec::from_iter(leaves.iter().map(|it| it.client_id())), ["dotted"; 2]);
}

#[tokio::test]
async fn a_mistake_in_the_file_is_placed_but_not_quoted() {
    for (lines, phrase) in [
        ("properties.sasl.password = hunter2", "line 3"),
        ("properties.sasl.password = \"hunter2", "line 3"),
        ("properties.sasl.password = \"a\\hunter2\"", "line 3"),
        ("hunter2", "line 3"),
        ("sasl.password = 'hunter2'", "line 3: a context has only"),
        ("[contexts.b]\nproperties.sasl.password = 'hunter2'", "line 3: a context needs brokers"),
        ("[context.b]", "line 3: expected current"),
        ("properties = { a.b = 'hunter2', 'a.b' = 1 }", "line 3: this property is set twice"),
    ] {
        let config = format!("[contexts.a]\nbrokers = '127.0.0.1:1'\n{lines}\n");
        let home = Home::with(&config);
        for words in ["topics list --context a", "contexts use a"] {
            let outcome = home.run(words).await;
            outcome.failure(1, &["config.toml", phrase]);
            assert!(!outcome.stderr.contains("hunter2"), "{}", outcome.stderr);
        }
        assert_eq!(fs::read_to_string(home.config()).unwrap(), config);
    }
}

/// Whether the next request to this registry has a login. It is answered with a refusal.
async fn gets_a_login(registry: &TcpListener) -> bool {
    let mut stream = BufReader::new(in_time(registry.accept()).await.unwrap().0);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        assert_ne!(stream.read_line(&mut head).await.unwrap(), 0);
    }
    stream.write_all(b"HTTP/1.1 403 Forbidden\r\ncontent-length: 0\r\n\r\n").await.unwrap();
    head.to_lowercase().contains("authorization:")
}

#[tokio::test]
async fn one_registrys_password_does_not_go_to_another() {
    let (cluster, registry) = (cluster(1), TcpListener::bind("127.0.0.1:0").await.unwrap());
    cluster.append("t", 0, ["\0\0\0\0\x01a"]).unwrap();
    let (brokers, url) =
        (cluster.bootstrap(), format!("http://{}", registry.local_addr().unwrap()));
    let open = format!("brokers = '{brokers}'\nproperties.schema.registry.url = '{url}'");
    let home = Home::with(format!(
        "current = 'a'\n[contexts.open]\n{open}\n\
         [contexts.a]\n{open}\nproperties.basic.auth.user.info = 'me:hunter2'"
    ));
    let logs_in = async |words: &str, variables: &[(&str, &str)]| {
        tokio::join!(home.run_with(words, variables), gets_a_login(&registry)).1
    };
    let own = [("KAFKA_SCHEMA_REGISTRY_URL", url.as_str()), ("KAFKA_BASIC_AUTH_USER_INFO", "a:b")];
    for words in ["schemas list", "consume t -e --decode value"] {
        assert!(logs_in(words, &[]).await);
        assert!(!logs_in(&format!("{words} --registry {url}"), &[]).await);
        assert!(!logs_in(&format!("{words} -X schema.registry.url={url}"), &[]).await);
        assert!(!logs_in(words, &own[..1]).await);
        assert!(logs_in(words, &own).await);
        assert!(!logs_in(&format!("{words} --context open"), &own).await);
    }
    fs::write(home.config(), "broken").unwrap();
    assert!(!logs_in(&format!("schemas list --registry {url}"), &[]).await);
}

#[tokio::test]
async fn a_cluster_that_does_not_answer_points_to_the_doctor() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let home = Home::with(format!("contexts.a.brokers = '{}'", silent.local_addr().unwrap()));
    home.run("topics list --context a --timeout 1").await.failure(1, &["milena doctor"]);
}
