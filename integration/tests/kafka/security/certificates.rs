//! The check of a broker's certificate, for names that a real listener here cannot have.

use std::fs;

use integration::output_of;
use kafka_launcher::Certificate;
use milena::security::Tls;
use milena::security::rustls::pki_types::CertificateDer;
use milena::security::rustls::pki_types::pem::PemObject;
use milena::security::rustls::{ClientConfig, RootCertStore};
use milena::{Client, ClientBuilder, ErrorKind};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use super::rig::{
    acceptor, assert_refused, broker, certificates, issue, path, patient, run, text, to, trust,
};

/// Whatever host is dialled, it reaches the plaintext listener through TLS that shows `name`.
pub(super) async fn showing(name: &str, host: &str) -> ClientBuilder {
    let has_chain = fs::metadata(path(&format!("{name}.chain"))).unwrap().len() > 0;
    let chain = format!("{name}.{}", if has_chain { "chain" } else { "crt" });
    let acceptor = acceptor(&chain, &format!("{name}.key"));
    let listener = broker().await.bootstrap().to_owned();
    patient(Client::builder().brokers(host)).connector(move |_, _| {
        let (near, far) = tokio::io::duplex(1 << 16);
        let (accepting, listener) = (acceptor.accept(far), listener.clone());
        tokio::spawn(async move {
            let (mut client, mut broker) = (accepting.await?, TcpStream::connect(listener).await?);
            tokio::io::copy_bidirectional(&mut client, &mut broker).await
        });
        std::future::ready(Ok(near))
    })
}

#[tokio::test]
async fn addresses_and_names_with_a_trailing_dot_are_matched() {
    let extensions = "subjectAltName=DNS:*.kafka.test,IP:::1,IP:127.0.0.7,DNS:127.0.0.8";
    issue("many", Certificate { extensions, ..Certificate::leaf("intermediate") });
    for host in ["b1.kafka.test", "B1.kafka.test.", "[::1]:1", "127.0.0.7"] {
        let connected = showing("many", host).await.tls(trust()).connect().await;
        connected.unwrap_or_else(|error| panic!("{host}: {error}"));
    }
    for host in ["kafka.test", "[::2]:1", "127.0.0.8"] {
        assert_refused(showing("many", host).await.tls(trust()), ErrorKind::Tls, "host name").await;
    }
}

#[tokio::test]
async fn each_broker_is_checked_against_the_host_that_it_announces() {
    let builder = showing("misnamed", "elsewhere.test").await;
    let error = builder.tls(trust()).connect().await.unwrap().ping().await.unwrap_err();
    assert!(error.to_string().contains("not valid for name \"127.0.0.1\""), "{error}");
}

#[tokio::test]
async fn a_certificate_that_is_itself_trusted_needs_no_ca_but_is_still_checked() {
    let extensions = "basicConstraints=CA:TRUE\nsubjectAltName=DNS:localhost";
    let self_signed = Certificate { extensions, ..Certificate::authority(None) };
    issue("own", self_signed);
    let pin = |name: &str| Tls::new().ca_file(path(&format!("{name}.crt")));
    for name in ["own", "broker"] {
        showing(name, "localhost").await.tls(pin(name)).connect().await.unwrap();
        let elsewhere = showing(name, "other.test").await.tls(pin(name));
        assert_refused(elsewhere, ErrorKind::Tls, "host name").await;
    }
    let unpinned = showing("own", "localhost").await.tls(trust());
    assert_refused(unpinned, ErrorKind::Tls, "self-signed").await;
    assert_refused(to("TLS").await.tls(pin("client")), ErrorKind::Tls, "unknown CA").await;
    assert_refused(to("EXPIRED").await.tls(pin("expired")), ErrorKind::Tls, "expired").await;
}

#[tokio::test]
async fn a_common_name_counts_only_without_alternative_names_and_never_for_an_address() {
    for (name, host, extensions, reason) in [
        ("beside-an-address", "localhost", "subjectAltName=IP:127.0.0.9", "the address 127.0.0.9"),
        ("of-an-address", "127.0.0.1", "", "an IP address needs an alternative name"),
    ] {
        let subject = format!("/CN={host}");
        issue(name, Certificate { subject: Some(&subject), extensions, ..Certificate::leaf("ca") });
        assert_refused(showing(name, host).await.tls(trust()), ErrorKind::Tls, reason).await;
    }
}

#[tokio::test]
async fn a_copy_of_an_old_certificate_is_of_no_use_without_its_key() {
    issue(
        "copied",
        Certificate { subject: Some("/CN=localhost"), extensions: "", ..Certificate::leaf("ca") },
    );
    fs::copy(path("client.key"), path("copied.key")).unwrap();
    for version in ["TLSv1.2", "TLSv1.3"] {
        let builder = showing("copied", "localhost").await.set("ssl.enabled.protocols", version);
        assert_refused(builder.tls(trust()), ErrorKind::Tls, "not signed").await;
    }
}

#[tokio::test]
async fn a_revoked_certificate_is_refused() {
    let settings = "[ca]\ndefault_ca=main\n[main]\ndatabase=revoked.txt\ncrlnumber=crl.number\n\
                    certificate=intermediate.crt\nprivate_key=intermediate.key\ndefault_md=sha256\n\
                    default_crl_days=2\ncrl_extensions=list\n[list]\nauthorityKeyIdentifier=keyid\n";
    for (file, text) in [("crl.cnf", settings), ("revoked.txt", ""), ("crl.number", "01\n")] {
        fs::write(path(file), text).unwrap();
    }
    run("openssl ca -config crl.cnf -gencrl -out empty.crl");
    certificates().run_days_ahead(-3, "openssl ca -config crl.cnf -gencrl -out old.crl").unwrap();
    fs::write(path("appended.crl"), text("old.crl") + &text("empty.crl")).unwrap();
    let bare = Certificate {
        extensions: "",
        subject: Some("/CN=localhost"),
        ..Certificate::leaf("intermediate")
    };
    issue("revoked-bare", bare);
    run("openssl ca -config crl.cnf -revoke broker.crt");
    run("openssl ca -config crl.cnf -revoke revoked-bare.crt");
    run("openssl ca -config crl.cnf -gencrl -out broker.crl");

    let with_lists = async |file| to("TLS").await.tls(trust().crl_file(path(file)));
    with_lists("empty.crl").await.connect().await.unwrap();
    with_lists("appended.crl").await.connect().await.unwrap();
    assert_refused(with_lists("old.crl").await, ErrorKind::Tls, "no current").await;
    let builder = to("TLS").await.tls(trust()).set("ssl.crl.location", path("broker.crl"));
    assert_refused(builder, ErrorKind::Tls, "revoked").await;

    let old_form =
        async |name, list| showing(name, "localhost").await.tls(trust().crl_file(path(list)));
    old_form("revoked-bare", "empty.crl").await.connect().await.unwrap();
    assert_refused(old_form("revoked-bare", "broker.crl").await, ErrorKind::Tls, "revoked").await;
    certificates().run_days_ahead(1, "openssl ca -config crl.cnf -gencrl -out future.crl").unwrap();
    assert_refused(old_form("client", "future.crl").await, ErrorKind::Tls, "no current").await;
    issue("unlisted-bare", Certificate { issuer: Some("ca"), ..bare });
    assert_refused(old_form("unlisted-bare", "empty.crl").await, ErrorKind::Tls, "no current")
        .await;
}

#[tokio::test]
async fn a_close_without_warning_is_retriable() {
    let acceptor = acceptor("broker.chain", "broker.key");
    for finishes_handshake in [false, true] {
        let acceptor = acceptor.clone();
        let builder = Client::builder().brokers("localhost").tls(trust()).connector(move |_, _| {
            let (near, far) = tokio::io::duplex(1 << 16);
            let accepting = acceptor.accept(far);
            if finishes_handshake {
                tokio::spawn(async { accepting.await?.read_u32().await });
            }
            std::future::ready(Ok(near))
        });
        let error = builder.build().unwrap().ping().await.unwrap_err();
        assert_eq!((error.kind(), error.is_retriable()), (ErrorKind::Connection, true), "{error}");
    }
}

#[tokio::test]
async fn the_callers_own_rustls_settings_are_used() {
    let provider = rustls_graviola::default_provider();
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(path("ca.crt")).unwrap()).unwrap();
    let config = ClientConfig::builder_with_provider(provider.clone().into())
        .with_safe_default_protocol_versions()
        .unwrap();
    let whole = Tls::from_rustls(config.with_root_certificates(roots).with_no_client_auth());
    to("TLS").await.tls(whole.clone()).connect().await.unwrap();
    let mixed = to("TLS").await.tls(whole).set("ssl.ca.location", path("ca.crt"));
    assert_refused(mixed, ErrorKind::Config, "cannot be mixed").await;

    let mut only_tls_1_3 = provider;
    only_tls_1_3.cipher_suites.retain(|suite| suite.tls13().is_some());
    let builder = to("OLD").await.tls(trust().provider(only_tls_1_3));
    assert_refused(builder, ErrorKind::Tls, "refused the TLS handshake").await;
}

#[tokio::test]
async fn the_systems_store_is_trusted_when_no_ca_is_named() {
    let kafka = broker().await;
    let topic = kafka.topic("system", 1).await;
    for (store, is_trusted) in [("ca.crt", true), ("stranger.crt", false)] {
        let mut command = integration::milena_command();
        command.args(["consume", &topic, "-e", "-b", kafka.bootstrap_for("TLS")]);
        command.args(["-X", "security.protocol=SSL"]).env("SSL_CERT_FILE", path(store));
        let output = output_of(command.env_remove("SSL_CERT_DIR")).await;
        assert_eq!(output.status.success(), is_trusted, "{output:?}");
    }
}
