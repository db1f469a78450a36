//! Choosing among the addresses of one host name.

use std::collections::BTreeMap;
use std::sync::Mutex;

use futures_util::FutureExt;

use super::OVERDUE_AFTER;
use super::race::{HEAD_START, first_success_after};
use crate::config::Address;
use crate::error::{Error, ErrorKind, Result};
use crate::sync::lock;

/// How many failed addresses an error names.
const NAMED_FAILURES: usize = 8;
/// Brokers that come and go under new names must not make the map grow without end.
const REMEMBERED_HOSTS: usize = 1024;

/// Where the next dial of each host name begins.
#[derive(Default)]
pub(super) struct Addresses(Mutex<BTreeMap<Address, FirstAddress>>);

#[derive(Clone)]
struct FirstAddress {
    address: String,
    has_worked: bool,
}

impl Addresses {
    /// Gives the outcome of the first `attempt` that succeeds at one of the host's `addresses`.
    pub(super) async fn try_each<T, F: Future<Output = Result<T>> + Send>(
        &self,
        host: &Address,
        mut addresses: Vec<String>,
        attempt: impl Fn(String) -> F + Sync,
    ) -> Result<T> {
        let start = lock(&self.0).get(host).cloned();
        let mut head_start = HEAD_START;
        if let Some(start) = start
            && let Some(index) = addresses.iter().position(|address| *address == start.address)
        {
            addresses.rotate_left(index);
            // A handshake over a long link is slow, and should not start a second one each time.
            head_start = if start.has_worked { OVERDUE_AFTER } else { HEAD_START };
        }

        let attempts = addresses.iter().enumerate().map(|(index, address)| {
            let attempt = &attempt;
            let numbered = async move {
                let outcome = attempt(address.clone()).await;
                outcome.map(|ready| (index, ready)).map_err(|error| (index, error))
            };
            numbered.boxed()
        });
        match first_success_after(head_start, attempts.collect()).await {
            Ok((index, ready)) => {
                self.begin_next_at(host, addresses.get(index), true);
                Ok(ready)
            }
            Err(mut failures) => {
                // The later addresses got the least time before the deadline, so start halfway down
                // the list next time.
                self.begin_next_at(host, addresses.get(addresses.len() / 2), false);
                failures.sort_by_key(|(index, _)| *index);
                let named = failures.into_iter().map(|(index, error)| (&*addresses[index], error));
                Err(combine(host, named.collect()))
            }
        }
    }

    fn begin_next_at(&self, host: &Address, address: Option<&String>, has_worked: bool) {
        let mut starts = lock(&self.0);
        if starts.len() >= REMEMBERED_HOSTS {
            starts.clear();
        }
        let start = address.map(|address| FirstAddress { address: address.clone(), has_worked });
        starts.extend(start.map(|start| (host.clone(), start)));
    }
}

/// The most specific failure decides the error's kind: a permanent one, or else one with a broker's
/// code. The others are listed in its text.
fn combine(host: &Address, mut failures: Vec<(&str, Error)>) -> Error {
    failures.sort_by_key(|(_, error)| (!error.is_retriable(), error.code().is_some()));
    let Some((address, error)) = failures.pop() else {
        return Error::new(ErrorKind::Connection, "the host has no address");
    };
    if failures.is_empty() && (address == host.host || address == host.to_string()) {
        return error;
    }
    let others = failures.iter().take(NAMED_FAILURES - 1);
    let others: String =
        others.map(|(address, error)| format!("at {address}: {error}; ")).collect();
    error.context(format_args!("{others}at {address}"))
}
