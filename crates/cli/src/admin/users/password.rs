//! Reads a password, which is never an argument, since other processes can see those.

use std::io::{self, IsTerminal};
use std::path::Path;

use anyhow::{Result, ensure};

use crate::admin::text_file::{self, STDIN};

const LONGEST: usize = 4096;

pub(super) async fn read(path: &Path) -> Result<String> {
    ensure!(
        path != Path::new(STDIN) || !io::stdin().is_terminal(),
        "a terminal would show the password; pipe it in, or pass --password-file FILE"
    );
    let (text, source) = (text_file::read(path, LONGEST).await?, text_file::name(path));
    let password = text.trim_matches(['\r', '\n']);
    ensure!(!password.is_empty(), "{source} holds no password");
    ensure!(
        !password.contains(char::is_control),
        "{source} must hold only the password, on one line and with no control characters"
    );
    if password.trim() != password {
        crate::report("the password starts or ends with a space, which is kept as part of it");
    }
    Ok(password.to_owned())
}
