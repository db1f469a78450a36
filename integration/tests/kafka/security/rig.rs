//! One broker with a listener of every kind, and the certificates behind them.

use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use integration::{Cluster, Kafka, Listener, PATIENCE, in_time};
use kafka_launcher::{Certificate, Certificates};
use milena::security::Tls;
use milena::security::rustls::ServerConfig;
use milena::security::rustls::pki_types::pem::PemObject;
use milena::security::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use milena::{Client, ClientBuilder, ErrorKind};
use tokio_rustls::TlsAcceptor;

pub(crate) const USER: &str = "alice";
pub(crate) const PASSWORD: &str = "pa55-w0rd";
/// How long a SASL session lasts.
pub(super) const SESSION: Duration = Duration::from_secs(4);

/// Both the broker and the client are under an intermediate, so each must send its whole chain.
static CERTIFICATES: LazyLock<Certificates> = LazyLock::new(|| {
    let dir = Path::new(env!("CARGO_TARGET_TMPDIR")).join(integration::unique("certificates"));
    let certificates = Certificates::new(&dir).unwrap();
    let leaf = Certificate::leaf("intermediate");
    for (name, certificate) in [
        ("intermediate", Certificate::authority(Some("ca"))),
        ("stranger", Certificate::authority(None)),
        ("expired", Certificate { days: 0, ..leaf }),
        ("broker", leaf),
        ("client", leaf),
        ("rsa", Certificate { rsa_bits: Some(2048), ..leaf }),
        ("misnamed", Certificate { extensions: "subjectAltName=DNS:elsewhere.test", ..leaf }),
    ] {
        certificates.issue(name, certificate).unwrap();
    }
    certificates
});

pub(crate) async fn broker() -> Kafka {
    let spec = || {
        let listeners = [
            ("TLS", "SSL", "broker"),
            ("MUTUAL", "SSL", "broker"),
            ("OLD", "SSL", "rsa"),
            ("EXPIRED", "SSL", "expired"),
            ("MISNAMED", "SSL", "misnamed"),
            ("SECURE", "SASL_SSL", "broker"),
        ];
        let add = |spec: integration::Spec, (name, protocol, shown)| {
            spec.tls_listener(name, protocol, &CERTIFICATES, shown)
        };
        (listeners.into_iter().fold(Cluster::spec(), add))
            .listener(Listener::new("CLEAR", "SASL_PLAINTEXT"))
            .sasl_user(USER, PASSWORD)
            .property("listener.name.mutual.ssl.client.auth", "required")
            .property("listener.name.old.ssl.client.auth", "required")
            .property("listener.name.old.ssl.enabled.protocols", "TLSv1.2")
            .property("connections.max.reauth.ms", &SESSION.as_millis().to_string())
    };
    Kafka::named("security", spec).await
}

pub(super) async fn to(listener: &str) -> ClientBuilder {
    patient(Client::builder().brokers(broker().await.bootstrap_for(listener)))
}

/// It outwaits the test, so an error that it reports did not come from a timeout.
pub(super) fn patient(builder: ClientBuilder) -> ClientBuilder {
    builder.connect_timeout(2 * PATIENCE).request_timeout(2 * PATIENCE)
}

pub(super) async fn assert_refused(builder: ClientBuilder, kind: ErrorKind, reason: &str) {
    let error = in_time(reason, builder.connect()).await.unwrap_err();
    let text = error.to_string();
    println!("{text}");
    assert_eq!((error.kind(), error.is_retriable()), (kind, false), "{text}");
    assert!(text.contains(reason) && !text.contains("hunter2"), "{text}");
}

pub(super) fn trust() -> Tls {
    Tls::new().ca_file(path("ca.crt"))
}

pub(super) fn path(file: &str) -> String {
    CERTIFICATES.path(file)
}

pub(super) fn text(file: &str) -> String {
    std::fs::read_to_string(path(file)).unwrap()
}

pub(super) fn run(line: &str) {
    CERTIFICATES.run(line).unwrap();
}

pub(super) fn issue(name: &str, certificate: Certificate<'_>) {
    CERTIFICATES.issue(name, certificate).unwrap();
}

/// The server's side of TLS, showing the certificates in `chain`.
pub(super) fn acceptor(chain: &str, key: &str) -> TlsAcceptor {
    let chain = CertificateDer::pem_file_iter(path(chain)).unwrap().map(Result::unwrap).collect();
    let config = ServerConfig::builder_with_provider(rustls_graviola::default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(chain, PrivateKeyDer::from_pem_file(path(key)).unwrap());
    Arc::new(config.unwrap()).into()
}

/// An unsigned token, as the broker's own validator takes.
pub(super) fn jwt(seconds_left: i64) -> String {
    let expiry = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64 + seconds_left;
    let claims = format!(r#"{{"sub":"{USER}","exp":{expiry},"jti":"{}"}}"#, fastrand::u64(..));
    let [header, claims] = [r#"{"alg":"none"}"#, &claims].map(|p| BASE64_URL_SAFE_NO_PAD.encode(p));
    format!("{header}.{claims}.")
}
