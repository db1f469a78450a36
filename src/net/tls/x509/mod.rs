//! Certificates as Java and OpenSSL read them.
//!
//! rustls takes only what the public web's rules allow. Private CAs issue more, such as the X.509
//! v1 certificates of Kafka's own recipes, so their chains are checked here too.

mod algorithms;
mod certificate;
mod chain;
mod names;
mod pss;
mod revocation;
mod signature;

#[cfg(feature = "rustcrypto")]
pub(super) use algorithms::RsaKey;
pub(super) use algorithms::{Lacking, lacking_in_chain, lacking_key};
pub(super) use certificate::{Certificate, name_as_text};
pub(super) use chain::Authorities;
pub(super) use names::check_host;
pub(super) use revocation::RevocationList;
pub(super) use signature::verify_with_any;

/// Why a broker's certificate is refused. A `String` without a name is a certificate's subject.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Fault {
    /// It holds something that cannot be checked here.
    Unreadable,
    UnknownIssuer,
    SelfSigned,
    BadSignature,
    Lacking(Lacking),
    Expired {
        details: String,
    },
    NotValidYet {
        details: String,
    },
    NotACa(String),
    PathTooLong(String),
    OutsideNameConstraints(String),
    NotTheIssuerNamed(String),
    NotForServers(String),
    UnknownCriticalExtension {
        oid: String,
    },
    WrongHost {
        details: String,
    },
    Revoked,
    NoCurrentRevocationList,
    /// A form that is taken only from a CA that the application names.
    OldForm {
        details: &'static str,
    },
    OldFormWithoutNamedCa {
        details: &'static str,
    },
    Other {
        details: String,
    },
}

impl From<x509_cert::der::Error> for Fault {
    fn from(_: x509_cert::der::Error) -> Self {
        Self::Unreadable
    }
}
