//! The errors that a codec of keys or values makes.

use std::error::Error as StdError;
use std::fmt;

use super::{Error, ErrorKind};

/// A parser's message may quote all of its input.
const MAX_CHARS: usize = 2000;

/// The source of every error of the kind [`Registry`](ErrorKind::Registry). A handler may return
/// that error boxed by `anyhow`, which hides its type but not that of its source.
#[derive(Debug)]
pub(crate) struct RegistryFault {
    text: String,
    is_outage: bool,
}

impl RegistryFault {
    pub(crate) fn is_outage(&self) -> bool {
        self.is_outage
    }
}

impl fmt::Display for RegistryFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl StdError for RegistryFault {}

/// For implementations of [`Encode`](crate::typed::Encode) and [`Decode`](crate::typed::Decode).
impl Error {
    /// A key or value that does not fit its type or schema.
    pub fn invalid_data(problem: impl fmt::Display) -> Self {
        Self::new(ErrorKind::InvalidData, shortened(problem))
    }

    /// A schema that is malformed, unknown or incompatible.
    pub fn schema(problem: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Schema, shortened(problem))
    }

    /// A registry that is down. A handler consumer tries the call again, whatever its failure
    /// policy, for as long as that lasts.
    pub fn registry_outage(cause: impl fmt::Display) -> Self {
        Self::of_registry(cause, true)
    }

    /// A registry that refuses the client, as for a wrong password. No record is to blame, so a
    /// handler consumer stops, whatever its failure policy.
    pub fn registry_refusal(cause: impl fmt::Display) -> Self {
        Self::of_registry(cause, false)
    }

    fn of_registry(cause: impl fmt::Display, is_outage: bool) -> Self {
        let fault = RegistryFault { text: shortened(cause), is_outage };
        Self::new(ErrorKind::Registry, "schema registry").retriable(is_outage).caused_by(fault)
    }
}

fn shortened(text: impl fmt::Display) -> String {
    let mut text = text.to_string();
    if let Some((end, _)) = text.char_indices().nth(MAX_CHARS) {
        text.replace_range(end.., "...");
    }
    text
}
