//! Passwords, keys and tokens.

use std::fmt;
use std::sync::Arc;

/// Text that `Debug` does not show.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Secret(Arc<str>);

impl Secret {
    pub(crate) fn new(text: impl AsRef<str>) -> Self {
        Self(text.as_ref().into())
    }

    pub(crate) fn expose(&self) -> &str {
        &self.0
    }

    /// For a setting that is kept beside secrets, and is none itself.
    pub(crate) fn into_text(self) -> String {
        self.expose().to_owned()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}
