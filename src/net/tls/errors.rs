//! What rustls reports, put as what is wrong and what to change.

use std::io;

use rustls::{AlertDescription as Alert, CertificateError};

use crate::error::{Error, ErrorKind};

const SET_CA: &str = "set ssl.ca.location to the certificate of the CA that signed it";

pub(super) fn of_handshake(cause: io::Error) -> Error {
    if let Some(refusal) = refusal_of_client(&cause) {
        return refusal;
    }
    let tls = |message| Error::new(ErrorKind::Tls, message);
    match rustls_cause(&cause) {
        Some(rustls::Error::InvalidCertificate(fault)) => of_certificate(fault),
        Some(rustls::Error::InvalidMessage(_)) => tls("the peer does not speak TLS")
            .advise("use a TLS listener's port, or set security.protocol to match this one"),
        Some(rustls::Error::AlertReceived(Alert::HandshakeFailure | Alert::ProtocolVersion)) => {
            tls("the peer refused the TLS handshake (it may want a client certificate, or other \
                 versions or cipher suites)")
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
    Some(
        Error::new(ErrorKind::Tls, message).advise(
            "check ssl.certificate.location and ssl.key.location, or ssl.keystore.location",
        ),
    )
}

fn of_certificate(fault: &CertificateError) -> Error {
    use CertificateError as Fault;
    let (problem, advice) = match (fault, webpki_cause(fault)) {
        (Fault::UnknownIssuer, _) => ("is signed by an unknown CA".to_owned(), SET_CA),
        (Fault::BadSignature, _) => (
            "is not signed by the trusted CA of that name, or the key is too weak".to_owned(),
            SET_CA,
        ),
        (Fault::Expired | Fault::ExpiredContext { .. }, _) => {
            (format!("has expired ({fault})"), "renew it, or check this machine's clock")
        }
        (Fault::NotValidYet | Fault::NotValidYetContext { .. }, _) => {
            (format!("is not valid yet ({fault})"), "check this machine's clock")
        }
        (Fault::NotValidForName | Fault::NotValidForNameContext { .. }, _) => (
            format!("does not fit the host name ({fault})"),
            "the host that is dialled must be among its subject alternative names",
        ),
        (Fault::Revoked, _) => ("has been revoked".to_owned(), "replace it"),
        (_, Some(webpki::Error::CaUsedAsEndEntity)) => {
            ("is self-signed or a CA's".to_owned(), "set ssl.ca.location to it, if you trust it")
        }
        (_, Some(webpki::Error::UnsupportedCertVersion)) => {
            ("is not X.509 v3".to_owned(), "issue it again with subject alternative names")
        }
        _ => (format!("is refused ({fault})"), "check it, its chain and any revocation lists"),
    };
    Error::new(ErrorKind::Tls, format!("the peer's certificate {problem}")).advise(advice)
}

fn rustls_cause(cause: &io::Error) -> Option<&rustls::Error> {
    cause.get_ref()?.downcast_ref()
}

pub(super) fn webpki_cause(fault: &CertificateError) -> Option<&webpki::Error> {
    match fault {
        CertificateError::Other(other) => other.0.downcast_ref(),
        _ => None,
    }
}
