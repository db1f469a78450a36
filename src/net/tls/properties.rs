//! TLS settings from Java's properties or librdkafka's.

use rustls::version::{TLS12, TLS13};

use super::material::Material;
use super::settings::Identity;
use super::{Tls, ciphers};
use crate::config::Properties;
use crate::error::{Error, Result};

impl Tls {
    /// Takes the properties that it uses.
    pub(in crate::net) fn with_properties(mut self, properties: &mut Properties) -> Result<Self> {
        self.read_trust(properties)?;
        self.read_identity(properties)?;
        self.read_limits(properties)?;
        Ok(self)
    }

    fn read_trust(&mut self, properties: &mut Properties) -> Result<()> {
        self.trust_location(properties.take_text("ssl.ca.location"));
        self.trust_text(properties.take("ssl.truststore.certificates"));
        if let Some(path) = properties.take_text("ssl.truststore.location") {
            self.trust_store(path.into(), properties.take("ssl.truststore.password"));
        }
        self.revocations.extend(properties.take_text("ssl.crl.location").map(Material::file));
        self.is_strict |= properties.take_parsed("ssl.strict.verification") == Some(true);

        for (name, off, skips) in [
            ("ssl.endpoint.identification.algorithm", "none", &mut self.skips_host_name),
            ("enable.ssl.certificate.verification", "false", &mut self.skips_verification),
        ] {
            match properties.take_text(name) {
                Some(value) if value == off => *skips = true,
                Some(_) if *skips => {
                    return Err(Error::config(format!("{name} asks for a check that Tls skips")));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn read_identity(&mut self, properties: &mut Properties) -> Result<()> {
        let chain =
            file_or_text(properties, "ssl.certificate.location", "ssl.keystore.certificate.chain")?;
        let key = file_or_text(properties, "ssl.key.location", "ssl.keystore.key")?;
        let pair = match (chain, key) {
            (None, Some(_)) => {
                return Err(Error::config("a private key is set, but not its certificate")
                    .advise("set ssl.certificate.location or ssl.keystore.certificate.chain"));
            }
            (chain, key) => chain.map(|chain| Identity { chain, key }),
        };
        let store = properties.take_text("ssl.keystore.location").map(|path| {
            let password = properties.take("ssl.keystore.password");
            Identity { chain: Material::File { path: path.into(), password }, key: None }
        });

        let mut identities = [self.identity.take(), pair, store].into_iter().flatten();
        self.identity = identities.next();
        if identities.next().is_some() {
            return Err(Error::config("more than one client certificate is set; keep one"));
        }
        if self.identity.is_some() && self.key_password.is_none() {
            self.key_password = properties.take("ssl.key.password");
        }
        Ok(())
    }

    fn read_limits(&mut self, properties: &mut Properties) -> Result<()> {
        let highest = properties.take_text("ssl.protocol");
        let enabled = properties.take_text("ssl.enabled.protocols").map(|text| list(&text));
        if highest.is_some() || enabled.is_some() {
            let is_enabled =
                |name: &str| enabled.as_ref().is_none_or(|all| all.iter().any(|n| n == name));
            let versions = [
                (is_enabled("TLSV1.3") && highest.as_deref() != Some("TLSv1.2")).then_some(&TLS13),
                is_enabled("TLSV1.2").then_some(&TLS12),
            ];
            if self.versions.insert(versions.into_iter().flatten().collect()).is_empty() {
                return Err(Error::config(
                    "ssl.protocol and ssl.enabled.protocols allow neither TLSv1.2 nor TLSv1.3",
                ));
            }
        }

        let suites = properties.take_text("ssl.cipher.suites");
        self.cipher_suites = suites.map(|list| ciphers::allowed(&list));
        Ok(())
    }
}

fn file_or_text(properties: &mut Properties, file: &str, text: &str) -> Result<Option<Material>> {
    match (properties.take_text(file), properties.take(text)) {
        (Some(_), Some(_)) => {
            Err(Error::config(format!("{file} and {text} are both set; keep one")))
        }
        (path, pem) => Ok(path.map(Material::file).or(pem.map(Material::Text))),
    }
}

/// In upper case.
fn list(text: &str) -> Vec<String> {
    let names = text.split([',', ':', ' ']).filter(|name| !name.is_empty());
    names.map(str::to_ascii_uppercase).collect()
}
