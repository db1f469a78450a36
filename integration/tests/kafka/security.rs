//! TLS and SASL on real listeners, with certificates and stores from OpenSSL and keytool.

mod aws;
mod certificates;
mod chains;
mod dropin;
mod feed;
mod files;
mod iam;
mod kerberos;
mod keys;
mod oauth_flows;
mod oidc;
mod old_certificates;
pub(crate) mod rig;
mod schema_registry;
mod stand_in;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use integration::{in_time, unique};
use milena::producer::Record;
use milena::security::{BoxError, Sasl, Token};
use milena::{Client, ClientBuilder, Compression, ErrorKind};
use rig::{PASSWORD, SESSION, USER, assert_refused, broker, jwt, path, text, to, trust};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep};

/// Produces numbered records, and reads them in a group, until `is_enough` for the number sent.
/// Each must arrive once and in order.
async fn pump(builder: ClientBuilder, is_enough: impl Fn(u64) -> bool) {
    let topic = broker().await.topic("secure", 1).await;
    let client = builder.connect().await.unwrap();
    let producer = client.producer().compression(Compression::Zstd).linger(Duration::ZERO);
    let producer = producer.batch_records(20).build().unwrap();
    let consumer = client.consumer().group(unique("secure")).topics([&topic]).build().unwrap();

    let work = async {
        let (mut sent, mut read) = (0, 0);
        while !is_enough(sent) {
            let mut deliveries = Vec::new();
            for _ in 0..200 {
                let value = format!("{sent:0>500}");
                deliveries.push(producer.enqueue(Record::to(&topic).value(&value)).await.unwrap());
                sent += 1;
            }
            while read < sent {
                let batch = consumer.recv().await.unwrap();
                for record in &batch {
                    assert_eq!(record.value().unwrap(), format!("{read:0>500}").as_bytes());
                    read += 1;
                }
                batch.done();
            }
            for delivery in deliveries {
                delivery.await.unwrap();
            }
            sleep(Duration::from_millis(20)).await;
        }
        consumer.close().await.unwrap();
        producer.close().await.unwrap();
    };
    in_time("the records", work).await;
}

async fn round_trip(builder: ClientBuilder) {
    pump(builder, |sent| sent >= 1000).await;
}

/// Goes on until one connection has been answered many times, long after its first session ended.
async fn round_trip_through_renewals(builder: ClientBuilder) {
    let late_answers = Arc::new(AtomicUsize::new(0));
    let most = late_answers.clone();
    let watched = builder.connector(move |host: String, port| {
        let most = most.clone();
        async move {
            let socket = TcpStream::connect((host, port)).await?;
            socket.set_nodelay(true)?;
            let (near, far) = tokio::io::duplex(1 << 16);
            tokio::spawn(relay(socket, far, most));
            Ok(near)
        }
    });
    pump(watched, |_| late_answers.load(Ordering::Relaxed) >= 50).await;
}

async fn relay(mut broker: TcpStream, client: tokio::io::DuplexStream, most: Arc<AtomicUsize>) {
    let (mut from_broker, mut to_broker) = broker.split();
    let (mut from_client, mut to_client) = tokio::io::split(client);
    let answers = async {
        let (opened, mut buffer, mut late) = (Instant::now(), vec![0; 1 << 16], 0);
        while let Ok(size @ 1..) = from_broker.read(&mut buffer).await
            && to_client.write_all(&buffer[..size]).await.is_ok()
        {
            late += usize::from(opened.elapsed() > 2 * SESSION);
            most.fetch_max(late, Ordering::Relaxed);
        }
    };
    tokio::select! {
        () = answers => {}
        _ = tokio::io::copy(&mut from_client, &mut to_broker) => {}
    }
}

#[tokio::test]
async fn records_travel_over_tls() {
    round_trip(to("TLS").await.tls(trust())).await;
}

#[tokio::test]
async fn records_travel_over_mutual_tls_1_3_and_1_2() {
    for listener in ["MUTUAL", "OLD"] {
        let tls = trust().identity_files(path("client.chain"), path("client.key"));
        round_trip(to(listener).await.tls(tls)).await;
    }
}

#[tokio::test]
async fn plain_goes_on_through_renewals() {
    round_trip_through_renewals(to("CLEAR").await.sasl(Sasl::plain(USER, PASSWORD))).await;
}

#[tokio::test]
async fn scram_sha_256_goes_on_through_renewals() {
    let sasl = Sasl::scram_sha_256(USER, PASSWORD);
    round_trip_through_renewals(to("SECURE").await.tls(trust()).sasl(sasl)).await;
}

#[tokio::test]
async fn scram_sha_512_goes_on_through_renewals() {
    let sasl = Sasl::scram_sha_512(USER, PASSWORD);
    round_trip_through_renewals(to("SECURE").await.tls(trust()).sasl(sasl)).await;
}

#[tokio::test]
async fn oauth_bearer_goes_on_through_renewals_with_tokens_that_expire() {
    let sasl = Sasl::oauth_bearer(|| async { Ok::<_, BoxError>(Token::new(jwt(5))) });
    round_trip_through_renewals(to("SECURE").await.tls(trust()).sasl(sasl)).await;
}

#[tokio::test]
async fn files_in_javas_style_and_librdkafkas_connect_however_they_were_saved() {
    let address = broker().await.bootstrap_for("SECURE").to_owned();
    let java = format!(
        "bootstrap.servers=SASL_SSL://{address}\nsecurity.protocol=SASL_SSL\n\
         sasl.mechanism=SCRAM-SHA-512\n\
         sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \\\n  \
         username=\"{USER}\" \\\n  password=\"{PASSWORD}\";\n\
         ssl.truststore.type=PEM\nssl.truststore.certificates={}\n",
        text("ca.crt").trim().replace('\n', " \\\n")
    );
    let librdkafka = format!(
        "# From the console\nmetadata.broker.list={address}\nsecurity.protocol=sasl_ssl\n\
         sasl.mechanisms=PLAIN\nsasl.username={USER}\nsasl.password={PASSWORD}\n\
         ssl.ca.location={}\n",
        path("ca.crt")
    );
    for file in [java, librdkafka] {
        let from_windows = format!("\u{feff}{}", file.replace('\n', "\r\n"));
        let respaced = file.replace("protocol=SASL_SSL", "protocol = Sasl_Ssl ");
        let respaced = respaced.replace("password=p", "password = p");
        for variant in [file, from_windows, respaced] {
            let saved = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&saved, &variant).unwrap();
            let connected = rig::patient(Client::builder().load_file(&saved)).connect().await;
            connected.unwrap_or_else(|error| panic!("{error}\n{variant}"));
        }
    }
}

#[tokio::test]
async fn wrong_credentials_are_reported_as_such() {
    let expired = Sasl::oauth_bearer(|| async { Ok::<_, BoxError>(Token::new(jwt(-3600))) });
    for sasl in [
        Sasl::plain(USER, "hunter2"),
        Sasl::scram_sha_256(USER, "hunter2"),
        Sasl::scram_sha_512("no,such=user", "hunter2"),
        expired,
    ] {
        let builder = to("SECURE").await.tls(trust()).sasl(sasl);
        assert_refused(builder, ErrorKind::Authentication, "SASL_AUTHENTICATION_FAILED").await;
    }
}

#[tokio::test]
async fn an_unknown_ca_is_reported_as_such() {
    let builder = to("TLS").await.set("security.protocol", "SSL");
    assert_refused(builder, ErrorKind::Tls, "unknown CA").await;
}

#[tokio::test]
async fn an_expired_certificate_is_reported_as_such() {
    assert_refused(to("EXPIRED").await.tls(trust()), ErrorKind::Tls, "has expired").await;
    let lax = trust().danger_skip_host_name_check();
    assert_refused(to("EXPIRED").await.tls(lax), ErrorKind::Tls, "has expired").await;
    to("EXPIRED").await.tls(trust().danger_skip_verification()).connect().await.unwrap();
}

#[tokio::test]
async fn a_wrong_host_name_is_reported_as_such() {
    assert_refused(to("MISNAMED").await.tls(trust()), ErrorKind::Tls, "fit the host name").await;
    let lax = async || to("MISNAMED").await.set("ssl.endpoint.identification.algorithm", "");
    lax().await.tls(trust()).connect().await.unwrap();
    assert_refused(lax().await.set("security.protocol", "SSL"), ErrorKind::Tls, "unknown CA").await;
}

#[tokio::test]
async fn tls_to_a_plain_port_is_reported_as_such() {
    let plain = rig::patient(broker().await.client_builder());
    for builder in [plain, to("CLEAR").await] {
        assert_refused(builder.tls(trust()), ErrorKind::Tls, "does not use TLS").await;
    }
}

#[tokio::test]
async fn plain_to_a_tls_port_is_reported_as_such() {
    assert_refused(to("TLS").await, ErrorKind::Tls, "answered in TLS").await;
}

#[tokio::test]
async fn missing_sasl_is_reported_as_such() {
    for builder in [to("CLEAR").await, to("SECURE").await.tls(trust())] {
        assert_refused(builder, ErrorKind::Authentication, "requires SASL (it offers").await;
    }
}

#[tokio::test]
async fn sasl_to_a_listener_without_it_is_reported_as_such() {
    let builder = to("TLS").await.tls(trust()).sasl(Sasl::plain(USER, PASSWORD));
    assert_refused(builder, ErrorKind::Authentication, "use a SASL listener's port").await;
}

#[tokio::test]
async fn a_missing_or_expired_client_certificate_is_reported_as_such() {
    for listener in ["MUTUAL", "OLD"] {
        let expired = trust().identity_files(path("expired.chain"), path("expired.key"));
        for tls in [trust(), expired] {
            assert_refused(to(listener).await.tls(tls), ErrorKind::Tls, "client certificate").await;
        }
    }
}

#[tokio::test]
async fn the_allowed_versions_and_cipher_suites_are_kept_to() {
    let old = async |key, value| {
        let tls = trust().identity_files(path("client.chain"), path("client.key"));
        to("OLD").await.tls(tls).set(key, value)
    };
    for (key, fits, does_not) in [
        ("ssl.enabled.protocols", "TLSv1.2,TLSv1.1", "TLSv1.3"),
        (
            "ssl.cipher.suites",
            "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",
            "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256",
        ),
        ("ssl.cipher.suites", "ECDHE-RSA-AES256-GCM-SHA384:AES256-SHA", "HIGH:!aRSA"),
    ] {
        old(key, fits).await.connect().await.unwrap();
        assert_refused(old(key, does_not).await, ErrorKind::Tls, "refused the TLS handshake").await;
    }
}
