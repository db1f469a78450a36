//! Kerberos from the options of Java's login module, or from librdkafka's properties.

use std::path::PathBuf;
use std::sync::Arc;

use super::Kerberos;
use super::ccache::CredentialCache;
use super::conf::{Conf, keytab_path};
use super::keytab::Keytab;
use super::principal::Principal;
use super::tickets::{Login, Tickets};
use crate::config::Secret;
use crate::error::Result;
use crate::net::sasl::cache::Timing;
use crate::net::sasl::properties::Sources;

/// They are about prompts, logs and Java's own objects. Tickets are always renewed.
const IDLE_OPTIONS: [&str; 12] = [
    "clearPass",
    "client",
    "debug",
    "doNotPrompt",
    "isInitiator",
    "refreshKrb5Config",
    "renewTGT",
    "renewTicket",
    "storeKey",
    "storePass",
    "tryFirstPass",
    "useFirstPass",
];
const LIBRDKAFKAS_DEFAULT_PRINCIPAL: &str = "kafkaclient";

impl Kerberos {
    pub(in crate::net::sasl) fn from_sources(sources: &mut Sources<'_>) -> Result<Self> {
        let conf = Conf::load()?;
        conf.key_types()?;
        let login = login(sources, &conf)?;
        let service =
            sources.either("sasl.kerberos.service.name", "serviceName")?.map(Secret::into_text);
        let timing = Timing::from_properties(sources.properties);
        Ok(Self(Tickets::new(conf, login, service.unwrap_or("kafka".to_owned()), timing)))
    }
}

fn login(sources: &mut Sources<'_>, conf: &Conf) -> Result<Login> {
    let is_java = sources.jaas.module.is_some();
    let options = &mut sources.jaas.options;
    options.retain(|name, _| !IDLE_OPTIONS.contains(&&**name));
    let mut flag = |name| options.remove(name).map(|it| it.expose().eq_ignore_ascii_case("true"));
    let (uses_keytab, uses_cache) = (flag("useKeyTab"), flag("useTicketCache") == Some(true));
    let cache_name = options.remove("ticketCache").map(Secret::into_text);
    let principal = sources.either("sasl.kerberos.principal", "principal")?.map(Secret::into_text);
    let named_keytab = sources
        .either("sasl.kerberos.keytab", "keyTab")?
        .map(Secret::into_text)
        .map(|it| keytab_path(&it));

    let keytab = match uses_keytab {
        Some(true) => Some(named_keytab.unwrap_or_else(|| conf.default_keytab())),
        Some(false) => None,
        None if uses_cache => None,
        None => named_keytab.or(conf.client_keytab().filter(|path| path.exists())),
    };
    match keytab.filter(|path| !uses_cache || path.exists()) {
        Some(path) => with_keytab(path, principal.as_deref(), conf),
        None => Ok(Login::Cache {
            cache: Arc::new(CredentialCache::named(
                &cache_name.unwrap_or_else(|| conf.cache_name()),
            )?),
            client: principal.map(|name| Principal::parse(&name)),
            insists: is_java,
        }),
    }
}

fn with_keytab(path: PathBuf, name: Option<&str>, conf: &Conf) -> Result<Login> {
    let keytab = Keytab::read(&path)?;
    let text = name.unwrap_or(LIBRDKAFKAS_DEFAULT_PRINCIPAL);
    let named = Principal::parse(text);
    let fitting = keytab.principals().filter(|whole| named.names(whole));
    let found = fitting.min_by_key(|whole| Some(&*whole.realm) != conf.default_realm());
    let first = keytab.principals().next().filter(|_| text == LIBRDKAFKAS_DEFAULT_PRINCIPAL);
    let client = found.or(first).cloned().unwrap_or(named);
    keytab.keys_of(&client).map_err(|error| error.context(path.display()))?;
    conf.kdcs(&client.realm)?;
    Ok(Login::Keytab { path, client })
}
