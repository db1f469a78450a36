//! One row of the table of properties, and the parsing of its value.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use crate::error::Error;

/// A property that sets something in `S`.
pub(crate) struct Key<S> {
    /// Java's name first, where Java has one, then its other names.
    pub(crate) names: &'static [&'static str],
    /// The default as a user would write it, or nothing where there is none.
    pub(crate) default: &'static str,
    /// A sentence or two for the reference page.
    pub(crate) about: &'static str,
    /// The error says what is wrong with the value. It must not repeat a secret.
    pub(crate) apply: fn(&mut S, Value<'_>) -> Result<(), String>,
}

pub(super) fn apply<S>(
    keys: &[Key<S>],
    settings: &mut S,
    name: &str,
    value: Value<'_>,
) -> Result<bool, String> {
    match keys.iter().find(|key| key.names.contains(&name)) {
        Some(key) => (key.apply)(settings, value).map(|()| true),
        None => Ok(false),
    }
}

pub(super) fn names<S>(keys: &'static [Key<S>]) -> impl Iterator<Item = &'static str> {
    keys.iter().flat_map(|key| key.names).copied()
}

pub(super) fn unknown(name: &str, known: impl Iterator<Item = &'static str>) -> Error {
    let max_edits = name.len().min(100).div_ceil(3);
    unknown_like(name, nearest(&dotted(name), known, max_edits))
}

pub(super) fn unknown_like(name: &str, known: Option<&str>) -> Error {
    let name: String = name.chars().take(100).collect();
    let error = Error::config(format!("unknown property {name:?}"));
    match known {
        Some(known) => error.advise(format_args!("did you mean {known:?}?")),
        None => error,
    }
}

/// The known name that the fewest edits lead to, if they are at most `max_edits`.
pub(super) fn nearest(
    name: &str,
    known: impl Iterator<Item = &'static str>,
    max_edits: usize,
) -> Option<&'static str> {
    let known = known.filter(|known| known.len().abs_diff(name.len()) <= max_edits);
    let (edits, nearest) = known.map(|known| (strsim::osa_distance(name, known), known)).min()?;
    (edits <= max_edits).then_some(nearest)
}

/// `SASL_MECHANISM` as `sasl.mechanism`.
pub(super) fn dotted(name: &str) -> String {
    name.to_ascii_lowercase().replace(['_', '-'], ".")
}

/// A property's text. Every parser ignores the spaces around it, and letter case.
#[derive(Clone, Copy)]
pub(crate) struct Value<'a>(&'a str);

impl<'a> Value<'a> {
    pub(crate) fn new(text: &'a str) -> Self {
        Self(text)
    }

    /// Exactly as given, for passwords.
    pub(crate) fn raw(self) -> &'a str {
        self.0
    }

    pub(crate) fn text(self) -> &'a str {
        self.0.trim()
    }

    /// An empty value unsets the property.
    pub(crate) fn optional(self) -> Option<String> {
        Some(self.text()).filter(|text| !text.is_empty()).map(str::to_owned)
    }

    pub(crate) fn list(self) -> impl Iterator<Item = Value<'a>> {
        self.0.split(',').map(Value).filter(|item| !item.text().is_empty())
    }

    pub(crate) fn bool(self) -> Result<bool, String> {
        match self.text().to_ascii_lowercase().as_str() {
            "true" | "t" | "1" => Ok(true),
            "false" | "f" | "0" => Ok(false),
            _ => Err(self.expected("true or false")),
        }
    }

    pub(crate) fn number<N>(self, range: RangeInclusive<N>) -> Result<N, String>
    where
        N: FromStr + PartialOrd + Display,
    {
        self.text().parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
            self.expected(format_args!("a whole number from {} to {}", range.start(), range.end()))
        })
    }

    /// Java's files often hold `Long.MAX_VALUE` for "never", so long times are cut, not refused.
    pub(crate) fn millis(self) -> Result<Duration, String> {
        let millis = self.text().parse().map_err(|_| self.expected("a number of milliseconds"))?;
        Ok(bounded(Duration::from_millis(millis)))
    }

    pub(crate) fn choice<T: Clone>(self, choices: &[(&str, T)]) -> Result<T, String> {
        match choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(self.text())) {
            Some((_, choice)) => Ok(choice.clone()),
            None => {
                let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
                Err(self.expected(format_args!("one of {}", names.join(", "))))
            }
        }
    }

    pub(crate) fn expected(self, what: impl Display) -> String {
        format!("expected {what}, not {}", quoted_start(self.text()))
    }
}

/// Only a value's first word is shown. Where a line has lost its end, the next may hold a secret.
pub(crate) fn quoted_start(text: &str) -> String {
    let start: String =
        text.chars().take(100).take_while(|c| !c.is_whitespace() && *c != '=').collect();
    format!("{start:?}{}", if start.len() < text.len() { " and more" } else { "" })
}

/// Cuts a caller's time to the 24 days that the protocol's milliseconds can hold, which also keeps
/// sums of times and instants from overflowing.
pub(crate) fn bounded(time: Duration) -> Duration {
    time.min(Duration::from_millis(i32::MAX as u64))
}

/// A time as the protocol writes it.
pub(crate) fn wire_millis(time: Duration) -> i32 {
    i32::try_from(time.as_millis()).unwrap_or(i32::MAX)
}
