//! The signed JSON web token with which a client vouches for itself (RFC 7523).

use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use rustls::SignatureScheme;
use rustls::sign::Signer;
use serde_json::{Map, Value};
use x509_cert::der::Decode;
use x509_cert::der::asn1::UintRef;

use crate::config::{Properties, Secret, decode_text};
use crate::error::{Error, Result};
use crate::file;
use crate::net::sasl::token_source::TokenSource;
use crate::net::tls::PrivateKey;

const MAX_TEMPLATE_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub(super) enum Assertion {
    /// Something else signs it, as Kubernetes does for a service account.
    Supplied(TokenSource),
    Signed(Arc<Recipe>),
}

pub(super) struct Recipe {
    key: PrivateKey,
    algorithm: String,
    header: Map<String, Value>,
    claims: Map<String, Value>,
    seconds_before: u64,
    seconds_after: u64,
    has_id: bool,
}

impl Assertion {
    /// `None` if there is neither a file nor a key. As in Java, the file wins.
    pub(super) fn from_properties(properties: &mut Properties) -> Result<Option<Self>> {
        let mut take = |name| properties.take(&format!("sasl.oauthbearer.assertion.{name}"));
        let (key_file, key_text) = (take("private.key.file"), take("private.key.pem"));
        if let Some(path) = take("file") {
            return Ok(Some(Self::Supplied(TokenSource::File(path.expose().into()))));
        }
        let key = match (key_text, key_file) {
            (Some(pem), _) => PrivateKey::in_text(pem, take("private.key.passphrase")),
            (None, Some(path)) => {
                PrivateKey::in_file(path.expose().into(), take("private.key.passphrase"))
            }
            (None, None) => return Ok(None),
        };
        let mut text = |name| take(name).map(Secret::into_text);
        let template = text("template.file").map(|path| read_template(path.as_ref()));
        let [header, mut claims] = template.transpose()?.unwrap_or_default();
        for (claim, name) in [("iss", "claim.iss"), ("sub", "claim.sub"), ("aud", "claim.aud")] {
            claims.extend(text(name).map(|value| (claim.to_owned(), value.into())));
        }
        let recipe = Recipe {
            key,
            algorithm: text("algorithm").unwrap_or("RS256".to_owned()),
            header,
            claims,
            seconds_before: text("claim.nbf.seconds").and_then(|n| n.parse().ok()).unwrap_or(60),
            seconds_after: text("claim.exp.seconds").and_then(|n| n.parse().ok()).unwrap_or(300),
            has_id: text("claim.jti.include").is_some_and(|flag| flag == "true"),
        };
        // A key that does not do is reported when the client is built.
        recipe.signer()?;
        Ok(Some(Self::Signed(Arc::new(recipe))))
    }

    pub(super) async fn current(&self) -> Result<Secret> {
        match self.clone() {
            Self::Supplied(source) => source.read().await,
            Self::Signed(recipe) => {
                // The key's file may be in the middle of a renewal.
                let sign = move || recipe.sign().map_err(|error| error.retriable(true));
                tokio::task::spawn_blocking(sign).await.map_err(Error::from_join)?
            }
        }
    }
}

impl Recipe {
    fn is_ecdsa(&self) -> bool {
        self.algorithm == "ES256"
    }

    fn signer(&self) -> Result<Box<dyn Signer>> {
        let scheme = match self.is_ecdsa() {
            true => SignatureScheme::ECDSA_NISTP256_SHA256,
            false => SignatureScheme::RSA_PKCS1_SHA256,
        };
        self.key.signer(scheme)?.ok_or_else(|| {
            Error::config(format!("the assertion's key cannot sign with {}", self.algorithm))
                .advise(
                    "set sasl.oauthbearer.assertion.algorithm to RS256 for RSA, or ES256 for P-256",
                )
        })
    }

    fn sign(&self) -> Result<Secret> {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let (mut header, mut claims) = (self.header.clone(), self.claims.clone());
        header
            .extend([("alg", &*self.algorithm), ("typ", "JWT")].map(|(k, v)| (k.into(), v.into())));
        let times = [
            ("iat", now),
            ("nbf", now.saturating_sub(self.seconds_before)),
            ("exp", now + self.seconds_after),
        ];
        claims.extend(times.map(|(name, time)| (name.into(), time.into())));
        if self.has_id {
            let mut random = [0; 16];
            getrandom::fill(&mut random).map_err(|_| cannot_sign())?;
            let id = uuid::Builder::from_random_bytes(random).into_uuid();
            claims.insert("jti".to_owned(), id.to_string().into());
        }

        let encode = |part| BASE64_URL_SAFE_NO_PAD.encode(Value::Object(part).to_string());
        let message = [header, claims].map(encode).join(".");
        let mut signature = self.signer()?.sign(message.as_bytes()).map_err(|_| cannot_sign())?;
        if self.is_ecdsa() {
            signature = side_by_side(&signature).ok_or_else(cannot_sign)?;
        }
        Ok(Secret::new(format!("{message}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))))
    }
}

fn cannot_sign() -> Error {
    Error::config("cannot sign the assertion")
}

/// TLS writes ECDSA's two numbers in DER. A web token has them at 32 bytes each.
fn side_by_side(der: &[u8]) -> Option<Vec<u8>> {
    let mut joined = Vec::new();
    for number in Vec::<UintRef<'_>>::from_der(der).ok()? {
        joined.extend(vec![0; 32_usize.checked_sub(number.as_bytes().len())?]);
        joined.extend(number.as_bytes());
    }
    Some(joined)
}

/// The header and the claims.
fn read_template(path: &Path) -> Result<[Map<String, Value>; 2]> {
    let unusable = || Error::config(format!("cannot read {} as a JSON object", path.display()));
    let bytes =
        file::read(path, MAX_TEMPLATE_BYTES).map_err(|cause| unusable().caused_by(cause))?;
    let template: Map<String, Value> =
        serde_json::from_str(&decode_text(&bytes)).map_err(|cause| unusable().caused_by(cause))?;
    Ok(["header", "payload"]
        .map(|part| template.get(part).and_then(Value::as_object).cloned().unwrap_or_default()))
}
