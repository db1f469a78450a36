//! SCRAM (RFC 5802), as Kafka has it: with no channel binding and no SASLprep.

#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;

use std::ops::RangeInclusive;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hmac::{EagerHash, Hmac, KeyInit, Mac};

use super::Exchange;
use super::login::Credentials;
use crate::error::{Error, ErrorKind, Result};

/// Fewer would make the proof a cheap way to guess the password, and more would let a peer take
/// seconds of CPU. Kafka allows 4,096 to 16,384.
const ITERATIONS: RangeInclusive<u32> = 4096..=131_072;

pub(super) async fn run<H: EagerHash + 'static>(
    broker: &mut Exchange<'_>,
    user: Credentials,
    is_delegation_token: bool,
) -> Result<()> {
    let client_first = ClientFirst::new(
        &user.username,
        BASE64_STANDARD.encode(random_bytes()?),
        is_delegation_token,
    );
    let challenge = broker.send(format!("n,,{}", client_first.message)).await?;
    // Stretching the password takes milliseconds, which other tasks should not wait for.
    let answer = move || client_first.answer::<H>(user.password.expose(), &challenge);
    let proof = (tokio::task::spawn_blocking(answer).await).map_err(Error::from_join)??;
    let server_final = broker.send(proof.message.clone()).await?;
    proof.check_broker::<H>(&server_final)
}

/// Enough for a nonce or a salt.
pub(crate) fn random_bytes() -> Result<[u8; 24]> {
    let mut random = [0; 24];
    getrandom::fill(&mut random).map_err(|cause| {
        Error::new(ErrorKind::Unsupported, format!("the system gives no random bytes: {cause}"))
    })?;
    Ok(random)
}

pub(crate) fn salted_password<H: EagerHash>(
    password: &str,
    salt: &[u8],
    iterations: u32,
) -> Vec<u8> {
    let mut salted = vec![0; <H as hmac::digest::Digest>::output_size()];
    pbkdf2::pbkdf2_hmac::<H>(password.as_bytes(), salt, iterations, &mut salted);
    salted
}

struct ClientFirst {
    message: String,
    nonce: String,
}

struct ClientFinal {
    message: String,
    transcript: String,
    server_key: Vec<u8>,
}

impl ClientFirst {
    fn new(username: &str, nonce: String, is_delegation_token: bool) -> Self {
        let username = username.replace('=', "=3D").replace(',', "=2C");
        let extension = if is_delegation_token { ",tokenauth=true" } else { "" };
        Self { message: format!("n={username},r={nonce}{extension}"), nonce }
    }

    fn answer<H: EagerHash>(&self, password: &str, challenge: &[u8]) -> Result<ClientFinal> {
        let malformed = || failure("the broker's challenge is malformed");
        let challenge = str::from_utf8(challenge).map_err(|_| malformed())?;
        let mut fields = challenge.split(',');
        let mut field =
            |name| fields.next().and_then(|f| f.strip_prefix(name)).ok_or_else(malformed);
        let nonce = field("r=")?;
        let salt = BASE64_STANDARD.decode(field("s=")?).map_err(|_| malformed())?;
        let iterations: u32 = field("i=")?.parse().map_err(|_| malformed())?;
        if nonce.strip_prefix(&self.nonce).is_none_or(str::is_empty) {
            return Err(failure("the broker's nonce does not extend the client's"));
        }
        if !ITERATIONS.contains(&iterations) {
            return Err(failure(format!(
                "the broker asks for {iterations} iterations, outside {ITERATIONS:?}"
            )));
        }

        let salted = salted_password::<H>(password, &salt, iterations);
        let without_proof = format!("c=biws,r={nonce}");
        let transcript = format!("{},{challenge},{without_proof}", self.message);
        let client_key = sign::<H>(&salted, "Client Key");
        let signature = sign::<H>(&H::digest(&client_key), &transcript);
        let proof: Vec<u8> = client_key.iter().zip(signature).map(|(a, b)| a ^ b).collect();
        Ok(ClientFinal {
            message: format!("{without_proof},p={}", BASE64_STANDARD.encode(proof)),
            transcript,
            server_key: sign::<H>(&salted, "Server Key"),
        })
    }
}

impl ClientFinal {
    /// The broker proves in turn that it knows the password.
    fn check_broker<H: EagerHash>(&self, server_final: &[u8]) -> Result<()> {
        let server_final = server_final.split(|&byte| byte == b',').next().unwrap_or_default();
        if let Some(reason) = server_final.strip_prefix(b"e=") {
            let reason = reason[..reason.len().min(100)].escape_ascii();
            return Err(failure(format!("the credentials were refused: {reason}")));
        }
        let signature =
            server_final.strip_prefix(b"v=").and_then(|v| BASE64_STANDARD.decode(v).ok());
        mac::<H>(&self.server_key, &self.transcript)
            .verify_slice(&signature.unwrap_or_default())
            .map_err(|_| failure("the broker's signature is wrong, so it may be an impostor"))
    }
}

fn mac<H: EagerHash>(key: &[u8], text: impl AsRef<[u8]>) -> Hmac<H> {
    Hmac::<H>::new_from_slice(key).expect("HMAC takes a key of any length").chain_update(text)
}

pub(super) fn sign<H: EagerHash>(key: &[u8], text: impl AsRef<[u8]>) -> Vec<u8> {
    mac::<H>(key, text).finalize().into_bytes().to_vec()
}

fn failure(message: impl Into<std::borrow::Cow<'static, str>>) -> Error {
    Error::new(ErrorKind::Authentication, message)
}

#[cfg(test)]
mod tests {
    use sha2::Sha256;

    use super::*;

    // The example of RFC 7677.
    const NONCE: &str = "rOprNGfwEbeRWgbNEkqO";
    const BOTH_NONCES: &str = "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
    const SALT: &str = "W22ZaJ0SNY7soEsUEjb6gQ==";

    fn answer(challenge: &str) -> Result<ClientFinal> {
        ClientFirst::new("user", NONCE.to_owned(), false)
            .answer::<Sha256>("pencil", challenge.as_bytes())
    }

    #[test]
    fn the_published_example_gives_the_published_proofs() {
        let proof = answer(&format!("r={BOTH_NONCES},s={SALT},i=4096")).unwrap();
        assert_eq!(
            proof.message,
            format!("c=biws,r={BOTH_NONCES},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=")
        );
        proof.check_broker::<Sha256>(b"v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=").unwrap();
    }

    #[test]
    fn a_broker_that_does_not_prove_itself_is_refused() {
        let proof = answer(&format!("r={BOTH_NONCES},s={SALT},i=4096")).unwrap();
        for server_final in
            ["v=7rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=", "v=6rri", "v=", "", "e=no"]
        {
            let error = proof.check_broker::<Sha256>(server_final.as_bytes()).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Authentication, "{server_final}");
        }
    }

    #[test]
    fn an_unsafe_or_malformed_challenge_gets_no_proof() {
        for (challenge, reason) in [
            (format!("r=x{BOTH_NONCES},s={SALT},i=4096"), "nonce"),
            (format!("r={NONCE},s={SALT},i=4096"), "nonce"),
            (format!("r={BOTH_NONCES},s={SALT},i=1"), "iterations"),
            (format!("r={BOTH_NONCES},s={SALT},i=2000000000"), "iterations"),
            (format!("r={BOTH_NONCES},s=!,i=4096"), "malformed"),
            (format!("m=ext,r={BOTH_NONCES},s={SALT},i=4096"), "malformed"),
            (String::new(), "malformed"),
        ] {
            let error = answer(&challenge).err().unwrap();
            assert!(error.to_string().contains(reason), "{challenge}: {error}");
        }
    }

    #[test]
    fn user_names_are_escaped_and_nonces_never_repeat() {
        assert_eq!(ClientFirst::new("a=b,c", "x".to_owned(), false).message, "n=a=3Db=2Cc,r=x");
        assert_eq!(ClientFirst::new("id", "x".to_owned(), true).message, "n=id,r=x,tokenauth=true");
        assert_ne!(random_bytes().unwrap(), random_bytes().unwrap());
    }
}
