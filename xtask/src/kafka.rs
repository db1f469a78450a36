//! `cargo xtask kafka up` and `down`.

use anyhow::Result;
use kafka_launcher::{DEFAULT_VERSION, Spec};

use crate::workspace;

#[derive(clap::Subcommand)]
pub(crate) enum Action {
    /// Start a new cluster in the background, and print its bootstrap address as the last line.
    Up {
        /// The Kafka release, as Maven Central names it.
        #[arg(long, default_value = DEFAULT_VERSION)]
        version: String,
        /// How many brokers. From three on, topics have three replicas and a minimum ISR of two.
        #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=9))]
        brokers: u8,
    },
    /// Stop every cluster that `up` started from this checkout, and delete its data.
    Down,
}

pub(crate) fn run(action: Action) -> Result<()> {
    let home = workspace::kafka_home();
    match action {
        Action::Up { version, brokers } => {
            let cluster = Spec::new().version(&version).brokers(brokers).start_detached(&home)?;
            eprintln!("Apache Kafka {version} is up, with its logs in {}", cluster.dir().display());
            println!("{}", cluster.bootstrap());
        }
        Action::Down => {
            eprintln!("Kafka processes stopped: {}", kafka_launcher::stop_detached(&home)?);
        }
    }
    Ok(())
}
