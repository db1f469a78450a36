//! The `--watch` option.

use std::time::Duration;

use anyhow::Result;
use serde_json::Value;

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
            let text = || if clears { [CLEAR_SCREEN, &text].concat() } else { text };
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
