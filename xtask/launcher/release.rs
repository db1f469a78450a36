//! Kafka's version numbers, and what they mean for running it.

use std::fmt;

use anyhow::{Context, Result};

/// A major and a minor version of Kafka.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release(pub u32, pub u32);

impl Release {
    /// The release of a version as Maven Central names it, such as `3.9.2`.
    pub fn of(version: &str) -> Result<Self> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '.' || c == '-';
        let mut numbers = version.split('.').map_while(|part| part.parse().ok());
        let release = numbers.next().zip(numbers.next()).filter(|_| version.chars().all(is_plain));
        release.map(|(major, minor)| Self(major, minor)).with_context(|| {
            format!("{version:?} is not a Kafka version, such as {}", crate::DEFAULT_VERSION)
        })
    }

    /// KRaft is older than this, but could not hold SCRAM users.
    pub(crate) fn uses_zookeeper(self) -> bool {
        self < Self(3, 5)
    }

    pub(crate) fn scala(self) -> &'static str {
        if self < Self(2, 4) { "2.12" } else { "2.13" }
    }

    pub(crate) fn authorizer(self) -> &'static str {
        match self {
            _ if self < Self(2, 4) => "kafka.security.auth.SimpleAclAuthorizer",
            _ if self.uses_zookeeper() => "kafka.security.authorizer.AclAuthorizer",
            _ => "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        }
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_are_ordered_by_number() {
        assert!(Release::of("2.10.0").unwrap() > Release::of("2.8.2").unwrap());
    }

    #[test]
    fn refuses_a_version_that_is_a_path() {
        for version in ["../4.4.0", "4.4.0/..", "4", ""] {
            let error = Release::of(version).unwrap_err();
            assert!(error.to_string().contains("is not a Kafka version"), "{error}");
        }
    }
}
