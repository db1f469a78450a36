//! A client's tickets: each is fetched when it is needed, and replaced before it ends.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use dns_lookup::AddrInfoHints;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, sleep_until};

use super::ccache::CredentialCache;
use super::conf::Conf;
use super::keytab::Keytab;
use super::messages::Ticket;
use super::principal::Principal;
use super::{kdc, refusal};
use crate::error::{Error, ErrorKind, Result};
use crate::net::sasl::cache::{Cache, Timing};
use crate::sync::lock;

/// Brokers come and go, and the tickets for those that have gone must not pile up.
const MAX_HOSTS: usize = 4096;
const BETWEEN_RENEWALS: Duration = Duration::from_secs(1);
/// It has this value on Linux, macOS, the BSDs and Windows.
const AI_CANONNAME: i32 = 2;

/// Where the ticket-granting ticket comes from. Either file is read again for each.
pub(super) enum Login {
    Keytab {
        path: PathBuf,
        client: Principal,
    },
    /// Another principal's cache is an error if the client `insists`, as Java does. librdkafka gives
    /// its principal only to `kinit`, and uses whichever is in the cache.
    Cache {
        cache: Arc<CredentialCache>,
        client: Option<Principal>,
        insists: bool,
    },
}

pub(super) struct Tickets {
    source: Arc<Source>,
    timing: Timing,
    by_host: Mutex<BTreeMap<String, Arc<Cache<Ticket>>>>,
    /// Dropping it ends the task.
    renewer: Mutex<JoinSet<()>>,
}

struct Source {
    conf: Conf,
    login: Login,
    service_name: String,
    granting: Cache<Ticket>,
    /// The credential cache's ticket, as it was last renewed here.
    renewed: Mutex<Option<Ticket>>,
}

impl Tickets {
    pub(super) fn new(conf: Conf, login: Login, service_name: String, timing: Timing) -> Self {
        let source = Source {
            conf,
            login,
            service_name,
            granting: Cache::new(timing),
            renewed: Mutex::default(),
        };
        Self {
            source: Arc::new(source),
            timing,
            by_host: Mutex::default(),
            renewer: Mutex::default(),
        }
    }

    pub(super) async fn for_broker(&self, host: &str) -> Result<Ticket> {
        let (source, name) = (self.source.clone(), host.to_owned());
        let fetch = async move { source.service_ticket(name).await.map(with_lifetime) };
        let ticket = self.cache_of(host).get(fetch).await?;
        tracing::debug!(client = %ticket.client, server = %ticket.server, "showing a Kerberos ticket");
        self.keep_renewing();
        Ok(ticket)
    }

    /// The broker has refused its ticket, perhaps because its key has changed.
    pub(super) fn forget(&self, host: &str) {
        self.cache_of(host).forget_if(|_| true);
    }

    fn cache_of(&self, host: &str) -> Arc<Cache<Ticket>> {
        let mut by_host = lock(&self.by_host);
        if by_host.len() > MAX_HOSTS {
            by_host.clear();
        }
        by_host.entry(host.to_owned()).or_insert_with(|| Arc::new(Cache::new(self.timing))).clone()
    }

    /// A keytab can log in at any time. A cache's ticket can be renewed only while it lasts, so
    /// that cannot wait for the next connection.
    fn keep_renewing(&self) {
        let mut renewer = lock(&self.renewer);
        renewer.try_join_next();
        if matches!(self.source.login, Login::Cache { .. }) && renewer.is_empty() {
            let source = self.source.clone();
            renewer.spawn(async move {
                while let Some(due) = source.granting.stale_at() {
                    sleep_until(due.max(Instant::now() + BETWEEN_RENEWALS)).await;
                    let _reported_at_the_next_dial = source.granting_ticket().await;
                }
            });
        }
    }
}

fn with_lifetime(ticket: Ticket) -> (Ticket, Duration) {
    let lifetime = ticket.time_left();
    (ticket, lifetime)
}

impl Source {
    async fn granting_ticket(self: &Arc<Self>) -> Result<Ticket> {
        let this = self.clone();
        self.granting.get(async move { this.log_in().await.map(with_lifetime) }).await
    }

    async fn log_in(&self) -> Result<Ticket> {
        match &self.login {
            Login::Keytab { path, client } => {
                let path = path.clone();
                let keytab =
                    spawn_blocking(move || Keytab::read(&path)).await.map_err(Error::from_join)?;
                // It was readable when the client was built, so it is probably being replaced.
                let keys =
                    keytab.and_then(|it| it.keys_of(client)).map_err(|it| it.retriable(true))?;
                kdc::log_in(&self.conf, client, &keys).await
            }
            Login::Cache { cache, client, insists } => {
                let cache = cache.clone();
                let stored =
                    spawn_blocking(move || cache.ticket()).await.map_err(Error::from_join)?;
                // A client that has been running waits for a `kinit` that is late.
                let has_run = lock(&self.renewed).is_some();
                let ticket = self.newest_from_cache(stored).await;
                let ticket =
                    ticket.map_err(|error| if has_run { error.retriable(true) } else { error })?;
                if let Some(client) = client.as_ref().filter(|it| !it.names(&ticket.client)) {
                    let conflict = format!(
                        "the credential cache is of the principal {}, not of {client}",
                        ticket.client
                    );
                    if *insists {
                        return Err(Error::new(ErrorKind::Authentication, conflict));
                    }
                    tracing::warn!("{conflict}");
                }
                Ok(lock(&self.renewed).insert(ticket).clone())
            }
        }
    }

    /// Takes a newer ticket that `kinit` has left, or else renews the one in use.
    async fn newest_from_cache(&self, stored: Result<Ticket>) -> Result<Ticket> {
        let in_use = lock(&self.renewed).clone().filter(|it| !it.time_left().is_zero());
        let ticket = match (stored, in_use) {
            (Ok(stored), Some(in_use)) if stored.end > in_use.end => stored,
            (_, Some(in_use)) => self.renewed_if_possible(in_use).await,
            (stored, None) => stored?,
        };
        if ticket.time_left().is_zero() {
            let message =
                format!("the ticket of {} in the credential cache has expired", ticket.client);
            return Err(Error::new(ErrorKind::Authentication, message).advise("run kinit"));
        }
        Ok(ticket)
    }

    async fn renewed_if_possible(&self, ticket: Ticket) -> Ticket {
        if ticket.renewable_until <= ticket.end {
            return ticket;
        }
        kdc::renew(&self.conf, &ticket).await.unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot renew the Kerberos ticket");
            ticket
        })
    }

    /// The host's name as it was dialled goes first, and then the names that DNS has for it.
    async fn service_ticket(self: Arc<Self>, host: String) -> Result<Ticket> {
        let granting = self.granting_ticket().await?;
        let outcome = self.for_host(&granting, &host).await;
        if outcome.as_ref().is_err_and(refusal::is_unknown_service)
            && self.conf.allows("dns_canonicalize_hostname")
        {
            let looks_up_addresses = self.conf.allows("rdns");
            let names = spawn_blocking(move || other_names(&host, looks_up_addresses));
            for name in names.await.map_err(Error::from_join)? {
                match self.for_host(&granting, &name).await {
                    Err(error) if refusal::is_unknown_service(&error) => {}
                    other => return other,
                }
            }
        }
        if let Err(error) = &outcome
            && error.kind() == ErrorKind::Authentication
            && !refusal::is_unknown_service(error)
        {
            self.granting.forget_if(|kept| kept.der == granting.der);
        }
        outcome
    }

    /// For a host that `krb5.conf` does not place, MIT's client asks in the client's realm, and
    /// Java's in the default one.
    async fn for_host(&self, granting: &Ticket, host: &str) -> Result<Ticket> {
        let host = host.trim_end_matches('.').to_ascii_lowercase();
        let in_realm = async |realm| {
            let service = Principal::service(&self.service_name, &host, realm);
            kdc::service_ticket(&self.conf, granting.clone(), &service).await
        };
        if let Some(realm) = self.conf.realm_of(&host) {
            return in_realm(realm).await;
        }
        let own = &*granting.client.realm;
        match (in_realm(own).await, self.conf.default_realm().filter(|&default| default != own)) {
            (Err(error), Some(default)) if refusal::is_unknown_service(&error) => {
                in_realm(default).await
            }
            (outcome, _) => outcome,
        }
    }
}

/// The name that `host` is an alias of, and the name of its address.
fn other_names(host: &str, looks_up_addresses: bool) -> Vec<String> {
    let hints = AddrInfoHints { flags: AI_CANONNAME, ..AddrInfoHints::default() };
    let found = dns_lookup::getaddrinfo(Some(host), None, Some(hints));
    let Some(found) = found.into_iter().flatten().flatten().next() else { return Vec::new() };
    // An address has no other way to a name, and Java looks one up whatever `rdns` says.
    let looks_up = looks_up_addresses || host.parse::<IpAddr>().is_ok();
    let reverse = looks_up.then(|| dns_lookup::lookup_addr(&found.sockaddr.ip()).ok()).flatten();
    let mut names =
        Vec::from_iter(found.canonname.into_iter().chain(reverse).filter(|it| it != host));
    names.dedup();
    names
}
