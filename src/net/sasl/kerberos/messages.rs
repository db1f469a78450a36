//! Between plain values and picky-krb's types for the messages of RFC 4120.

use std::time::{Duration, SystemTime};

use chrono::{DateTime, Datelike, NaiveDate, Timelike};
use picky_asn1::bit_string::BitString;
use picky_asn1::date::GeneralizedTime;
use picky_asn1::restricted_string::Ia5String;
use picky_asn1::wrapper::{Asn1SequenceOf, IntegerAsn1, OctetStringAsn1, Optional};
use picky_krb::data_types::{
    Authenticator, AuthenticatorInner, Checksum, EncryptedData, EncryptionKey, KerberosFlags,
    KerberosStringAsn1, KerberosTime, PrincipalName,
};
use picky_krb::messages::{ApReq, ApReqInner};

use super::key::{Key, Usage};
use super::principal::Principal;
use crate::error::{Error, ErrorKind, Result};

pub(super) const VERSION: u32 = 5;

/// A ticket, with the session key and the facts that came with it.
#[derive(Clone)]
pub(super) struct Ticket {
    pub(super) client: Principal,
    pub(super) server: Principal,
    /// Only its server can read it.
    pub(super) der: Vec<u8>,
    pub(super) key: Key,
    pub(super) end: SystemTime,
    pub(super) renewable_until: SystemTime,
}

/// What proves to a ticket's server that the client has the session key now.
pub(super) struct Proof {
    pub(super) usage: Usage,
    pub(super) options: u32,
    /// With the number of its type.
    pub(super) checksum: (u32, Vec<u8>),
    pub(super) time: Moment,
    pub(super) sequence: Option<u32>,
}

impl Ticket {
    pub(super) fn time_left(&self) -> Duration {
        self.end.duration_since(SystemTime::now()).unwrap_or_default()
    }

    /// An AP-REQ.
    pub(super) fn present(&self, proof: Proof) -> Result<Vec<u8>> {
        let (kind, checksum) = proof.checksum;
        let checksum = Checksum {
            cksumtype: integer(kind).into(),
            checksum: OctetStringAsn1(checksum).into(),
        };
        let authenticator = Authenticator::from(AuthenticatorInner {
            authenticator_vno: integer(VERSION).into(),
            crealm: string(&self.client.realm)?.into(),
            cname: name(&self.client)?.into(),
            cksum: some(checksum),
            cusec: proof.time.micros.into(),
            ctime: proof.time.second.into(),
            subkey: Optional(None),
            seq_number: Optional(proof.sequence.map(|number| integer(number).into())),
            authorization_data: Optional(None),
        });
        let authenticator = picky_asn1_der::to_vec(&authenticator).map_err(malformed)?;
        let ticket: picky_krb::data_types::Ticket =
            picky_asn1_der::from_bytes(&self.der).map_err(malformed)?;
        let request = ApReq::from(ApReqInner {
            pvno: integer(VERSION).into(),
            msg_type: integer(14).into(),
            ap_options: flags(proof.options).into(),
            ticket: ticket.into(),
            authenticator: encrypted(&self.key, proof.usage, &authenticator)?.into(),
        });
        picky_asn1_der::to_vec(&request).map_err(malformed)
    }
}

#[derive(Clone)]
pub(super) struct Moment {
    pub(super) second: KerberosTime,
    pub(super) micros: IntegerAsn1,
}

impl Moment {
    pub(super) fn after(wait: Duration) -> Result<Self> {
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() + wait;
        let second = DateTime::from_timestamp(since_1970.as_secs() as i64, 0).and_then(|at| {
            let [month, day, hour, minute, second] =
                [at.month(), at.day(), at.hour(), at.minute(), at.second()].map(|part| part as u8);
            GeneralizedTime::new(at.year().try_into().ok()?, month, day, hour, minute, second)
        });
        let second = second.ok_or_else(|| Error::config("this machine's clock is out of range"))?;
        Ok(Self { second: second.into(), micros: integer(since_1970.subsec_micros()) })
    }

    pub(super) fn now() -> Result<Self> {
        Self::after(Duration::ZERO)
    }
}

/// A date that does not exist counts as long past.
pub(super) fn system_time(at: &KerberosTime) -> SystemTime {
    let day = NaiveDate::from_ymd_opt(at.year().into(), at.month().into(), at.day().into());
    let time = day
        .and_then(|day| day.and_hms_opt(at.hour().into(), at.minute().into(), at.second().into()));
    let seconds = time.and_then(|time| time.and_utc().timestamp().try_into().ok());
    SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.unwrap_or_default())
}

pub(super) fn malformed(cause: picky_asn1_der::Asn1DerError) -> Error {
    Error::new(ErrorKind::Authentication, "a Kerberos message is malformed")
        .caused_by(cause.to_string())
}

/// It is below 2^30, since some peers read such numbers as signed, and count on from them.
pub(super) fn random_number() -> Result<u32> {
    let no_entropy = |cause: getrandom::Error| {
        Error::new(ErrorKind::Unsupported, format!("no random numbers: {cause}"))
    };
    Ok(getrandom::u32().map_err(no_entropy)? >> 2)
}

pub(super) fn some<T, Tagged: From<T>>(value: T) -> Optional<Option<Tagged>> {
    Optional(Some(value.into()))
}

pub(super) fn integer(number: u32) -> IntegerAsn1 {
    let bits_with_sign = 33 - number.leading_zeros() as usize;
    IntegerAsn1(u64::from(number).to_be_bytes()[8 - bits_with_sign.div_ceil(8)..].to_vec())
}

pub(super) fn number(integer: &IntegerAsn1) -> i64 {
    let sign = if integer.0.first().is_some_and(|byte| byte & 0x80 != 0) { -1 } else { 0 };
    integer.0.iter().fold(sign, |number, &byte| number << 8 | i64::from(byte))
}

pub(super) fn flags(bits: u32) -> KerberosFlags {
    BitString::with_bytes(bits.to_be_bytes()).into()
}

pub(super) fn string(text: &str) -> Result<KerberosStringAsn1> {
    let not_ascii = |_| Error::config(format!("the Kerberos name {text:?} is not ASCII"));
    Ia5String::from_string(text.to_owned()).map(Into::into).map_err(not_ascii)
}

pub(super) fn name(principal: &Principal) -> Result<PrincipalName> {
    // Only a name that is typed as a host's service gets a referral from MIT's KDC.
    let name_type = match principal.parts.len() {
        _ if principal.grants_for().is_some() => 2,
        2 => 3,
        _ => 1,
    };
    let parts = principal.parts.iter().map(|part| string(part)).collect::<Result<_>>()?;
    Ok(PrincipalName {
        name_type: integer(name_type).into(),
        name_string: Asn1SequenceOf(parts).into(),
    })
}

pub(super) fn principal(name: &PrincipalName, realm: &KerberosStringAsn1) -> Principal {
    let text =
        |string: &KerberosStringAsn1| String::from_utf8_lossy(string.as_bytes()).into_owned();
    Principal { parts: name.name_string.iter().map(text).collect(), realm: text(realm) }
}

pub(super) fn key(key: &EncryptionKey) -> Result<Key> {
    Key::new(number(&key.key_type), &key.key_value)
}

pub(super) fn encrypted(key: &Key, usage: Usage, plain: &[u8]) -> Result<EncryptedData> {
    let cipher = OctetStringAsn1(key.encrypt(usage, plain)?).into();
    Ok(EncryptedData { etype: integer(key.kind as u32).into(), kvno: Optional(None), cipher })
}
