//! Throwaway certificates for TLS listeners and their clients, made with the `openssl` command.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::clock::command_ahead;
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
    /// As `openssl req -subj` takes it. With none, the certificate's name is its common name.
    pub subject: Option<&'a str>,
    /// As in an OpenSSL configuration file. With none, OpenSSL before 3.2 writes X.509 v1.
    pub extensions: &'a str,
    /// The size of its RSA key. With none, `key` decides.
    pub rsa_bits: Option<u32>,
    /// As `openssl req -newkey` takes it.
    pub key: &'a str,
    /// More options of `openssl x509`.
    pub signing: &'a str,
    /// How long ago it is issued.
    pub age_in_days: i32,
    /// How long it lasts. With 0 it expires within a second.
    pub days: u32,
}

impl<'a> Certificate<'a> {
    /// A CA: a root, or an intermediate under `issuer`.
    pub fn authority(issuer: Option<&'a str>) -> Self {
        Self {
            issuer,
            subject: None,
            extensions: "basicConstraints=critical,CA:TRUE",
            rsa_bits: None,
            key: "ec -pkeyopt ec_paramgen_curve:P-256",
            signing: "",
            age_in_days: 0,
            days: 2,
        }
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
        self.run_days_ahead(0, line)
    }

    /// Like [`run`](Self::run), with a clock that is that many days ahead.
    pub fn run_days_ahead(&self, days: i32, line: &str) -> Result<String> {
        let mut words = line.split_whitespace();
        let mut command = command_ahead(days * 24 * 3600, words.next().unwrap_or_default());
        run(command.args(words).current_dir(&self.0))
    }

    /// Makes a key, and a certificate for it.
    pub fn issue(&self, name: &str, certificate: Certificate<'_>) -> Result<()> {
        let Certificate { issuer, subject, extensions, rsa_bits, key, signing, age_in_days, days } =
            certificate;
        let key = rsa_bits.map_or(key.to_owned(), |bits| format!("rsa:{bits}"));
        let subject = subject.map_or(format!("/CN={name}"), str::to_owned);
        let extend =
            if extensions.is_empty() { String::new() } else { format!("-extfile {name}.ext") };
        let signer = match issuer {
            Some(issuer) => format!("-CA {issuer}.crt -CAkey {issuer}.key"),
            None => format!("-signkey {name}.key"),
        };
        let file = |extension: &str| self.0.join(format!("{name}.{extension}"));
        fs::write(file("ext"), extensions)?;
        self.run(&format!(
            "openssl req -new -newkey {key} -nodes -subj {subject} -keyout {name}.key \
             -out {name}.csr"
        ))?;
        self.run_days_ahead(
            -age_in_days,
            &format!(
                "openssl x509 -req -in {name}.csr {signer} -set_serial {} -days {days} \
                 {signing} {extend} -out {name}.crt",
                fastrand::u32(1..)
            ),
        )?;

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
