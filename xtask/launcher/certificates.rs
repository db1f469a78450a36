//! Throwaway certificates for TLS listeners and their clients, made with the `openssl` command.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::{Listener, Spec, run};

/// The extension that fits a certificate to a broker on loopback.
pub const LOOPBACK: &str = "subjectAltName=DNS:localhost,IP:127.0.0.1";
const STORE_PASSWORD: &str = "throwaway";

/// A folder of certificates. Each has a name, and the files `NAME.key`, `NAME.crt`, `NAME.chain`
/// (up to the root, but without it), `NAME.pem` (the key and the chain) and `NAME.store` (the same
/// in PKCS#12, since brokers read PEM only from Kafka 2.7).
#[derive(Debug)]
pub struct Certificates(PathBuf);

/// What a certificate says.
#[derive(Clone, Copy, Debug)]
pub struct Certificate<'a> {
    /// The name of the certificate that signs it. With none, it signs itself.
    pub issuer: Option<&'a str>,
    /// As in an OpenSSL configuration file.
    pub extensions: &'a str,
    /// The size of its RSA key. With none, the key is on P-256.
    pub rsa_bits: Option<u32>,
    /// How long it lasts. With 0 it expires within a second.
    pub days: u32,
}

impl<'a> Certificate<'a> {
    /// A CA: a root, or an intermediate under `issuer`.
    pub fn authority(issuer: Option<&'a str>) -> Self {
        Self { issuer, extensions: "basicConstraints=critical,CA:TRUE", rsa_bits: None, days: 2 }
    }

    /// For a broker on loopback, or for a client.
    pub fn leaf(issuer: &'a str) -> Self {
        Self { extensions: LOOPBACK, ..Self::authority(Some(issuer)) }
    }
}

impl Certificates {
    /// Starts with a root called `ca`, in a folder that is made if it is missing.
    pub fn new(dir: &Path) -> Result<Self> {
        fs::create_dir_all(dir)?;
        let certificates = Self(fs::canonicalize(dir)?);
        certificates.issue("ca", Certificate::authority(None))?;
        Ok(certificates)
    }

    /// The path of a file in the folder.
    pub fn path(&self, file: &str) -> String {
        self.0.join(file).display().to_string()
    }

    /// Runs a command, given as words, in the folder.
    pub fn run(&self, line: &str) -> Result<String> {
        let mut words = line.split_whitespace();
        run(Command::new(words.next().unwrap_or_default()).args(words).current_dir(&self.0))
    }

    /// Makes a key, and a certificate for it whose common name is `name`.
    pub fn issue(&self, name: &str, certificate: Certificate<'_>) -> Result<()> {
        let Certificate { issuer, extensions, rsa_bits, days } = certificate;
        let key = match rsa_bits {
            Some(bits) => format!("rsa:{bits}"),
            None => "ec -pkeyopt ec_paramgen_curve:P-256".to_owned(),
        };
        let signer = match issuer {
            Some(issuer) => format!("-CA {issuer}.crt -CAkey {issuer}.key"),
            None => format!("-signkey {name}.key"),
        };
        let file = |extension: &str| self.0.join(format!("{name}.{extension}"));
        fs::write(file("ext"), extensions)?;
        self.run(&format!(
            "openssl req -new -newkey {key} -nodes -subj /CN={name} -keyout {name}.key \
             -out {name}.csr"
        ))?;
        self.run(&format!(
            "openssl x509 -req -in {name}.csr {signer} -set_serial {} -days {days} \
             -extfile {name}.ext -out {name}.crt",
            fastrand::u32(1..)
        ))?;

        let chain = match issuer {
            Some(issuer) => {
                fs::read_to_string(file("crt"))?
                    + &fs::read_to_string(self.0.join(format!("{issuer}.chain")))?
            }
            None => String::new(),
        };
        fs::write(file("chain"), &chain)?;
        fs::write(file("pem"), fs::read_to_string(file("key"))? + &chain)?;
        let certificates = if chain.is_empty() { "crt" } else { "chain" };
        self.run(&format!(
            "openssl pkcs12 -export -inkey {name}.key -in {name}.{certificates} -out {name}.store \
             -passout pass:{STORE_PASSWORD}"
        ))?;
        Ok(())
    }
}

impl Spec {
    /// Adds an `SSL` or `SASL_SSL` listener on `localhost`, which shows the certificate `shown` and
    /// trusts `ca`.
    pub fn tls_listener(
        self,
        name: &str,
        protocol: &str,
        certificates: &Certificates,
        shown: &str,
    ) -> Self {
        let key = |key| format!("listener.name.{}.ssl.{key}", name.to_lowercase());
        self.listener(Listener::new(name, protocol).advertised_host("localhost"))
            .property(&key("keystore.type"), "PKCS12")
            .property(&key("keystore.location"), &certificates.path(&format!("{shown}.store")))
            .property(&key("keystore.password"), STORE_PASSWORD)
            .property(&key("key.password"), STORE_PASSWORD)
            .property(&key("truststore.type"), "PKCS12")
            .property(&key("truststore.location"), &certificates.path("ca.store"))
            .property(&key("truststore.password"), STORE_PASSWORD)
    }

    /// Turns on PLAIN, both SCRAMs and unsigned OAUTHBEARER tokens for the SASL listeners, with one
    /// user.
    pub fn sasl_user(mut self, user: &str, password: &str) -> Self {
        let plain = format!("plain.PlainLoginModule required user_{user}=\"{password}\";");
        let scram = "scram.ScramLoginModule required;";
        let bearer = "oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub=x;";
        let modules = [
            ("PLAIN", &*plain),
            ("SCRAM-SHA-256", scram),
            ("SCRAM-SHA-512", scram),
            ("OAUTHBEARER", bearer),
        ];
        for listener in self.listeners.clone() {
            for (mechanism, module) in modules.iter().filter(|_| listener.protocol.contains("SASL"))
            {
                let key = format!("listener.name.{}.{mechanism}.sasl.jaas.config", listener.name);
                let module = format!("org.apache.kafka.common.security.{module}");
                self = self.property(&key.to_lowercase(), &module);
            }
        }
        self.users.push((user.to_owned(), password.to_owned()));
        self.property("sasl.enabled.mechanisms", &modules.map(|(name, _)| name).join(","))
    }
}
