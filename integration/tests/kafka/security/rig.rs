//! One broker with a listener of every kind, and the certificates behind them.

use std::fmt::Display;
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use integration::{Cluster, Kafka, Listener, PATIENCE, Properties, in_time, java};
use kafka_launcher::{Certificate, Certificates, LOOPBACK, Realm};
use milena::security::Tls;
use milena::security::rustls::ServerConfig;
use milena::security::rustls::pki_types::pem::PemObject;
use milena::security::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use milena::security::rustls::sign::{CertifiedKey, SingleCertAndKey};
use milena::{Client, ClientBuilder, ErrorKind};
use serde_json::json;
use tokio_rustls::TlsAcceptor;

pub(crate) const USER: &str = "alice";
pub(crate) const PASSWORD: &str = "pa55-w0rd";
/// How long a SASL session lasts.
pub(super) const SESSION: Duration = Duration::from_secs(4);

pub(super) const REALM: &str = "KAFKA.TEST";
pub(super) const EVENT_HUBS_SECRET: &str =
    "Endpoint=sb://orders.test/;SharedAccessKeyName=a;SharedAccessKey=b+c=";
/// Strimzi's handler cannot read an unsigned token, and with this it does not try.
pub(super) const UNSIGNED_TOKENS_FOR_STRIMZI: Properties<'_> =
    &[("oauth.access.token.is.jwt", "false")];
const AWS_HOSTS: &str = "DNS:sts.eu-west-1.amazonaws.com,DNS:sts.us-east-2.amazonaws.com,\
    DNS:*.kafka.eu-west-1.amazonaws.com";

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
        ("services", Certificate { extensions: &format!("{LOOPBACK},{AWS_HOSTS}"), ..leaf }),
        ("foreign", Certificate::leaf("stranger")),
        ("misnamed", Certificate { extensions: "subjectAltName=DNS:elsewhere.test", ..leaf }),
    ] {
        certificates.issue(name, certificate).unwrap();
    }
    certificates
});

pub(super) fn certificates() -> &'static Certificates {
    &CERTIFICATES
}

pub(super) fn realm() -> &'static Realm {
    static THE_ONE: LazyLock<Realm> =
        LazyLock::new(|| Realm::new(path("realm").as_ref(), REALM).unwrap());
    &THE_ONE
}

pub(crate) async fn broker() -> Kafka {
    let spec = || {
        let listeners = [
            ("TLS", "SSL", "broker"),
            ("MUTUAL", "SSL", "broker"),
            ("OPTIONAL", "SSL", "broker"),
            ("IAM", "SASL_SSL", "services"),
            ("OLD", "SSL", "rsa"),
            ("EXPIRED", "SSL", "expired"),
            ("MISNAMED", "SSL", "misnamed"),
            ("SECURE", "SASL_SSL", "broker"),
        ];
        let add = |spec: integration::Spec, (name, protocol, shown)| {
            spec.tls_listener(name, protocol, &CERTIFICATES, shown)
        };
        let plain_users = format!(
            "org.apache.kafka.common.security.plain.PlainLoginModule required \
             user_{USER}='{PASSWORD}' user_$ConnectionString='{EVENT_HUBS_SECRET}';"
        );
        (listeners.into_iter().fold(Cluster::spec(), add))
            .listener(Listener::new("CLEAR", "SASL_PLAINTEXT"))
            .listener(Listener::new("KERBEROS", "SASL_PLAINTEXT").advertised_host("localhost"))
            .sasl_user(USER, PASSWORD)
            .kerberos_on("KERBEROS", realm())
            .class_path(&java::classes())
            .property(
                "listener.name.iam.oauthbearer.sasl.server.callback.handler.class",
                "IamValidator",
            )
            .property("listener.name.secure.plain.sasl.jaas.config", &plain_users)
            .property("listener.name.optional.ssl.client.auth", "requested")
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

/// Whether the Java client connects with these properties, and these of its JVM.
pub(super) async fn java_connects(
    settings: &[(impl Display, impl Display)],
    system: Properties<'_>,
) -> Result<(), String> {
    let lines = settings.iter().map(|(key, value)| format!("{key}={value}\n"));
    java_connects_with_file(&String::from_iter(lines), system).await
}

pub(super) async fn java_connects_with_file(
    file: &str,
    system: Properties<'_>,
) -> Result<(), String> {
    java::try_call("Settings.connect", json!({ "file": file, "system": system })).await.map(drop)
}

pub(super) fn trust() -> Tls {
    Tls::new().ca_file(path("ca.crt"))
}

pub(crate) fn path(file: &str) -> String {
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
    let provider = rustls_graviola::default_provider();
    let key =
        provider.key_provider.load_private_key(PrivateKeyDer::from_pem_file(path(key)).unwrap());
    // rustls would parse the certificate to see if the key is its own, and refuses old ones.
    let unchecked = SingleCertAndKey::from(CertifiedKey::new(chain, key.unwrap()));
    let config = ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(unchecked));
    Arc::new(config).into()
}

/// An unsigned token, as the broker's own validator takes.
pub(super) fn jwt(seconds_left: i64) -> String {
    let expiry = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64 + seconds_left;
    let claims = format!(r#"{{"sub":"{USER}","exp":{expiry},"jti":"{}"}}"#, fastrand::u64(..));
    let [header, claims] = [r#"{"alg":"none"}"#, &claims].map(|p| BASE64_URL_SAFE_NO_PAD.encode(p));
    format!("{header}.{claims}.")
}
