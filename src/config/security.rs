//! The properties of TLS and SASL. They are kept as text, and whatever uses one takes it out. One
//! that is left over is an error if it asks for protection, so that no such wish is ever ignored.

use std::collections::BTreeMap;
use std::str::FromStr;

pub(super) use super::security_keys::KEYS;
use super::{Secret, Value};

/// The values that are set, by the first name of their row.
#[derive(Debug, Clone, Default)]
pub(crate) struct Properties {
    values: BTreeMap<&'static str, (Secret, Unused)>,
    /// A setting of another program that turns TLS on.
    expects_tls: Option<String>,
    expects_sasl: Option<String>,
    /// A variable of another program that has to do with protection.
    hint: Option<String>,
    /// Whether Java's tools, in this environment, would take their login from a JAAS file.
    has_jaas_file: bool,
}

/// What becomes of a value that nothing takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Unused {
    Error,
    Warning,
    Nothing,
}

/// How a value is checked and tidied. An empty one unsets its property.
pub(super) enum Kind {
    Text,
    /// With its spaces, as a password.
    Exact,
    Flag,
    /// Up to `i32::MAX`.
    Number,
    /// From 0 to 1.
    Fraction,
    HostCheck,
    OneOf(&'static [&'static str]),
    /// A list of these words changes nothing, and anything else is refused for that reason.
    Only(&'static [&'static str], &'static str),
}

/// What a property does when it is set.
#[derive(Clone, Copy)]
pub(super) enum Role {
    /// It asks for TLS or for a login, unless it has its default.
    Asks,
    /// It only adjusts what another property asks for.
    Adjusts,
}

impl Properties {
    pub(crate) fn take(&mut self, name: &str) -> Option<Secret> {
        debug_assert!(KEYS.iter().any(|key| key.names[0] == name), "no row for {name}");
        self.values.remove(name).map(|(value, _)| value)
    }

    /// For a value that may be shown.
    pub(crate) fn take_text(&mut self, name: &str) -> Option<String> {
        self.take(name).map(Secret::into_text)
    }

    /// For a flag or a number, which was checked when it was set.
    #[cfg_attr(not(any(feature = "tls", feature = "kerberos")), expect(dead_code))]
    pub(crate) fn take_parsed<T: FromStr>(&mut self, name: &str) -> Option<T> {
        self.take(name)?.expose().parse().ok()
    }

    pub(crate) fn has_any_under(&self, prefix: &str) -> bool {
        self.values.keys().any(|name| name.starts_with(prefix))
    }

    /// Gives the name of a wish that nothing has taken, or else warns of what has no effect.
    pub(crate) fn left_over(&self) -> Option<&'static str> {
        let named =
            |wanted| self.values.iter().filter(move |(_, (_, it))| *it == wanted).map(|it| *it.0);
        let wish = named(Unused::Error).next();
        for name in named(Unused::Warning).filter(|_| wish.is_none()) {
            tracing::warn!("{name} has no effect with the other security settings");
        }
        wish
    }

    /// Notes that `setting`, which is another program's, turns these on.
    pub(super) fn expect(&mut self, tls: bool, sasl: bool, setting: &str) {
        for (is_on, expected) in [(tls, &mut self.expects_tls), (sasl, &mut self.expects_sasl)] {
            if is_on {
                *expected = Some(setting.to_owned());
            }
        }
    }

    pub(super) fn hint(&mut self, variable: &str) {
        self.hint = Some(variable.to_owned());
    }

    /// Takes the value of `KAFKA_OPTS`.
    pub(super) fn note_jvm_options(&mut self, options: &str) {
        self.has_jaas_file = options.contains("java.security.auth.login.config");
        if self.has_jaas_file {
            self.hint("the JAAS file in KAFKA_OPTS");
        }
    }

    pub(crate) fn has_jaas_file(&self) -> bool {
        self.has_jaas_file
    }

    /// The setting that expects TLS or SASL where a client would go without, and which of the two.
    /// A mere hint gets a warning.
    pub(crate) fn unmet(&self, has_tls: bool, has_sasl: bool) -> Option<(&str, &'static str)> {
        if let Some(variable) = self.hint.as_ref().filter(|_| !has_tls && !has_sasl) {
            tracing::warn!("{variable} is ignored, and connections have neither TLS nor SASL");
        }
        let tls = self.expects_tls.as_deref().filter(|_| !has_tls).map(|it| (it, "TLS"));
        tls.or(self.expects_sasl.as_deref().filter(|_| !has_sasl).map(|it| (it, "SASL")))
    }

    pub(super) fn store(
        &mut self,
        name: &'static str,
        (kind, role, default): (Kind, Role, &str),
        value: Value<'_>,
    ) -> Result<(), String> {
        let text = match kind {
            // Java's way to turn the check off.
            Kind::HostCheck if value.text().is_empty() => "none",
            // A template that was not filled in must not turn TLS off.
            _ if value.text().is_empty() && name == "security.protocol" => return Ok(()),
            _ if value.text().is_empty() => {
                self.values.remove(name);
                return Ok(());
            }
            Kind::Text => value.text(),
            Kind::Exact => value.raw(),
            Kind::Flag => ["false", "true"][usize::from(value.bool()?)],
            Kind::Number => value.number(0..=i32::MAX).map(|_| value.text())?,
            Kind::Fraction => match value.text().parse() {
                Ok(0.0..=1.0) => value.text(),
                _ => return Err("expected a number from 0 to 1".to_owned()),
            },
            Kind::HostCheck => value.choice(&[("https", "https"), ("none", "none")])?,
            Kind::OneOf(names) => value.choice(&Vec::from_iter(names.iter().map(|&n| (n, n))))?,
            Kind::Only(words, reason) => {
                let is_idle =
                    |it: Value<'_>| words.iter().any(|w| w.eq_ignore_ascii_case(it.text()));
                return if value.list().all(is_idle) { Ok(()) } else { Err(reason.to_owned()) };
            }
        };
        let unused = match role {
            _ if text.eq_ignore_ascii_case(default) => Unused::Nothing,
            Role::Asks => Unused::Error,
            Role::Adjusts => Unused::Warning,
        };
        self.values.insert(name, (Secret::new(text), unused));
        Ok(())
    }
}
