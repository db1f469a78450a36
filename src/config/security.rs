//! The properties of TLS and SASL. They are kept as text: whatever uses one takes it out, and one
//! that is left over is an error, so that none is ever ignored.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::{Key, Value};

/// Text that `Debug` does not show.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Secret(Arc<str>);

impl Secret {
    pub(crate) fn new(text: impl AsRef<str>) -> Self {
        Self(text.as_ref().into())
    }

    pub(crate) fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

/// The values that are set, by the first name of their row.
#[derive(Debug, Clone, Default)]
pub(crate) struct Properties(BTreeMap<&'static str, Secret>);

impl Properties {
    pub(crate) fn take(&mut self, name: &str) -> Option<Secret> {
        debug_assert!(KEYS.iter().any(|key| key.names[0] == name), "no row for {name}");
        self.0.remove(name)
    }

    /// For a value that may be shown.
    pub(crate) fn take_text(&mut self, name: &str) -> Option<String> {
        self.take(name).map(|value| value.expose().to_owned())
    }

    /// The name of a property that nothing has taken.
    pub(crate) fn left_over(&self) -> Option<&'static str> {
        self.0.keys().next().copied()
    }

    fn store(&mut self, name: &'static str, kind: Kind, value: Value<'_>) -> Result<(), String> {
        let text = match kind {
            // Java's way to turn the check off.
            HostCheck if value.text().is_empty() => "none",
            _ if value.text().is_empty() => {
                self.0.remove(name);
                return Ok(());
            }
            Text => value.text(),
            Exact => value.raw(),
            Flag => ["false", "true"][usize::from(value.bool()?)],
            HostCheck => value.choice(&[("https", "https"), ("none", "none")])?,
            OneOf(names) => value.choice(&names.iter().map(|&n| (n, n)).collect::<Vec<_>>())?,
            Refused(reason) => return Err(reason.to_owned()),
        };
        self.0.insert(name, Secret::new(text));
        Ok(())
    }
}

/// How a value is checked and tidied. An empty one unsets its property.
enum Kind {
    Text,
    /// With its spaces, as a password.
    Exact,
    Flag,
    HostCheck,
    OneOf(&'static [&'static str]),
    Refused(&'static str),
}

use Kind::{Exact, Flag, HostCheck, OneOf, Refused, Text};

const STORE_TYPE: Kind = OneOf(&["PEM", "PKCS12", "JKS"]);

macro_rules! keys {
    ($($name:literal $(| $alias:literal)*, $kind:expr, $default:literal, $about:literal;)*) => {
        pub(super) const KEYS: &[Key<Properties>] = &[$(Key {
            names: &[$name $(, $alias)*],
            default: $default,
            about: $about,
            apply: |properties, value| properties.store($name, $kind, value),
        },)*];
    };
}

keys! {
    "security.protocol", OneOf(&["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"]), "PLAINTEXT",
        "`PLAINTEXT`, `SSL`, `SASL_PLAINTEXT` or `SASL_SSL`. A property of this section that the \
         protocol or the mechanism would not use is an error.";

    "ssl.ca.location", Text, "",
        "A PEM file of trusted certificates, or a folder of them. `probe` is the system's store, \
         which is also used when no trust is set.";
    "ssl.truststore.certificates" | "ssl.ca.pem", Text, "", "Trusted certificates, as PEM text.";
    "ssl.truststore.location", Text, "", "A PEM or PKCS#12 file of trusted certificates.";
    "ssl.truststore.password", Exact, "", "The password of a PKCS#12 trust store.";
    "ssl.truststore.type", STORE_TYPE, "",
        "`PEM`, `PKCS12` or `JKS`. The file's content decides, and a real JKS file is refused.";
    "ssl.crl.location", Text, "",
        "A file of revocation lists. A broker's certificate must then be covered by a current one.";
    "ssl.endpoint.identification.algorithm", HostCheck, "https",
        "`none`, or nothing, turns off the check of the broker's host name. That is dangerous.";
    "enable.ssl.certificate.verification", Flag, "true",
        "`false` accepts any certificate. That is dangerous.";

    "ssl.certificate.location", Text, "", "A PEM file of the client's certificate and its chain.";
    "ssl.keystore.certificate.chain" | "ssl.certificate.pem", Text, "",
        "The client's certificate and its chain, as PEM text.";
    "ssl.key.location", Text, "", "A PEM file of the client's private key.";
    "ssl.keystore.key" | "ssl.key.pem", Text, "", "The client's private key, as PEM text.";
    "ssl.key.password", Exact, "", "The password of an encrypted private key.";
    "ssl.keystore.location", Text, "",
        "A PEM or PKCS#12 file of the client's private key and certificates.";
    "ssl.keystore.password", Exact, "", "The password of a PKCS#12 key store.";
    "ssl.keystore.type", STORE_TYPE, "", "As `ssl.truststore.type`.";

    "ssl.protocol", OneOf(&["TLS", "TLSv1.2", "TLSv1.3"]), "TLSv1.3",
        "The highest version of TLS that is offered.";
    "ssl.enabled.protocols", Text, "TLSv1.2,TLSv1.3",
        "The versions of TLS that are allowed. Those before 1.2 are never offered.";
    "ssl.cipher.suites", Text, "",
        "The cipher suites that are allowed, by their standard names, such as \
         `TLS_AES_256_GCM_SHA384`.";

    "sasl.mechanism" | "sasl.mechanisms", Text, "",
        "`PLAIN`, `SCRAM-SHA-256`, `SCRAM-SHA-512`, `OAUTHBEARER` or `AWS_MSK_IAM`.";
    "sasl.username", Text, "", "The user for PLAIN and SCRAM.";
    "sasl.password", Exact, "", "The password for PLAIN and SCRAM.";
    "sasl.jaas.config", Text, "",
        "Java's login module line: `username`, `password` and `tokenauth` for PLAIN and SCRAM; \
         `clientId`, `clientSecret`, `scope`, `extension_NAME` and `ssl.truststore.*` for OIDC.";
    "sasl.login.callback.handler.class" | "sasl.client.callback.handler.class", Text, "",
        "Only Kafka's own OAuth handler and Amazon's IAM handlers are understood.";

    "sasl.oauthbearer.method", OneOf(&["default", "oidc"]), "",
        "`oidc` fetches tokens from the endpoint, and `default` leaves them to a token provider.";
    "sasl.oauthbearer.token.endpoint.url", Text, "",
        "Where OAUTHBEARER tokens are fetched. It needs the `oidc` feature.";
    "sasl.oauthbearer.client.credentials.client.id" | "sasl.oauthbearer.client.id", Text, "",
        "The client's name at the token endpoint.";
    "sasl.oauthbearer.client.credentials.client.secret" | "sasl.oauthbearer.client.secret", Exact,
        "", "The client's secret at the token endpoint.";
    "sasl.oauthbearer.scope", Text, "", "The scope that is asked of the token endpoint.";
    "sasl.oauthbearer.extensions", Text, "",
        "Comma-separated `name=value` pairs for the broker.";
    "sasl.oauthbearer.header.urlencode", Flag, "false",
        "Whether the client's name and secret are URL-encoded, as some token endpoints want.";
    "sasl.oauthbearer.grant.type", OneOf(&["client_credentials"]), "client_credentials",
        "The only grant that is built in.";
    "https.ca.location", Text, "", "As `ssl.ca.location`, for the token endpoint.";
    "https.ca.pem", Text, "", "As `ssl.ca.pem`, for the token endpoint.";

    "sasl.kerberos.service.name" | "sasl.kerberos.principal" | "sasl.kerberos.keytab"
        | "sasl.kerberos.kinit.cmd" | "sasl.kerberos.min.time.before.relogin"
        | "sasl.kerberos.ticket.renew.jitter" | "sasl.kerberos.ticket.renew.window.factor",
        Refused("Kerberos is not supported"), "", "Refused: Kerberos is not supported.";
    "sasl.login.class" | "sasl.oauthbearer.jwt.retriever.class" | "sasl.oauthbearer.config"
        | "enable.sasl.oauthbearer.unsecure.jwt" | "sasl.oauthbearer.assertion.file"
        | "sasl.oauthbearer.assertion.private.key.file"
        | "sasl.oauthbearer.metadata.authentication.type",
        Refused("this way to get a token is not built in; use Sasl::oauth_bearer"), "",
        "Refused: other sources of tokens are written as a token provider.";
    "ssl.provider" | "ssl.providers" | "ssl.engine.factory.class" | "ssl.engine.location"
        | "ssl.engine.id" | "ssl.keymanager.algorithm" | "ssl.trustmanager.algorithm"
        | "ssl.secure.random.implementation" | "security.providers" | "ssl.curves.list"
        | "ssl.sigalgs.list" | "ssl.ca.certificate.stores",
        Refused("this belongs to Java's TLS or to OpenSSL; remove it, or use Tls::from_rustls"), "",
        "Refused: these belong to Java's TLS or to OpenSSL.";
}
