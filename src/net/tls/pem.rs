//! PEM, also as it arrives through properties: on one line, or with `\n` written out.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use x509_cert::der::{Reader, SliceReader};
use yasna::Tag;

use super::material::{Contents, Wanted};
use super::pbe::{self, Budget};
use super::pkcs7;
use crate::error::{Error, Result};

pub(super) fn read(text: &str, wanted: Wanted<'_>, budget: &mut Budget) -> Result<Contents> {
    let text = text.replace("\\n", "\n").replace("\\r", "\n");
    let (mut contents, mut distrusted) = (Contents::default(), Vec::new());
    for section in text.split("-----BEGIN ").skip(1) {
        let (label, rest) = section.split_once("-----").ok_or_else(malformed)?;
        let (body, _) = rest.split_once("-----END ").ok_or_else(malformed)?;
        match (label, wanted) {
            ("CERTIFICATE" | "X509 CERTIFICATE" | "X.509 CERTIFICATE", _) => {
                contents.certificates.push(decode(body.split_whitespace())?.into());
            }
            ("TRUSTED CERTIFICATE", _) => {
                let der = decode(body.split_whitespace())?;
                let (certificate, vouches) = with_trust_settings(&der).ok_or_else(malformed)?;
                let is_wanted = vouches || matches!(wanted, Wanted::Keys { .. });
                if is_wanted { &mut contents.certificates } else { &mut distrusted }
                    .push(certificate);
            }
            ("PKCS7" | "PKCS #7 SIGNED DATA" | "CMS", _) => {
                let der = decode(body.split_whitespace())?;
                contents.certificates.extend(pkcs7::certificates(&der).ok_or_else(malformed)?);
            }
            ("X509 CRL", _) => contents.revocations.push(decode(body.split_whitespace())?.into()),
            (_, Wanted::Keys { password }) if label.ends_with("PRIVATE KEY") => {
                contents.keys.push(key(label, body, password, budget)?);
            }
            _ => {}
        }
    }
    contents.certificates.retain(|certificate| !distrusted.contains(certificate));
    Ok(contents)
}

/// OpenSSL's own form: a certificate, and then what it is trusted and distrusted for. Also says
/// whether those settings let it vouch for servers.
fn with_trust_settings(der: &[u8]) -> Option<(CertificateDer<'static>, bool)> {
    const SERVERS_OR_ANY: [&str; 2] = ["1.3.6.1.5.5.7.3.1", "2.5.29.37.0"];
    fn names_servers(reader: yasna::BERReader<'_, '_>) -> yasna::ASN1Result<bool> {
        let purposes = reader.collect_sequence_of(|purpose| purpose.read_oid())?;
        Ok(purposes.iter().any(|purpose| SERVERS_OR_ANY.contains(&&*purpose.to_string())))
    }
    let certificate = SliceReader::new(der).ok()?.tlv_bytes().ok()?;
    let vouches = match &der[certificate.len()..] {
        [] => Ok(true),
        settings => yasna::parse_ber(settings, |reader| {
            reader.read_sequence(|fields| {
                let trusted = fields.read_optional(names_servers)?;
                let distrusted = fields
                    .read_optional(|f| f.read_tagged_implicit(Tag::context(0), names_servers))?;
                while fields.read_optional(|field| field.read_der())?.is_some() {}
                Ok(trusted != Some(false) && distrusted != Some(true))
            })
        }),
    };
    Some((certificate.to_vec().into(), vouches.ok()?))
}

fn key(
    label: &str,
    body: &str,
    password: Option<&str>,
    budget: &mut Budget,
) -> Result<PrivateKeyDer<'static>> {
    let password = || {
        password.ok_or_else(|| Error::config("the private key is encrypted; set ssl.key.password"))
    };
    let mut words = body.split_whitespace();
    let der = if label == "ENCRYPTED PRIVATE KEY" {
        pbe::decrypt_pkcs8(&decode(words)?, password()?, budget)?
    } else if body.contains("DEK-Info:") {
        let scheme = words.by_ref().skip_while(|&word| word != "DEK-Info:").nth(1);
        pbe::decrypt_openssl(scheme.ok_or_else(malformed)?, &decode(words)?, password()?)?
    } else {
        decode(words)?
    };
    // By content, since tools mislabel keys.
    PrivateKeyDer::try_from(der).map_err(|_| Error::config("the private key's format is unknown"))
}

fn decode<'a>(words: impl Iterator<Item = &'a str>) -> Result<Vec<u8>> {
    BASE64_STANDARD.decode(words.collect::<String>()).map_err(|_| malformed())
}

fn malformed() -> Error {
    Error::config("a PEM section is cut off or malformed")
}
