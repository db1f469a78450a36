//! What a member asks to read.

use std::collections::BTreeSet;
use std::sync::Arc;

use regex_lite::Regex;

use crate::error::{Error, ErrorKind, Result};
use crate::topic::check_name;

/// Topics by name, by pattern, or both.
#[derive(Debug, Clone)]
pub(crate) struct Subscription {
    pub(super) names: BTreeSet<Arc<str>>,
    pattern: Option<Pattern>,
    excluded: Option<Regex>,
    pub(super) auto_create: bool,
    pub(super) rejoins: bool,
}

#[derive(Debug, Clone)]
struct Pattern {
    text: String,
    anchored: Regex,
}

impl Subscription {
    /// The pattern must match a topic's whole name, as in Java and on the broker.
    pub(crate) fn new(
        topics: impl IntoIterator<Item = impl AsRef<str>>,
        pattern: Option<&str>,
    ) -> Result<Self> {
        let names = topics
            .into_iter()
            .map(|name| check_name(name.as_ref()).map(|()| name.as_ref().into()))
            .collect::<Result<BTreeSet<_>>>()?;
        let pattern = pattern.map(Pattern::new).transpose()?;
        if names.is_empty() && pattern.is_none() {
            return Err(invalid("a subscription needs a topic or a pattern".to_owned()));
        }
        Ok(Self { names, pattern, excluded: None, auto_create: false, rejoins: false })
    }

    /// Whether the broker may create the named topics that are missing.
    pub(crate) fn auto_create(self, auto_create: bool) -> Self {
        Self { auto_create, ..self }
    }

    /// Whether a member of an eager group joins again for it, even if its topics stay the same.
    pub(crate) fn rejoining(self, rejoins: bool) -> Self {
        Self { rejoins, ..self }
    }

    pub(crate) fn excluding(mut self, excluded: Option<Regex>) -> Self {
        self.names.retain(|name| !excluded.as_ref().is_some_and(|it| it.is_match(name)));
        Self { excluded, ..self }
    }

    pub(crate) fn topics(&self) -> impl Iterator<Item = &str> {
        self.names.iter().map(|name| &**name)
    }

    pub(crate) fn pattern(&self) -> Option<&str> {
        self.pattern.as_ref().map(|pattern| pattern.text.as_str())
    }

    pub(crate) fn pattern_matches(&self, topic: &str) -> bool {
        self.pattern.as_ref().is_some_and(|pattern| pattern.anchored.is_match(topic))
            && !self.excluded.as_ref().is_some_and(|excluded| excluded.is_match(topic))
    }
}

impl Pattern {
    fn new(text: &str) -> Result<Self> {
        Ok(Self { text: text.to_owned(), anchored: whole_name(text)? })
    }
}

/// Compiles a pattern so that it matches whole names only.
pub(crate) fn whole_name(text: &str) -> Result<Regex> {
    if text.is_empty() {
        return Err(invalid("the topic pattern is empty".to_owned()));
    }
    // It is compiled alone first, because the brackets around it would balance `a)|(b`.
    Regex::new(text)
        .and_then(|_| Regex::new(&format!("^(?:{text})$")))
        .map_err(|error| invalid(format!("{text:?} is not a valid topic pattern: {error}")))
}

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pattern(text: &str) -> Result<Subscription> {
        Subscription::new([""; 0], Some(text))
    }

    #[test]
    fn a_pattern_matches_whole_names_only() {
        let subscription = pattern("orders|bills-.*").unwrap();
        assert!(subscription.pattern_matches("orders"));
        assert!(subscription.pattern_matches("bills-eu"));
        assert!(!subscription.pattern_matches("orders-retry"));
        assert!(!subscription.pattern_matches("old-bills-eu"));
    }

    #[test]
    fn unusable_subscriptions_are_refused() {
        let refused = [
            pattern(""),
            pattern("("),
            pattern("a)|(b"),
            Subscription::new([""; 0], None),
            Subscription::new(["no spaces"], None),
        ];
        for result in refused {
            assert_eq!(result.unwrap_err().kind(), ErrorKind::InvalidInput);
        }
    }
}
