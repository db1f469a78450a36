//! The fuzz target for a broker's side of SCRAM.

use sha2::Sha256;

use super::ClientFirst;
use crate::fuzz::Target;

/// The server's first and final messages, on two lines.
pub(crate) const REPLIES: Target = Target { name: "scram", seeds: exchanges, run: answer };

// The example of RFC 7677.
const NONCE: &str = "rOprNGfwEbeRWgbNEkqO";
const CHALLENGE: &str =
    "r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096";
const SERVER_FINAL: &str = "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=";

fn exchanges() -> Vec<Vec<u8>> {
    vec![format!("{CHALLENGE}\n{SERVER_FINAL}").into()]
}

fn answer(input: &[u8]) -> bool {
    let mut lines = input.splitn(2, |&byte| byte == b'\n');
    let (challenge, server_final) =
        (lines.next().unwrap_or_default(), lines.next().unwrap_or_default());
    let proof =
        ClientFirst::new("user", NONCE.to_owned(), false).answer::<Sha256>("pencil", challenge);
    let is_trusted = proof.and_then(|proof| proof.check_broker::<Sha256>(server_final)).is_ok();
    // Nobody can sign another challenge without the password.
    assert!(!is_trusted || challenge == CHALLENGE.as_bytes());
    is_trusted
}
