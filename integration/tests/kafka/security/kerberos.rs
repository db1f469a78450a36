//! GSSAPI on a real listener, with MIT's KDC on loopback.
//!
//! Kerberos is set up through the environment, so milena runs as the command, or in a child.

use std::fs;
use std::net::{TcpListener, UdpSocket};
use std::process::Stdio;

use futures_util::future::join_all;
use integration::child::{self, Child};
use integration::{PATIENCE, eventually, in_time, milena_command, output_of, unique};
use kafka_launcher::{Kdc, Realm};
use milena::producer::Record;
use milena_rdkafka::ClientConfig;
use milena_rdkafka::consumer::{BaseConsumer, Consumer};
use tokio::process::Command;

use super::feed::{failure_of, feed_until};
use super::rig::{REALM, broker, java_connects, realm};

const MODULE: &str = "sasl.jaas.config=com.sun.security.auth.module.Krb5LoginModule required";
const TICKET_LIFE: &str = "-maxlife 12s";

/// A principal with a keytab, and a KDC of its own.
struct User {
    name: String,
    keytab: String,
    conf: String,
    cache: String,
    listener: String,
    kdc: Kdc,
}

impl User {
    async fn new(options: &str, libdefaults: &str) -> Self {
        Self::of(realm(), options, libdefaults).await
    }

    async fn of(realm: &Realm, options: &str, libdefaults: &str) -> Self {
        let (id, kdc) = (unique("app"), realm.serve(0).unwrap());
        let [keytab, conf, cache] =
            ["keytab", "conf", "cache"].map(|it| realm.path(&format!("{id}.{it}")));
        let name = format!("{id}/host.test");
        realm.add(&name, options, &format!("{id}.keytab")).unwrap();
        fs::write(&conf, realm.client_conf(&kdc.address()) + libdefaults).unwrap();
        let listener = broker().await.bootstrap_for("KERBEROS").to_owned();
        Self { name, keytab, conf, cache, listener, kdc }
    }

    fn use_kdc_at(&self, address: &str) {
        fs::write(&self.conf, realm().client_conf(address)).unwrap();
    }

    fn keytab_for_java(&self) -> String {
        format!(
            "{MODULE} useKeyTab=true storeKey=true refreshKrb5Config=true keyTab=\"{}\" \
             principal=\"{}@{REALM}\";",
            self.keytab, self.name
        )
    }

    fn keytab_for_librdkafka(&self) -> String {
        format!("sasl.kerberos.keytab={}|sasl.kerberos.principal={}", self.keytab, self.name)
    }

    fn environment(&self) -> [(&str, &str); 2] {
        [("KRB5_CONFIG", &self.conf), ("KRB5CCNAME", &self.cache)]
    }

    async fn kinit(&self, options: &str) {
        let mut kinit = Command::new("kinit");
        kinit.args(options.split_whitespace()).args(["-k", "-t", &self.keytab, &self.name]);
        let output = output_of(kinit.envs(self.environment())).await;
        assert!(output.status.success(), "{output:?}");
    }

    /// Bars set the properties apart. The mechanism is left to its default.
    fn command(&self, args: &[&str], properties: &str) -> Command {
        let all = format!(
            "bootstrap.servers={}|security.protocol=SASL_PLAINTEXT|\
             sasl.kerberos.service.name=kafka|{properties}",
            self.listener
        );
        let mut command = milena_command();
        command
            .args(args)
            .args(all.split_terminator('|').map(|it| format!("-X{it}")))
            .envs(self.environment());
        command
    }

    async fn assert_connects(&self, properties: &str) {
        let output = output_of(&mut self.command(&["topics", "list"], properties)).await;
        assert!(output.status.success(), "{properties}: {output:?}");
    }

    async fn assert_fails(&self, properties: &str, reason: &str) {
        assert!(
            failure_of(&mut self.command(&["topics", "list"], properties)).await.contains(reason),
            "{reason}"
        );
    }

    /// How many ticket-granting tickets it has had in answer to that request.
    fn tickets(&self, request: &str) -> usize {
        realm().issued(request, &self.name, &format!("krbtgt/{REALM}"))
    }
}

#[tokio::test]
async fn records_travel_through_the_expiry_of_tickets_from_a_keytab_or_a_cache() {
    let from_keytab = async {
        let user = User::new(&format!("{TICKET_LIFE} +requires_preauth"), "").await;
        feed_until(
            |args| user.command(args, &user.keytab_for_java()),
            || user.tickets("AS_REQ") > 2,
        )
        .await;
    };
    let from_cache = async {
        let user = User::new(TICKET_LIFE, "").await;
        let command = |args: &[&str]| {
            // The first command renews the ticket only for itself.
            let mut kinit = std::process::Command::new("kinit");
            kinit.args(["-r", "1h", "-k", "-t", &user.keytab, &user.name]).envs(user.environment());
            assert!(kinit.status().unwrap().success());
            // Halfway, so that a stall of the machine does not make it too late.
            let early = "sasl.kerberos.ticket.renew.window.factor=0.5";
            user.command(args, &format!("{early}|{MODULE} useTicketCache=true renewTGT=true;"))
        };
        feed_until(command, || user.tickets("TGS_REQ") > 2).await;
    };
    tokio::join!(from_keytab, from_cache);
}

#[tokio::test]
async fn a_running_client_waits_for_a_kinit_that_is_late() {
    let user = User::new("", "").await;
    let kafka = broker().await;
    let (topic, errors) = (kafka.topic("late", 1).await, tempfile::NamedTempFile::new().unwrap());
    user.kinit("-l 10s").await;
    let mut command = user.command(&["consume", &topic, "-c1", "--timeout=0"], "");
    let consumer = command.stdout(Stdio::piped()).stderr(errors.reopen().unwrap()).spawn().unwrap();
    eventually("the ticket to expire", async || {
        fs::read_to_string(&errors).unwrap().contains("run kinit")
    })
    .await;
    user.kinit("").await;
    let producer = kafka.client().producer().build().unwrap();
    producer.send(Record::to(&topic).value("at last")).await.unwrap();
    assert_eq!(
        in_time("the record", consumer.wait_with_output()).await.unwrap().stdout,
        b"at last\n"
    );
}

#[tokio::test]
async fn javas_line_works_in_java_too() {
    let user = User::new("+requires_preauth", "").await;
    let line = user.keytab_for_java();
    let settings = [
        ("bootstrap.servers", &*user.listener),
        ("security.protocol", "SASL_PLAINTEXT"),
        ("sasl.kerberos.service.name", "kafka"),
        line.split_once('=').unwrap(),
    ];
    java_connects(&settings, &[("java.security.krb5.conf", &user.conf)]).await.unwrap();
    user.assert_connects(&line).await;
}

#[tokio::test]
async fn every_type_of_key_works_from_a_keytab_and_from_a_cache() {
    for kind in ["aes128-sha1", "aes256-sha1", "aes128-sha2", "aes256-sha2"] {
        let mut user = User::new(
            &format!("-e {kind}:normal +requires_preauth"),
            &format!("permitted_enctypes = {kind}"),
        )
        .await;
        user.assert_connects(&user.keytab_for_librdkafka()).await;
        if kind.ends_with("sha2") {
            user.cache = format!("DIR:{}", user.cache);
        }
        user.kinit("").await;
        user.assert_connects("").await;
    }
}

#[tokio::test]
async fn a_broker_is_found_by_its_address_and_from_another_realm() {
    let mut user = User::new("", "").await;
    user.listener = user.listener.replace("localhost", "127.0.0.1");
    user.assert_connects(&user.keytab_for_librdkafka()).await;

    let folder = tempfile::tempdir().unwrap();
    let other = Realm::new(folder.path(), "USERS.TEST").unwrap();
    for realm in [realm(), &other] {
        realm.admin(&format!("addprinc -pw shared krbtgt/{REALM}@USERS.TEST")).unwrap();
    }
    let more = format!(
        "[domain_realm]\nlocalhost = {REALM}\n{}",
        realm().client_conf(&user.kdc.address())
    );
    let guest = User::of(&other, "", &more).await;
    guest.assert_connects(&guest.keytab_for_librdkafka()).await;

    // A keytab need not have the type of key that its realm uses for sessions.
    other.admin("setstr krbtgt/USERS.TEST session_enctypes aes256-sha1").unwrap();
    for options in ["", "+requires_preauth"] {
        let guest = User::of(&other, &format!("-e aes256-sha2:normal {options}"), &more).await;
        guest.assert_connects(&guest.keytab_for_librdkafka()).await;
    }
}

#[tokio::test]
async fn a_kdc_that_is_silent_or_has_only_udp_does_not_stand_in_the_way() {
    let user = User::new("", "").await;
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    user.use_kdc_at(&format!("{}\nkdc = {}", silent.local_addr().unwrap(), user.kdc.address()));
    user.assert_connects(&user.keytab_for_librdkafka()).await;

    let [front, back] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
    back.connect(user.kdc.address()).unwrap();
    user.use_kdc_at(&front.local_addr().unwrap().to_string());
    std::thread::spawn(move || -> std::io::Result<()> {
        let mut datagram = [0; 4096];
        loop {
            let (size, client) = front.recv_from(&mut datagram)?;
            back.send(&datagram[..size])?;
            let size = back.recv(&mut datagram)?;
            front.send_to(&datagram[..size], client)?;
        }
    });
    user.assert_connects(&user.keytab_for_librdkafka()).await;
}

#[tokio::test]
async fn a_wrong_principal_key_or_service_has_its_own_error() {
    let user = User::new("+requires_preauth", "").await;
    let login = user.keytab_for_librdkafka();
    user.assert_fails(
        &format!("{login}|sasl.kerberos.principal=nobody"),
        "no key for the principal nobody",
    )
    .await;
    user.assert_fails(
        &format!("{login}|sasl.kerberos.service.name=kafak"),
        "not know the service kafak/localhost",
    )
    .await;
    user.assert_fails(&format!("{login}|sasl.kerberos.keytab={}", user.conf), "is no keytab").await;
    user.assert_fails("", "run kinit").await;
    user.kinit("").await;
    user.assert_fails(&format!("{MODULE} useTicketCache=true principal=nobody;"), "not of nobody")
        .await;

    // The KDC has a key for this service, and the broker has not.
    realm().admin("addprinc -randkey other/localhost").unwrap();
    user.assert_fails(
        &format!("{login}|sasl.kerberos.service.name=other"),
        "current key of other/localhost",
    )
    .await;
    realm().admin(&format!("cpw -randkey {}", user.name)).unwrap();
    user.assert_fails(&login, "is not the KDC's").await;
    realm().admin(&format!("delprinc {}", user.name)).unwrap();
    user.assert_fails(&login, &format!("does not know the principal {}", user.name)).await;

    let weak = User::new("-e arcfour-hmac:normal", "").await;
    weak.assert_fails(&weak.keytab_for_librdkafka(), "RC4").await;
}

#[tokio::test]
async fn a_skewed_clock_and_an_unreachable_kdc_have_their_own_errors() {
    let cases = [
        ("+requires_preauth", 900, "behind"),
        ("", -900, "ahead of"),
        ("", -200_000, "ahead of"),
        ("", 200_000, "behind"),
    ];
    join_all(cases.map(async |(options, seconds_ahead, side)| {
        let (user, kdc) = (User::new(options, "").await, realm().serve(seconds_ahead).unwrap());
        user.use_kdc_at(&kdc.address());
        user.assert_fails(&user.keytab_for_librdkafka(), &format!("s {side} the KDC's")).await;
    }))
    .await;

    let user = User::new("", "").await;
    user.use_kdc_at("127.0.0.1:1");
    let mut command = user.command(&["topics", "list"], &user.keytab_for_librdkafka());
    let errors = tempfile::NamedTempFile::new().unwrap();
    let _running = command.arg("--timeout=0").stderr(errors.reopen().unwrap()).spawn().unwrap();
    let reason = format!("no KDC of {REALM} answers at 127.0.0.1:1");
    eventually(&reason, async || fs::read_to_string(&errors).unwrap().contains(&reason)).await;
}

#[tokio::test]
async fn the_drop_in_takes_librdkafkas_keys() {
    let Some([listener, keytab, name]) =
        child::args().map(|args| <[_; 3]>::try_from(args).unwrap())
    else {
        let user = User::new("", "").await;
        let mut child =
            Child::spawn_with(&[&user.listener, &user.keytab, &user.name], &user.environment());
        return assert!(child.wait().await.success());
    };
    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", listener)
        .set("builtin.features", "sasl_gssapi")
        .set("security.protocol", "sasl_plaintext")
        .set("sasl.kerberos.keytab", keytab)
        .set("sasl.kerberos.principal", name)
        .set("sasl.kerberos.min.time.before.relogin", "0")
        .create()
        .unwrap();
    assert_eq!(consumer.fetch_metadata(None, PATIENCE).unwrap().brokers().len(), 1);
}
