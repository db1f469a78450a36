//! A token that something else obtains, and hands over as a setting or in a file.

use std::path::PathBuf;

use super::{BoxError, Token, TokenProvider};
use crate::config::{Secret, decode_text};
use crate::error::{Error, Result};
use crate::file;

const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub(super) enum TokenSource {
    Given(Secret),
    /// Read each time, since whatever writes it also renews it.
    File(PathBuf),
}

impl TokenSource {
    /// Java takes the path as it is written, with no percent-decoding.
    pub(super) fn from_file_url(url: &str) -> Option<Self> {
        let (scheme, path) = url.split_once(':')?;
        let path =
            ["//localhost", "//"].iter().find_map(|host| path.strip_prefix(host)).unwrap_or(path);
        scheme.eq_ignore_ascii_case("file").then(|| Self::File(path.into()))
    }

    /// A failure is retriable: the file may not have been written yet, or be half written.
    pub(super) async fn read(&self) -> Result<Secret> {
        let path = match self {
            Self::Given(token) => return Ok(token.clone()),
            Self::File(path) => path.clone(),
        };
        let read = move || {
            let problem =
                |what| Error::config(format!("{} {what}", path.display())).retriable(true);
            let bytes = file::read(&path, MAX_FILE_BYTES);
            let text =
                decode_text(&bytes.map_err(|cause| problem("cannot be read").caused_by(cause))?);
            match text.trim() {
                "" => Err(problem("is empty")),
                token => Ok(Secret::new(token)),
            }
        };
        tokio::task::spawn_blocking(read).await.map_err(Error::from_join)?
    }
}

impl TokenProvider for TokenSource {
    async fn token(&self) -> Result<Token, BoxError> {
        Ok(Token::new(self.read().await?.expose()))
    }
}
