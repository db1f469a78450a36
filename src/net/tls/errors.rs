//! What rustls reports, put as what is wrong and what to change.

use std::sync::Arc;
use std::{fmt, io};

use rustls::{AlertDescription as Alert, CertificateError, OtherError};

use super::x509::Fault;
use crate::error::{Error, ErrorKind};

const SET_CA: &str = "set ssl.ca.location to the certificate of the CA that signed it";

pub(in crate::net) fn of_handshake(cause: io::Error) -> Error {
    if let Some(refusal) = refusal_of_client(&cause) {
        return refusal;
    }
    let tls = |message| Error::new(ErrorKind::Tls, message);
    match rustls_cause(&cause) {
        Some(error @ rustls::Error::InvalidCertificate(_)) => tls_error(&error.into()),
        Some(rustls::Error::InvalidMessage(_)) => tls("the peer does not speak TLS")
            .advise("use a TLS listener's port, or set security.protocol to match this one"),
        Some(rustls::Error::AlertReceived(Alert::HandshakeFailure | Alert::ProtocolVersion)) => {
            tls("the peer refused the TLS handshake (it may want a client certificate, or have \
                 only what no feature of milena has, such as a DSA key, TLS before 1.2, or \
                 cipher suites with CBC or without ECDHE)")
            .caused_by(cause)
        }
        // A broker that is shutting down says these.
        None
        | Some(rustls::Error::AlertReceived(
            Alert::CloseNotify | Alert::UserCanceled | Alert::InternalError,
        )) => Error::new(ErrorKind::Connection, "the connection broke in the TLS handshake")
            .caused_by(cause),
        Some(_) => tls("the TLS handshake failed").caused_by(cause),
    }
}

/// The peer's alert about the client's certificate, if that is what this is.
pub(in crate::net) fn refusal_of_client(cause: &io::Error) -> Option<Error> {
    let rustls::Error::AlertReceived(
        alert @ (Alert::BadCertificate
        | Alert::CertificateRequired
        | Alert::CertificateUnknown
        | Alert::CertificateExpired
        | Alert::CertificateRevoked
        | Alert::UnsupportedCertificate
        | Alert::UnknownCA
        | Alert::AccessDenied),
    ) = rustls_cause(cause)?
    else {
        return None;
    };
    let message = format!("the peer wants a client certificate that it trusts ({alert:?})");
    Some(Error::new(ErrorKind::Tls, message).advise(
        "check ssl.certificate.location and ssl.key.location, or ssl.keystore.location; one is \
             sent only if the peer lists an issuer in its chain",
    ))
}

/// Whether the peer's alert, which caused this error, says only that the two could not agree.
pub(in crate::net) fn is_disagreement(error: &Error) -> bool {
    let cause = std::error::Error::source(error).and_then(|source| source.downcast_ref());
    cause.and_then(rustls_cause) == Some(&rustls::Error::AlertReceived(Alert::HandshakeFailure))
}

/// The error, if this handshake failed over an algorithm that the client lacks.
pub(super) fn of_lacking_algorithm(cause: &io::Error) -> Option<Error> {
    let fault = Fault::from(rustls_cause(cause)?);
    matches!(fault, Fault::Lacking(_)).then(|| tls_error(&fault))
}

fn rustls_cause(cause: &io::Error) -> Option<&rustls::Error> {
    cause.get_ref()?.downcast_ref()
}

fn tls_error(fault: &Fault) -> Error {
    Error::new(ErrorKind::Tls, format!("the peer's certificate {fault}"))
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreadable => {
                write!(f, "is malformed, or has constraints that cannot be checked")
            }
            Self::UnknownIssuer => write!(f, "is signed by an unknown CA; {SET_CA}"),
            Self::SelfSigned => write!(
                f,
                "is self-signed, or has the name of its CA; set ssl.ca.location to it, if you trust it"
            ),
            Self::BadSignature => {
                write!(f, "is not signed by the trusted CA of that name; {SET_CA}")
            }
            Self::Lacking(lacking) => write!(f, "or its chain uses {lacking}"),
            Self::Expired { details } => {
                write!(
                    f,
                    "or its CA has expired ({details}); renew it, or check this machine's clock"
                )
            }
            Self::NotValidYet { details } => {
                write!(f, "or its CA is not valid yet ({details}); check this machine's clock")
            }
            Self::NotACa(name) => write!(f, "is under {name}, which may not sign certificates"),
            Self::PathTooLong(name) => write!(f, "is under more CAs than {name} allows"),
            Self::OutsideNameConstraints(name) => {
                write!(f, "has a name that {name} may not sign for")
            }
            Self::NotTheIssuerNamed(name) => {
                write!(f, "is tied to another certificate of {name} than the one at hand; {SET_CA}")
            }
            Self::NotForServers(name) => {
                write!(f, "is not for TLS servers, by the usage of {name}")
            }
            Self::UnknownCriticalExtension { oid } => {
                write!(f, "or its chain has the critical extension {oid}, which is unknown")
            }
            Self::WrongHost { details } => write!(
                f,
                "does not fit the host name ({details}); the host that is dialled must be among \
                 its subject alternative names, or, if it has none, be a name that is its common name"
            ),
            Self::Revoked => write!(f, "has been revoked; replace it"),
            Self::NoCurrentRevocationList => {
                write!(f, "is covered by no current revocation list; check ssl.crl.location")
            }
            Self::OldForm { details } => {
                write!(f, "has an old form ({details}), which ssl.strict.verification refuses")
            }
            Self::OldFormWithoutNamedCa { details } => write!(
                f,
                "is signed by an unknown CA, or by one of the system's or a public one, under which \
                 its old form is not taken ({details}); {SET_CA}"
            ),
            Self::Other { details } => {
                write!(f, "is refused ({details}); check it, its chain and any revocation lists")
            }
        }
    }
}

impl std::error::Error for Fault {}

/// A fault passes through rustls inside its error, and comes out again below.
impl From<Fault> for rustls::Error {
    fn from(fault: Fault) -> Self {
        CertificateError::Other(OtherError(Arc::new(fault))).into()
    }
}

impl From<&rustls::Error> for Fault {
    fn from(error: &rustls::Error) -> Self {
        use CertificateError as Found;
        let rustls::Error::InvalidCertificate(found) = error else {
            return Self::Other { details: error.to_string() };
        };
        let details = found.to_string();
        match found {
            Found::UnknownIssuer => Self::UnknownIssuer,
            Found::BadSignature => Self::BadSignature,
            Found::Expired | Found::ExpiredContext { .. } => Self::Expired { details },
            Found::NotValidYet | Found::NotValidYetContext { .. } => Self::NotValidYet { details },
            Found::NotValidForName | Found::NotValidForNameContext { .. } => {
                Self::WrongHost { details }
            }
            Found::Revoked => Self::Revoked,
            Found::UnknownRevocationStatus => Self::NoCurrentRevocationList,
            Found::Other(other) => other
                .0
                .downcast_ref()
                .cloned()
                .unwrap_or(Self::Other { details: other.0.to_string() }),
            _ => Self::Other { details },
        }
    }
}
