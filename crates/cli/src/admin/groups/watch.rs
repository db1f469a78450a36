//! The `--watch` option.

use std::time::Duration;

use anyhow::Result;
use serde_json::Value;
use terminal_size::{Height, Width, terminal_size};
use unicode_width::UnicodeWidthStr;

use crate::admin::Session;
use crate::stdout::{self, Pipe};

const CLEAR_SCREEN: &[u8] = b"\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub(super) struct Watch {
    /// Show it again and again, until interrupted
    #[arg(short, long)]
    watch: bool,

    /// The time between showings
    #[arg(long, value_name = "SECONDS", default_value_t = 2, requires = "watch")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    interval: u16,
}

/// What to print with `--json`, and what without.
#[derive(Default)]
pub(super) struct Showing {
    pub(super) objects: Vec<Value>,
    pub(super) text: Vec<u8>,
}

impl Watch {
    /// Prints what `look` gives, once or until it has no more to show.
    pub(super) async fn run(
        &self,
        session: &mut Session,
        look: impl AsyncFn(&mut Session) -> Option<Showing>,
    ) -> Result<()> {
        let clears = self.watch && session.stdout.is_terminal();
        let interval = Duration::from_secs(self.interval.into());
        while let Some(Showing { objects, text }) = look(session).await {
            let text = || if clears { screen_of(&text) } else { text };
            if session.print_either(&objects, text)? == Pipe::Closed
                || !self.watch
                || tokio::time::timeout(interval, stdout::closed()).await.is_ok()
            {
                break;
            }
        }
        Ok(())
    }
}

/// More lines than the terminal has would push the heading out of sight.
fn screen_of(text: &[u8]) -> Vec<u8> {
    let Some((Width(width), Height(height))) = terminal_size() else {
        return [CLEAR_SCREEN, text].concat();
    };
    [CLEAR_SCREEN, fitted(&String::from_utf8_lossy(text), width.into(), height.into()).as_bytes()]
        .concat()
}

fn fitted(text: &str, width: usize, height: usize) -> String {
    // One row is for the note, and one for the cursor.
    let (mut room, mut lines) = (height.saturating_sub(2), text.lines().peekable());
    let rows = |line: &str| line.width().div_ceil(width.max(1)).max(1);
    let mut screen = String::new();
    while let Some(line) = lines.next_if(|line| rows(line) <= room) {
        room -= rows(line);
        screen.extend([line, "\n"]);
    }
    match lines.count() {
        0 => screen,
        more => format!("{screen}and {more} more\n"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_screen_keeps_its_heading_and_counts_what_does_not_fit() {
        let text = "head\nwraps twice\nc\nd\n";
        assert_eq!(fitted(text, 5, 6), "head\nwraps twice\nand 2 more\n");
        assert_eq!(fitted(text, 20, 6), text);
    }
}
