//! A security setting takes effect or is an error.

use milena::security::{Sasl, Tls};
use milena::{Client, ClientBuilder, Config};
use tracing::Level;

use crate::support::assert_says;
use crate::support::logs::Logs;

const PLAIN: &str =
    "security.protocol=SASL_PLAINTEXT|sasl.mechanism=PLAIN|sasl.username=u|sasl.password=hunter2";
const SSL: &str = "security.protocol=SSL|enable.ssl.certificate.verification=false";

/// From `key=value` pairs set apart by bars.
fn properties(pairs: &str) -> impl Iterator<Item = (&str, &str)> {
    pairs.split('|').filter_map(|pair| pair.split_once('='))
}

fn builder(pairs: &str) -> ClientBuilder {
    Client::builder().brokers("kafka.test").set_all(properties(pairs))
}

#[track_caller]
fn assert_refused(builder: ClientBuilder, reason: &str) {
    let error = builder.build().unwrap_err();
    assert_says(&error, reason);
    assert!(!error.to_string().contains("hunter2"), "{error}");
}

#[tokio::test]
async fn no_wish_for_tls_or_a_login_is_accepted_on_plaintext() {
    let wishes = "ssl.ca.location ssl.ca.pem ssl.truststore.location ssl.crl.location \
        ssl.strict.verification ssl.certificate.location ssl.certificate.pem ssl.key.location \
        ssl.key.pem ssl.keystore.location ssl.cipher.suites sasl.mechanism sasl.username \
        sasl.password sasl.jaas.config sasl.login.callback.handler.class sasl.oauthbearer.method \
        sasl.oauthbearer.token.endpoint.url sasl.oauthbearer.client.id \
        sasl.oauthbearer.client.secret sasl.oauthbearer.assertion.file sasl.kerberos.keytab \
        sasl.kerberos.principal ssl.provider ssl.engine.location ssl.trustmanager.algorithm ssl_ca";
    for name in wishes.split(' ') {
        Config::new().set(name, "").unwrap();
        for value in ["x", "true", "oidc"] {
            assert!(builder("").set(name, value).build().is_err(), "{name}={value} was ignored");
        }
    }
}

#[tokio::test]
async fn a_security_line_that_asks_for_nothing_is_harmless_with_any_protocol() {
    let idle = "ssl.keymanager.algorithm=SunX509|ssl.trustmanager.algorithm=PKIX|ssl.protocol=TLSv1.2|\
        ssl.endpoint.identification.algorithm=|ssl.truststore.type=PKCS12|ssl.key.password=x|\
        ssl.client.auth=required|ssl.providers=default,legacy|sasl.kerberos.service.name=kafka|\
        sasl.login.refresh.window.factor=0.9|sasl.oauthbearer.method=default";
    for base in ["sasl.mechanism=GSSAPI", SSL, PLAIN] {
        builder(&format!("{base}|{idle}")).build().unwrap();
    }
}

#[tokio::test]
async fn another_programs_switch_for_tls_or_sasl_is_never_passed_over() {
    for (name, value, protected) in [
        ("KAFKA_SSL", "true", SSL),
        ("KAFKA_SSL_ENABLED", "1", SSL),
        ("KAFKA_USE_TLS", "Yes", SSL),
        ("KAFKA_CONSUMER_SECURITY_PROTOCOL", "SSL", SSL),
        ("KAFKA_CFG_SECURITY_PROTOCOL", "SSL", SSL),
        ("KAFKA_SECURTY_PROTOCOL", "SSL", SSL),
        ("KAFKA_TLS_MODE", "verify-full", SSL),
        ("KAFKA_SASL", "scram-sha-512", PLAIN),
        ("KAFKA_SASL_ENABLE", "true", "security.protocol=PLAINTEXT"),
    ] {
        let file = tempfile::NamedTempFile::new().unwrap();
        let key = format!("spring.{}", name.to_lowercase().replace('_', "."))
            .replace("cfg", "binder")
            .replace("securty", "security");
        std::fs::write(&file, format!("{key}={value}")).unwrap();
        assert_refused(builder("").load_file(&file), &format!("{key} (line 1) asks for"));

        let mut config = Config::new();
        config.load_variables([(name, value), ("KAFKA_BROKERS", "kafka.test")]).unwrap();
        assert_refused(config.clone().into(), &format!("{name} asks for"));
        ClientBuilder::from(config).set_all(properties(protected)).build().unwrap();
    }
}

/// What a client with these properties warns of, as it is built with that variable.
fn warnings(variable: &str, pairs: &str) -> String {
    let (logs, mut config) = (Logs::capture(Level::WARN), Config::new());
    config.load_variables(variable.split_once('=')).unwrap();
    ClientBuilder::from(config).brokers("kafka.test").set_all(properties(pairs)).build().unwrap();
    logs.text()
}

#[tokio::test]
async fn a_variable_about_protection_gets_a_warning_only_where_there_is_none() {
    let hints = "KAFKA_TRUSTSTORE_LOCATION=a KAFKA_KEYSTORE=a KAFKA_CAFILE=a KAFKA_JAAS_CONFIG=a \
        KAFKA_KEYTAB=a KAFKA_USERNAME=a KAFKA_PASSWORD=hunter2 KAFKA_API_SECRET=hunter2 \
        KAFKA_SCRAM_USER=a KAFKA_MECHANISM=PLAIN KAFKA_AUTH_TYPE=mtls KAFKA_DISABLE_TLS=false \
        KAFKA_INSECURE=false KAFKA_PLAINTEXT=0 KAFKA_URL=kafka+ssl://a kafka_security_protocol=SSL";
    for variable in hints.split(' ') {
        let (text, (name, _)) = (warnings(variable, ""), variable.split_once('=').unwrap());
        assert!(text.contains(name) && !text.contains("hunter2"), "{variable}: {text}");
        assert_eq!(warnings(variable, PLAIN), "");
    }
    for variable in ["KAFKA_DISABLE_TLS=true", "KAFKA_AUTH_TYPE=none", "DB_PASSWORD=a"] {
        assert_eq!(warnings(variable, ""), "");
    }
}

#[tokio::test]
async fn a_jaas_file_gets_a_warning_where_java_would_read_it() {
    let variable = "KAFKA_OPTS=-Xmx1g -Djava.security.auth.login.config=jaas.conf";
    let line = format!("{PLAIN}|sasl.jaas.config=PlainLoginModule required;");
    for (pairs, is_warned) in [("", true), (PLAIN, true), (&line, false)] {
        assert_eq!(warnings(variable, pairs).contains("JAAS file"), is_warned, "{pairs}");
    }
    assert_eq!(warnings("KAFKA_OPTS=-Xmx1g", PLAIN), "");
}

#[tokio::test]
async fn what_would_not_be_used_or_cannot_be_honoured_is_named() {
    let jaas = "security.protocol=SASL_SSL|sasl.mechanism=PLAIN|sasl.jaas.config=";
    let bearer = "security.protocol=SASL_PLAINTEXT|sasl.mechanism=OAUTHBEARER";
    for (base, more, reason) in [
        ("", "sasl.password=hunter2", "set that to SASL_SSL or SASL_PLAINTEXT"),
        (PLAIN, "|ssl.ca.location=ca.pem", "set that to SASL_SSL"),
        (PLAIN, "|sasl.oauthbearer.client.secret=hunter2", "PLAIN as it is set up would not use"),
        (
            PLAIN,
            "|security.protocol=|ssl.ca.location=ca.pem",
            "security.protocol is SASL_PLAINTEXT",
        ),
        (PLAIN, "|sasl.mechanism=PLAIN sasl.password=hunter2", "\"PLAIN\" and more"),
        (PLAIN, "|sasl.password=", "set sasl.password"),
        (PLAIN, "|sasl.mechanism=", "sasl.mechanism is not set"),
        (jaas, "PlainLoginModule required;|sasl.mechanism=GSSAPI", "takes Krb5LoginModule"),
        (PLAIN, "|sasl.mechanism=SCRAM-SHA-1", "SCRAM-SHA-256"),
        (PLAIN, "|sasl.kerberos.keytab=k", "PLAIN as it is set up would not use"),
        (PLAIN, "|sasl.jaas.config=PlainLoginModule required username=v;", "differs"),
        (jaas, "PlainLoginModule required username=u pasword=hunter2;", "has \"pasword\""),
        (jaas, "Krb5LoginModule required;", "names Krb5LoginModule"),
        (jaas, "PlainLoginModule required username=u password=hunter2 x=y;", "option \"x\""),
        (jaas, "PlainLoginModule required username=u password='hunter2;", "malformed"),
        (bearer, "", "no source of tokens"),
        (bearer, "|sasl.login.callback.handler.class=a.Mine", "Java class"),
        (SSL, "|sasl.username=u", "set that to SASL_SSL"),
        (bearer, "|sasl.oauthbearer.jwt.retriever.class=a.Mine", "Java class"),
        (SSL, "|ssl.strict.verification=true", "verification is off"),
        (SSL, "|ssl.keystore.type=PKCS11", "in hardware"),
        (SSL, "|ssl.key.pem=hunter2", "not its certificate"),
        (SSL, "|ssl.certificate.pem=a|ssl.keystore.location=b", "more than one"),
        (SSL, "|ssl.key.location=-----BEGIN hunter2|ssl.certificate.pem=a", "given as a file"),
        (SSL, "|ssl.crl.location=crl.pem", "verification is off"),
        (SSL, "|ssl.enabled.protocols=TLSv1,TLSv1.1", "neither TLSv1.2 nor TLSv1.3"),
        (SSL, "|ssl.cipher.suites=TLS_RSA_WITH_AES_128_CBC_SHA", "allows none"),
        (SSL, "|ssl.engine.location=hsm.so", "OpenSSL"),
        ("", "security.protocol=SSL|ssl.ca.location=absent.pem", "absent.pem: cannot read it"),
        ("", "security.protocol=SSL|ssl.ca.pem=nothing", "holds no certificate"),
    ] {
        assert_refused(builder(&format!("{base}{more}")), reason);
    }
}

#[tokio::test]
async fn a_prefix_in_the_broker_list_must_agree_with_the_protocol() {
    for (properties, prefix, agrees) in [
        ("", "PLAINTEXT", true),
        ("", "INTERNAL", true),
        ("", "sasl_ssl", false),
        ("", "kafka+ssl", false),
        (SSL, "kafka+ssl", true),
        (SSL, "PLAINTEXT", false),
        (SSL, "SASL_SSL", false),
        (PLAIN, "SASL_PLAINTEXT", true),
        (PLAIN, "SASL_SSL", false),
    ] {
        let built = builder(properties).brokers(format!("a,{prefix}://b")).build();
        assert_eq!(built.is_ok(), agrees, "{prefix} with {properties}: {built:?}");
    }
}

#[tokio::test]
async fn choices_in_code_and_properties_cannot_contradict_each_other() {
    let lax = || Tls::new().danger_skip_verification();
    assert_refused(builder("security.protocol=PLAINTEXT").tls(lax()), "settings for SSL");
    assert_refused(builder(SSL).sasl(Sasl::plain("u", "p")), "security.protocol is SSL");
    assert_refused(builder(PLAIN).sasl(Sasl::scram_sha_256("u", "p")), "sasl.mechanism is PLAIN");
    assert_refused(builder(PLAIN).sasl(Sasl::plain("u", "p")), "sasl.password is set");
    assert_refused(builder("enable.ssl.certificate.verification=true").tls(lax()), "Tls skips");
    assert_refused(builder("").sasl(Sasl::plain("", "hunter2")), "user name is empty");
    builder("security.protocol=SASL_SSL").sasl(Sasl::plain("u", "p")).build().unwrap();
    assert!(milena::security::rustls::crypto::CryptoProvider::get_default().is_none());
}

#[tokio::test]
async fn a_producer_or_consumer_cannot_be_given_security_settings_of_its_own() {
    let client = builder("").build().unwrap();
    for (key, value) in [
        ("security.protocol", "SSL"),
        ("sasl.password", "p"),
        ("enable.ssl.certificate.verification", "true"),
        ("https.ca.location", "ca.pem"),
    ] {
        assert!(client.producer().set(key, value).build().is_err(), "{key}");
        assert!(client.consumer().set(key, value).build().is_err(), "{key}");
    }
}

#[test]
fn debug_shows_no_secret() {
    let builder = builder("sasl.password=hunter2|sasl.jaas.config=hunter2|ssl.key.pem=hunter2");
    let tls = Tls::new().identity_pem("hunter2", "hunter2").ca_pkcs12("ca.p12", "hunter2");
    let mistaken = Tls::new().identity_files("cert.pem", "-----BEGIN hunter2");
    let shown = format!("{builder:?} {tls:?} {mistaken:?} {:?}", Sasl::plain("u", "hunter2"));
    assert!(shown.contains("sasl.password") && !shown.contains("hunter2"), "{shown}");
}
