//! The result of one check, and the wording that several checks share.

use std::fmt::Display;

use milena::probe::{Step, Target};

/// How many items a message lists.
const LISTED: usize = 8;

pub(super) struct Finding {
    pub(super) subject: Subject,
    pub(super) status: Status,
    pub(super) message: String,
    /// What to change, unless the message says so.
    pub(super) advice: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Status {
    Ok,
    /// Most clients work in spite of it.
    Warn,
    Fail,
    Skip,
}

/// What was checked.
#[derive(Clone)]
pub(super) enum Subject {
    Config,
    Bootstrap(Target, Step),
    /// A broker's id, its advertised address, and the last step that was taken there.
    Broker(i32, Option<Target>, Step),
    /// `group`, `transaction` or `share`.
    Coordinator(&'static str),
    Topic(String),
    Group(String),
    /// All that an earlier failure has left unchecked.
    Rest,
}

impl Subject {
    pub(super) fn ok(self, message: impl Display) -> Finding {
        self.found(Status::Ok, message)
    }

    pub(super) fn warn(self, message: impl Display) -> Finding {
        self.found(Status::Warn, message)
    }

    pub(super) fn fail(self, message: impl Display) -> Finding {
        self.found(Status::Fail, message)
    }

    pub(super) fn skip(self, message: impl Display) -> Finding {
        self.found(Status::Skip, message)
    }

    fn found(self, status: Status, message: impl Display) -> Finding {
        Finding { subject: self, status, message: message.to_string(), advice: None }
    }
}

impl Finding {
    pub(super) fn advise(self, advice: impl Display) -> Self {
        Self { advice: Some(advice.to_string()), ..self }
    }
}

/// As in `1 broker` and `3 brokers`.
pub(super) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// As in `partition 1` and `partitions 1, 2`.
pub(super) fn named(noun: &str, items: &[impl Display]) -> String {
    format!("{noun}{} {}", if items.len() == 1 { "" } else { "s" }, listed(items))
}

/// The first few items, and how many more there are.
pub(super) fn listed(items: &[impl Display]) -> String {
    let first = Vec::from_iter(items.iter().take(LISTED).map(ToString::to_string)).join(", ");
    match items.len().saturating_sub(LISTED) {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}
