//! Reads a password, which is never an argument, since other processes can see those.

use std::io::{self, IsTerminal};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::text_file::{self, STDIN};

const LONGEST: usize = 4096;

pub(super) async fn read(path: &Path) -> Result<String> {
    ensure!(
        path != Path::new(STDIN) || !io::stdin().is_terminal(),
        "a terminal would show the password; pipe it in, or pass --password-file FILE"
    );
    let (text, source) = (text_file::read(path, LONGEST).await?, text_file::name(path));
    let mut lines = text.split(['\r', '\n']).filter(|line| !line.trim().is_empty());
    let password = lines.next().with_context(|| format!("{source} holds no password"))?;
    ensure!(
        lines.next().is_none() && !password.contains(char::is_control),
        "{source} must hold only the password, on one line and with no control characters"
    );
    if password.trim() != password {
        crate::report("the password starts or ends with a space, which is kept as part of it");
    }
    Ok(password.to_owned())
}
