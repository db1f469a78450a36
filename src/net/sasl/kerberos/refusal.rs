//! A KDC's refusal, put as what is wrong and what to change.

use std::time::{Duration, SystemTime};

use picky_asn1::wrapper::Asn1SequenceOf;
use picky_krb::constants::error_codes as code;
use picky_krb::data_types::{EtypeInfo2, PaData};
use picky_krb::messages::{KrbError, KrbErrorInner};

use super::messages::{number, system_time};
use super::principal::Principal;
use crate::error::{Error, ErrorKind};

/// What KDCs and brokers allow by default.
const MAX_SKEW: Duration = Duration::from_secs(300);
const KEY_TYPE_HINTS: i64 = 19;

pub(super) struct Refusal(KrbErrorInner);

pub(super) fn is_too_large_for_udp(reply: &[u8]) -> bool {
    Refusal::in_reply(reply).is_some_and(|it| it.code() == code::KRB_ERR_RESPONSE_TOO_BIG)
}

/// Whether the KDC knows no such service, so that another of its names is worth a try.
pub(super) fn is_unknown_service(error: &Error) -> bool {
    std::error::Error::source(error).and_then(|it| it.downcast_ref())
        == Some(&Code(code::KDC_ERR_S_PRINCIPAL_UNKNOWN))
}

/// The error, if the KDC's clock is too far from this machine's.
fn of_skew(kdc_time: SystemTime, allowed: Duration) -> Option<Error> {
    let (skew, side) = match SystemTime::now().duration_since(kdc_time) {
        Ok(skew) => (skew, "ahead of"),
        Err(behind) => (behind.duration(), "behind"),
    };
    let message =
        format!("clock skew: this machine's clock is {} s {side} the KDC's", skew.as_secs());
    (skew >= allowed)
        .then(|| Error::new(ErrorKind::Authentication, message).advise("set both by NTP"))
}

impl Refusal {
    pub(super) fn in_reply(reply: &[u8]) -> Option<Self> {
        picky_asn1_der::from_bytes::<KrbError>(reply).ok().map(|error| Self(error.0))
    }

    fn code(&self) -> u32 {
        self.0.error_code.0
    }

    /// If it asks for an encrypted timestamp: the types of key that it has for that, best first.
    pub(super) fn wants_timestamp(&self) -> Option<Vec<i64>> {
        let hints = self.0.e_data.0.iter().flat_map(|data| picky_asn1_der::from_bytes(data));
        let hints = hints.flat_map(|list: Asn1SequenceOf<PaData>| list.0);
        let types = (hints.filter(|hint| number(&hint.padata_type) == KEY_TYPE_HINTS))
            .flat_map(|hint| picky_asn1_der::from_bytes::<EtypeInfo2>(&hint.padata_data))
            .flat_map(|entries| entries.0);
        (self.code() == code::KDC_ERR_PREAUTH_REQUIRED)
            .then(|| types.map(|it| number(&it.etype)).collect())
    }

    pub(super) fn explain(&self, client: &Principal, server: &Principal) -> Error {
        let allowed_skew = match self.code() {
            code::KRB_AP_ERR_SKEW => Duration::ZERO,
            code::KDC_ERR_NEVER_VALID | code::KRB_AP_ERR_TKT_EXPIRED | code::KRB_AP_ERR_TKT_NYV => {
                MAX_SKEW
            }
            _ => Duration::MAX,
        };
        if let Some(error) = of_skew(system_time(&self.0.stime), allowed_skew) {
            return error;
        }
        let message = match self.code() {
            code::KDC_ERR_C_PRINCIPAL_UNKNOWN => {
                format!("the KDC does not know the principal {client}")
            }
            code::KDC_ERR_S_PRINCIPAL_UNKNOWN if server.grants_for().is_some() => {
                format!(
                    "the KDC has no {server} to lead to the broker's realm; check [domain_realm]"
                )
            }
            code::KDC_ERR_S_PRINCIPAL_UNKNOWN => format!(
                "the KDC does not know the service {server}; check sasl.kerberos.service.name, and \
                 that the broker is dialled by the host name in its principal"
            ),
            code::KDC_ERR_PREAUTH_FAILED => return wrong_key(client),
            code::KDC_ERR_ETYPE_NOSUPP => {
                format!(
                    "the KDC has no AES key for {client} or {server} of a type that the client has"
                )
            }
            code::KDC_ERR_NAME_EXP => format!("the principal {client} has expired"),
            code::KDC_ERR_CLIENT_REVOKED => format!("the principal {client} is locked"),
            code::KDC_ERR_KEY_EXPIRED => format!("the password of {client} has expired"),
            code::KRB_AP_ERR_TKT_EXPIRED => format!("the ticket of {client} has expired"),
            _ => {
                let text =
                    self.0.e_text.0.as_ref().map(|text| String::from_utf8_lossy(text.as_bytes()));
                format!(
                    "the KDC refuses {client} a ticket for {server} ({:.200})",
                    text.unwrap_or_default().escape_debug().to_string()
                )
            }
        };
        let may_pass =
            matches!(self.code(), code::KRB_AP_ERR_TKT_EXPIRED | code::KDC_ERR_SVC_UNAVAILABLE);
        Error::new(ErrorKind::Authentication, message)
            .caused_by(Code(self.code()))
            .retriable(may_pass)
    }
}

pub(super) fn wrong_key(client: &Principal) -> Error {
    Error::new(ErrorKind::Authentication, format!("the keytab's key for {client} is not the KDC's"))
        .advise("the key may have been changed since the keytab was written")
}

#[derive(Debug, PartialEq, Eq)]
struct Code(u32);

impl std::fmt::Display for Code {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Kerberos error {}", self.0)
    }
}

impl std::error::Error for Code {}
