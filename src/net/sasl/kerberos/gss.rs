//! The exchange with a broker: GSS-API's tokens (RFC 4121), inside SASL (RFC 4752).

use picky_asn1_der::from_bytes;
use picky_krb::data_types::EncApRepPart;
use picky_krb::messages::ApRep;

use super::key::{Key, Usage};
use super::messages::{self, Moment, Proof, Ticket, malformed};
use super::sha2_cipher::is_same;
use crate::error::{Error, ErrorKind, Result};
use crate::net::sasl::Exchange;

/// The identifier of Kerberos 5, in DER.
pub(super) const MECHANISM: [u8; 11] = [6, 9, 0x2a, 0x86, 0x48, 0x86, 0xf7, 0x12, 1, 2, 2];
const REQUEST_TOKEN: [u8; 2] = [1, 0];
pub(super) const REPLY_TOKEN: [u8; 2] = [2, 0];
const WRAP_TOKEN: [u8; 2] = [5, 4];

const MUTUAL_REQUIRED: u32 = 0x2000_0000;
/// This kind of checksum is none: it carries the context's flags.
const FLAGS_CHECKSUM: u32 = 0x8003;
/// Mutual authentication, detection of replays, ordering and integrity.
const CONTEXT_FLAGS: u32 = 2 | 4 | 8 | 32;

const SENT_BY_BROKER: u8 = 1;
const WITH_BROKERS_KEY: u8 = 4;
/// Kafka adds no protection of its own to what follows. That is left to TLS.
const NO_SECURITY_LAYER: u8 = 1;

pub(super) async fn authenticate(ticket: &Ticket, broker: &mut Exchange<'_>) -> Result<()> {
    let (time, sequence) = (Moment::now()?, messages::random_number()?);
    let no_channel_bindings = [&16_u32.to_le_bytes()[..], &[0; 16]].concat();
    let request = ticket.present(Proof {
        usage: Usage::Authenticator,
        options: MUTUAL_REQUIRED,
        checksum: (
            FLAGS_CHECKSUM,
            [no_channel_bindings, CONTEXT_FLAGS.to_le_bytes().into()].concat(),
        ),
        time: time.clone(),
        sequence: Some(sequence),
    })?;
    let reply = broker.send(framed(&[&MECHANISM[..], &REQUEST_TOKEN, &request].concat())).await?;
    let brokers_key = check_reply(&reply, &ticket.key, &time)?;
    let key_flag = if brokers_key.is_some() { WITH_BROKERS_KEY } else { 0 };
    let key = brokers_key.as_ref().unwrap_or(&ticket.key);

    let offer = unwrap(&broker.send(Vec::new()).await?, key, SENT_BY_BROKER | key_flag);
    if offer.ok_or_else(impostor)?.first().is_none_or(|layers| layers & NO_SECURITY_LAYER == 0) {
        return Err(Error::new(
            ErrorKind::Authentication,
            "the broker insists on a security layer",
        ));
    }
    broker.send(wrap(&[NO_SECURITY_LAYER, 0, 0, 0], key, key_flag, sequence)?).await.map(drop)
}

fn impostor() -> Error {
    Error::new(ErrorKind::Authentication, "the broker did not prove that it has its service's key")
}

/// Puts DER's tag for `[APPLICATION 0]` and a length in front.
fn framed(contents: &[u8]) -> Vec<u8> {
    let length = (contents.len() as u32).to_be_bytes();
    let length = &length[(contents.len() as u32).leading_zeros() as usize / 8..];
    [&[0x60, 0x80 | length.len() as u8], length, contents].concat()
}

/// Only the real broker can open the ticket, and so send back the authenticator's time. It may
/// choose a key for the rest.
pub(super) fn check_reply(token: &[u8], key: &Key, sent: &Moment) -> Result<Option<Key>> {
    let [0x60, length, rest @ ..] = token else { return Err(impostor()) };
    let contents = rest.get(length.saturating_sub(0x80).into()..);
    let reply = contents.and_then(|it| it.strip_prefix(&MECHANISM)?.strip_prefix(&REPLY_TOKEN));
    let reply = from_bytes::<ApRep>(reply.ok_or_else(impostor)?).map_err(malformed)?.0;
    let plain = key.decrypt(Usage::ServiceReply, &reply.enc_part.cipher).ok_or_else(impostor)?;
    let echo = from_bytes::<EncApRepPart>(&plain).map_err(malformed)?.0;
    if echo.ctime.0 != sent.second
        || messages::number(&echo.cusec) != messages::number(&sent.micros)
    {
        return Err(impostor());
    }
    echo.subkey.0.map(|key| messages::key(&key)).transpose()
}

/// A token's header as its checksum covers it: with zeros for the checksum's size and the rotation.
fn header(flags: u8, sequence: &[u8]) -> Vec<u8> {
    [&WRAP_TOKEN[..], &[flags, 0xff, 0, 0, 0, 0], sequence].concat()
}

fn wrap(payload: &[u8], key: &Key, flags: u8, sequence: u32) -> Result<Vec<u8>> {
    let mut header = header(flags, &u64::from(sequence).to_be_bytes());
    let checksum = key.checksum(Usage::WrappedByClient, &[payload, &header].concat())?;
    header[5] = checksum.len() as u8;
    Ok([&header, payload, &checksum].concat())
}

/// `None` unless it has these flags and the right checksum.
pub(super) fn unwrap(token: &[u8], key: &Key, flags: u8) -> Option<Vec<u8>> {
    let (given, body) = token.split_first_chunk::<16>()?;
    let [checksum_size, rotation] =
        [4, 6].map(|at| usize::from(u16::from_be_bytes([given[at], given[at + 1]])));
    let mut body = body.to_vec();
    let rotation = rotation.checked_rem(body.len())?;
    body.rotate_left(rotation);
    let (payload, checksum) = body.split_at(body.len().checked_sub(checksum_size)?);
    let header = header(flags, &given[8..]);
    let expected = key.checksum(Usage::WrappedByBroker, &[payload, &header].concat()).ok()?;
    (given[..4] == header[..4] && is_same(&expected, checksum)).then(|| payload.to_vec())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_that_is_changed_anywhere_or_lacks_its_checksum_is_refused() {
        for key_type in [17, 19] {
            let (key, offer) = (Key::new(key_type, &[7; 16]).unwrap(), [1, 0, 0, 0]);
            let bare = header(SENT_BY_BROKER, &[0; 8]);
            let checksum =
                key.checksum(Usage::WrappedByBroker, &[&offer, &bare[..]].concat()).unwrap();
            let mut token = [&bare[..], &offer, &checksum].concat();
            token[5] = checksum.len() as u8;
            assert_eq!(unwrap(&token, &key, SENT_BY_BROKER).unwrap(), offer);
            assert_eq!(unwrap(&[&bare[..], &offer].concat(), &key, SENT_BY_BROKER), None);
            for at in 0..token.len() {
                let mut changed = token.clone();
                changed[at] ^= 1;
                // The rotation is not covered, and 256 is a whole number of turns of 16 or 32 bytes.
                assert!(at == 6 || unwrap(&changed, &key, SENT_BY_BROKER).is_none(), "{at}");
                assert_eq!(unwrap(&token[..at], &key, SENT_BY_BROKER), None);
            }
        }
    }
}
