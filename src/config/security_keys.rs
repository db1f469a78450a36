//! The rows of the table for TLS and SASL.

use super::Key;
use super::security::Kind::{self, Exact, Flag, Fraction, HostCheck, Number, OneOf, Only, Text};
use super::security::Properties;
use super::security::Role::{Adjusts, Asks};

const STORE_TYPE: Kind = Only(
    &["PEM", "PKCS12", "JKS", "JCEKS"],
    "expected PEM, PKCS12, JKS or JCEKS; for a key in hardware, use Tls::from_rustls",
);
const OTHER_TLS: &str =
    "this belongs to Java's TLS or to OpenSSL; remove it, or use Tls::from_rustls";

macro_rules! keys {
    ($($name:literal $(| $alias:literal)*, $kind:expr, $role:expr, $default:literal, $about:literal;)*) => {
        pub(super) const KEYS: &[Key<Properties>] = &[$(Key {
            names: &[$name $(, $alias)*],
            default: $default,
            about: $about,
            apply: |properties, value| properties.store($name, ($kind, $role, $default), value),
        },)*];
    };
}

keys! {
    "security.protocol", OneOf(&["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"]), Asks,
        "PLAINTEXT",
        "`PLAINTEXT`, `SSL`, `SASL_PLAINTEXT` or `SASL_SSL`. A certificate, key, login or mechanism \
         that it would leave unused is an error.";

    "ssl.ca.location", Text, Asks, "",
        "A file of trusted certificates, or a folder of them. `probe` is the system's store, which \
         is also used when no trust is set.";
    "ssl.truststore.certificates" | "ssl.ca.pem", Text, Asks, "",
        "Trusted certificates, as PEM text.";
    "ssl.truststore.location", Text, Asks, "",
        "A PEM, PKCS#12 or JKS file of trusted certificates.";
    "ssl.truststore.password", Exact, Adjusts, "", "The password of a trust store.";
    "ssl.truststore.type" | "ssl.keystore.type", STORE_TYPE, Adjusts, "",
        "`PEM`, `PKCS12`, `JKS` or `JCEKS`. Whichever it is, the file's content decides.";
    "ssl.crl.location", Text, Asks, "",
        "A file of revocation lists. A broker's certificate must then be covered by a current one.";
    "ssl.strict.verification", Flag, Asks, "false",
        "`true` holds private CAs to the rules of public ones: X.509 v3, with alternative names.";
    "ssl.endpoint.identification.algorithm", HostCheck, Adjusts, "https",
        "`none`, or nothing, turns off the check of the broker's host name. That is dangerous.";
    "enable.ssl.certificate.verification", Flag, Adjusts, "true",
        "`false` accepts any certificate. That is dangerous.";

    "ssl.certificate.location", Text, Asks, "",
        "A PEM file of the client's certificate and its chain.";
    "ssl.keystore.certificate.chain" | "ssl.certificate.pem", Text, Asks, "",
        "The client's certificate and its chain, as PEM text.";
    "ssl.key.location", Text, Asks, "", "A PEM file of the client's private key.";
    "ssl.keystore.key" | "ssl.key.pem", Text, Asks, "", "The client's private key, as PEM text.";
    "ssl.key.password", Exact, Adjusts, "", "The password of an encrypted private key.";
    "ssl.keystore.location", Text, Asks, "",
        "A PEM, PKCS#12 or JKS file of the client's private keys and certificates.";
    "ssl.keystore.password", Exact, Adjusts, "", "The password of a key store.";

    "ssl.protocol", OneOf(&["TLS", "TLSv1.2", "TLSv1.3", "SSL", "Default"]), Adjusts, "TLSv1.3",
        "The highest version of TLS that is offered.";
    "ssl.enabled.protocols", Text, Adjusts, "TLSv1.2,TLSv1.3",
        "The versions of TLS that are allowed. Those before 1.2 are never offered.";
    "ssl.cipher.suites", Text, Asks, "",
        "The cipher suites that are allowed, by their standard names, such as \
         `TLS_AES_256_GCM_SHA384`, or in OpenSSL's language, which leaves TLS 1.3 on.";

    "sasl.mechanism" | "sasl.mechanisms", Text, Asks, "GSSAPI",
        "`PLAIN`, `SCRAM-SHA-256`, `SCRAM-SHA-512`, `OAUTHBEARER`, `AWS_MSK_IAM` or `GSSAPI`. The \
         default applies only beside other settings for Kerberos.";
    "sasl.username", Text, Asks, "", "The user for PLAIN and SCRAM.";
    "sasl.password", Exact, Asks, "", "The password for PLAIN and SCRAM.";
    "sasl.jaas.config", Text, Asks, "",
        "Java's login module line, for any of the mechanisms.";
    "sasl.login.callback.handler.class" | "sasl.client.callback.handler.class", Text, Asks, "",
        "The OAuth handlers of Kafka and Strimzi, and Amazon's IAM handlers, are understood.";

    "sasl.oauthbearer.method", OneOf(&["default", "oidc"]), Asks, "default",
        "`oidc` fetches tokens from the endpoint, as does leaving this unset. `default` leaves \
         them to a token provider.";
    "sasl.oauthbearer.token.endpoint.url", Text, Asks, "",
        "Where OAUTHBEARER tokens are fetched. Any but a `file:` URL needs the `oidc` feature.";
    "sasl.oauthbearer.client.credentials.client.id" | "sasl.oauthbearer.client.id", Text, Asks, "",
        "The client's name at the token endpoint.";
    "sasl.oauthbearer.client.credentials.client.secret" | "sasl.oauthbearer.client.secret", Exact,
        Asks, "", "The client's secret at the token endpoint.";
    "sasl.oauthbearer.scope", Text, Adjusts, "", "The scope that is asked of the token endpoint.";
    "sasl.oauthbearer.extensions", Text, Asks, "",
        "Comma-separated `name=value` pairs for the broker. `\\,` is a comma inside a value.";
    "sasl.oauthbearer.header.urlencode", Flag, Adjusts, "false",
        "Whether the client's name and secret are URL-encoded, as some token endpoints want.";
    "sasl.oauthbearer.grant.type",
        OneOf(&["client_credentials", "urn:ietf:params:oauth:grant-type:jwt-bearer"]), Asks,
        "client_credentials",
        "With `urn:ietf:params:oauth:grant-type:jwt-bearer`, an assertion is traded for the token.";
    "sasl.oauthbearer.jwt.retriever.class", Text, Asks,
        "org.apache.kafka.common.security.oauthbearer.DefaultJwtRetriever",
        "That, or `ClientCredentialsJwtRetriever`, `JwtBearerJwtRetriever` or `FileJwtRetriever`.";
    "sasl.oauthbearer.metadata.authentication.type", OneOf(&["none", "azure_imds"]), Asks, "none",
        "`azure_imds` asks for a token of the machine's managed identity in Azure.";
    "sasl.oauthbearer.config", Text, Adjusts, "",
        "For `azure_imds`: `query=`, and then the request's parameters.";
    "https.ca.location", Text, Adjusts, "", "As `ssl.ca.location`, for the token endpoint.";
    "https.ca.pem", Text, Adjusts, "", "As `ssl.ca.pem`, for the token endpoint.";

    "sasl.oauthbearer.assertion.file", Text, Asks, "",
        "A file that holds a signed assertion. It is read for each request.";
    "sasl.oauthbearer.assertion.private.key.file", Text, Asks, "",
        "A PEM file of the key that signs assertions.";
    "sasl.oauthbearer.assertion.private.key.pem", Text, Asks, "", "That key, as PEM text.";
    "sasl.oauthbearer.assertion.private.key.passphrase", Exact, Adjusts, "", "That key's password.";
    "sasl.oauthbearer.assertion.algorithm", OneOf(&["RS256", "ES256"]), Adjusts, "RS256",
        "`RS256` or `ES256`.";
    "sasl.oauthbearer.assertion.template.file" | "sasl.oauthbearer.assertion.jwt.template.file",
        Text, Adjusts, "", "A JSON file whose `header` and `payload` go into each assertion.";
    "sasl.oauthbearer.assertion.claim.iss", Text, Adjusts, "", "An assertion's issuer.";
    "sasl.oauthbearer.assertion.claim.sub", Text, Adjusts, "", "An assertion's subject.";
    "sasl.oauthbearer.assertion.claim.aud", Text, Adjusts, "", "An assertion's audience.";
    "sasl.oauthbearer.assertion.claim.exp.seconds", Number, Adjusts, "300",
        "How long an assertion lasts.";
    "sasl.oauthbearer.assertion.claim.nbf.seconds", Number, Adjusts, "60",
        "How long before its making an assertion is valid.";
    "sasl.oauthbearer.assertion.claim.jti.include", Flag, Adjusts, "false",
        "Whether each assertion gets a random id.";

    "sasl.login.connect.timeout.ms", Number, Adjusts, "10000",
        "The time for connecting to the token endpoint.";
    "sasl.login.read.timeout.ms", Number, Adjusts, "30000", "The time for its answer.";
    "sasl.login.retry.backoff.ms", Number, Adjusts, "100",
        "The first wait before a token, ticket or AWS credential is asked for again. It doubles.";
    "sasl.login.retry.backoff.max.ms", Number, Adjusts, "10000", "The longest such wait.";
    "sasl.login.refresh.window.factor" | "sasl.kerberos.ticket.renew.window.factor", Fraction,
        Adjusts, "0.8", "The part of its life after which one is replaced.";
    "sasl.login.refresh.window.jitter" | "sasl.kerberos.ticket.renew.jitter", Fraction, Adjusts,
        "0.05", "The most that is added to that part, at random.";
    "sasl.login.refresh.min.period.seconds", Number, Adjusts, "60",
        "The least time that one is kept, if it lasts longer than this and the buffer together.";
    "sasl.login.refresh.buffer.seconds", Number, Adjusts, "300",
        "The least time that is left when one is replaced, under the same condition.";

    "sasl.kerberos.service.name", Text, Adjusts, "kafka",
        "The first part of the brokers' principals.";
    "sasl.kerberos.principal", Text, Asks, "kafkaclient",
        "The client's principal. A keytab that lacks the default one gives its first.";
    "sasl.kerberos.keytab", Text, Asks, "",
        "The keytab. Without one, tickets come from the credential cache.";

    "sasl.login.class",
        Only(
            &[
                "org.apache.kafka.common.security.authenticator.DefaultLogin",
                "org.apache.kafka.common.security.kerberos.KerberosLogin",
            ],
            "that Java class cannot run here; write it as a Mechanism or a TokenProvider",
        ),
        Asks, "", "Refused, unless it names one of Kafka's own.";
    "enable.sasl.oauthbearer.unsecure.jwt",
        Only(&["false", "0"], "unsigned tokens are not built in; use Sasl::oauth_bearer"), Asks,
        "false", "Only `false` is accepted.";
    "ssl.trustmanager.algorithm", Only(&["PKIX", "SunPKIX", "SunX509", "X509", "IbmPKIX", "IbmX509"], OTHER_TLS),
        Asks, "PKIX", "Refused, unless it names one of Java's usual checks of a chain.";
    "ssl.provider" | "ssl.providers" | "ssl.engine.id" | "ssl.engine.factory.class",
        Only(
            &[
                "SunJSSE", "base", "default", "legacy", "dynamic",
                "org.apache.kafka.common.security.ssl.DefaultSslEngineFactory",
            ],
            OTHER_TLS,
        ),
        Asks, "", "Refused, unless they name what Java or OpenSSL uses anyway.";
    "security.providers" | "ssl.engine.location" | "ssl.curves.list" | "ssl.sigalgs.list",
        Only(&[], OTHER_TLS), Asks, "", "Refused: these belong to Java's TLS or to OpenSSL.";
    "ssl_ca" | "ssl_certificate" | "ssl_key" | "ssl_engine_callback_data"
        | "ssl.certificate.verify_cb",
        Only(&[], "it takes a C pointer; use ssl.ca.location, ssl.certificate.location or \
            ssl.key.location"),
        Asks, "", "Refused: these take a C pointer.";
}
