//! Prints a topic's values, over TLS and SCRAM.
//!
//! ```text
//! KAFKA_USER=me KAFKA_PASSWORD=... cargo run --example tls_consumer -- HOST:PORT TOPIC CA_FILE
//! ```

use std::env;
use std::error::Error;

use milena::Client;
use milena::security::{Sasl, Tls};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [brokers, topic, ca_file] = &arguments[..] else {
        return Err("usage: tls_consumer HOST:PORT TOPIC CA_FILE".into());
    };
    let kafka = Client::builder()
        .brokers(brokers)
        .tls(Tls::new().ca_file(ca_file))
        .sasl(Sasl::scram_sha_512(env::var("KAFKA_USER")?, env::var("KAFKA_PASSWORD")?))
        .connect()
        .await?;

    let consumer = kafka.consumer().group("tls-consumer").topics([topic]).build()?;
    loop {
        let batch = match consumer.recv().await {
            Ok(batch) => batch,
            Err(error) if error.is_fatal() => return Err(error.into()),
            Err(error) => {
                eprintln!("{error}");
                continue;
            }
        };
        for record in &batch {
            println!("{}", String::from_utf8_lossy(record.value().unwrap_or_default()));
        }
        batch.done();
    }
}
