//! PEM, also as it arrives through properties: on one line, or with `\n` written out.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustls::pki_types::PrivateKeyDer;

use super::material::{Contents, Wanted};
use super::pbe;
use crate::error::{Error, Result};

pub(super) fn read(text: &str, wanted: Wanted<'_>) -> Result<Contents> {
    let text = text.replace("\\n", "\n").replace("\\r", "\n");
    let mut contents = Contents::default();
    for section in text.split("-----BEGIN ").skip(1) {
        let (label, rest) = section.split_once("-----").ok_or_else(malformed)?;
        let (body, _) = rest.split_once("-----END ").ok_or_else(malformed)?;
        match (label, wanted) {
            ("CERTIFICATE" | "X509 CERTIFICATE", _) => {
                contents.certificates.push(decode(body.split_whitespace())?.into());
            }
            ("X509 CRL", _) => contents.revocations.push(decode(body.split_whitespace())?.into()),
            (_, Wanted::Keys { password }) if label.ends_with("PRIVATE KEY") => {
                contents.keys.push(key(label, body, password)?);
            }
            _ => {}
        }
    }
    Ok(contents)
}

fn key(label: &str, body: &str, password: Option<&str>) -> Result<PrivateKeyDer<'static>> {
    let password = || {
        password.ok_or_else(|| Error::config("the private key is encrypted; set ssl.key.password"))
    };
    let mut words = body.split_whitespace();
    let der = if label == "ENCRYPTED PRIVATE KEY" {
        pbe::decrypt_pkcs8(&decode(words)?, password()?)?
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
