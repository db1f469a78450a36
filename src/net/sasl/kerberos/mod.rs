//! Kerberos, as the SASL mechanism GSSAPI (RFC 4752).
//!
//! picky-krb has the messages and the usual ciphers. The crates that are whole clients could not be
//! used: `docs/architecture.md` says why.

mod ccache;
mod conf;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod gss;
mod kdc;
mod key;
mod keytab;
mod messages;
mod principal;
mod properties;
mod refusal;
mod sha2_cipher;
mod tickets;
mod transport;

use tickets::Tickets;

use super::{BoxError, Exchange, Mechanism};
use crate::error::{ErrorKind, Result};

pub(super) struct Kerberos(Tickets);

impl Mechanism for Kerberos {
    fn name(&self) -> &str {
        "GSSAPI"
    }

    async fn authenticate(&self, broker: &mut Exchange<'_>) -> Result<(), BoxError> {
        let host = broker.host().to_owned();
        let ticket = self.0.for_broker(&host).await?;
        let outcome = gss::authenticate(&ticket, broker).await;
        Ok(outcome.map_err(|error| match error.kind() {
            ErrorKind::Authentication => {
                self.0.forget(&host);
                error.advise(format_args!(
                    "check that the broker has the current key of {}, and that its clock is right",
                    ticket.server
                ))
            }
            _ => error,
        })?)
    }
}
