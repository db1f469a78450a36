//! Headers: those that handler consumers add to a failed record, and the `-H` option.

// `docs/handlers.md` says what each holds.
pub(crate) const ORIGIN_TOPIC: &str = "milena-origin-topic";
pub(crate) const ORIGIN_PARTITION: &str = "milena-origin-partition";
pub(crate) const ORIGIN_OFFSET: &str = "milena-origin-offset";
pub(crate) const ORIGIN_TIMESTAMP: &str = "milena-origin-timestamp";
pub(crate) const ERROR: &str = "milena-error";
pub(crate) const ATTEMPTS: &str = "milena-attempts";
pub(crate) const NOT_BEFORE: &str = "milena-not-before";
pub(crate) const OMITTED: &str = "milena-omitted";

/// `NAME=VALUE`, or `NAME` alone.
#[derive(Debug, Clone)]
pub(crate) struct Header {
    pub(crate) name: String,
    pub(crate) value: Option<String>,
}

impl From<&str> for Header {
    fn from(text: &str) -> Self {
        match text.split_once('=') {
            Some((name, value)) => Self { name: name.into(), value: Some(value.into()) },
            None => Self { name: text.into(), value: None },
        }
    }
}
