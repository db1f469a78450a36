//! What to change when a connection fails. The library's errors say that themselves where the cause
//! is certain, as for a certificate, so this adds only what they lack.

use std::error::Error as _;

use milena::probe::Step;
use milena::{Error, ErrorCode, ErrorKind};

use super::finding::{Finding, Subject};

pub(super) const ADVERTISE: &str =
    "set the broker's advertised.listeners to an address that reaches it from here";

pub(super) fn bad_config(error: &anyhow::Error) -> Finding {
    // The text of the library's errors has their causes already.
    let own = error.chain().position(|cause| cause.is::<Error>()).map_or(usize::MAX, |at| at + 1);
    let causes = Vec::from_iter(error.chain().take(own).map(ToString::to_string));
    Subject::Config.fail(causes.join(": "))
}

pub(super) fn at_bootstrap(subject: Subject, step: Step, error: &Error) -> Finding {
    let advice = match (step, error.kind()) {
        (Step::Dns, _) => Some("check the name's spelling, and this machine's DNS or VPN"),
        (Step::Tcp, ErrorKind::Timeout) => {
            Some("check that the host is up, and that no firewall drops this port")
        }
        (Step::Tcp, _) => Some("check that the broker runs, and has this port in its listeners"),
        _ => once_connected(step, error),
    };
    Finding { advice: advice.map(str::to_owned), ..subject.fail(message(step, error)) }
}

/// The settings have worked at a bootstrap address, so the fault is at this broker or on the way.
pub(super) fn at_advertised(subject: Subject, step: Step, error: &Error) -> Finding {
    let advice = match (step, error.code()) {
        (Step::Dns, _) => format!("{ADVERTISE}, or make the name resolve here"),
        (Step::Tcp, _) => format!("{ADVERTISE}, or open or forward this port"),
        (_, Some(ErrorCode::INCONSISTENT_CLUSTER_ID | ErrorCode::REBOOTSTRAP_REQUIRED)) => {
            format!("{ADVERTISE}; with a port-forward, forward this address too")
        }
        _ => "the same settings work at the bootstrap address, so check this broker's listener \
              and its advertised.listeners"
            .to_owned(),
    };
    subject.fail(message(step, error)).advise(advice)
}

fn once_connected(step: Step, error: &Error) -> Option<&'static str> {
    Some(match (step, error.kind(), error.code()) {
        (_, _, Some(ErrorCode::UNSUPPORTED_SASL_MECHANISM)) => {
            "set sasl.mechanism to one that it offers"
        }
        (_, _, Some(ErrorCode::SASL_AUTHENTICATION_FAILED)) => {
            "check the user and password, or the token, and that they are for this sasl.mechanism"
        }
        (Step::Sasl, ErrorKind::Timeout, _) => {
            "check the token endpoint or KDC, if there is one, or raise --timeout"
        }
        (Step::Tls | Step::ApiVersions, ErrorKind::Timeout, _) => {
            "the port is open but silent; check that it is Kafka's, and what any proxy leads to"
        }
        (Step::Tls, ErrorKind::Connection, _) => {
            "check that the port is a TLS listener, and whether it wants a client certificate"
        }
        (Step::Identity, ErrorKind::Unsupported, _) => {
            "this looks like a controller's listener; use a port in a broker's advertised.listeners"
        }
        (Step::Identity, ..) => "look in the broker's log, or raise --timeout if it is only slow",
        _ => return None,
    })
}

fn message(step: Step, error: &Error) -> String {
    match (step, error.source()) {
        // The library says "cannot connect", which here would point to the next step.
        (Step::Dns, Some(cause)) => format!("the name does not resolve: {cause}"),
        _ => error.to_string(),
    }
}
