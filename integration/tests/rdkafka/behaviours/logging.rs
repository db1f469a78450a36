//! What reaches the `log` crate.

use std::sync::LazyLock;

use log::{Level, LevelFilter, Log, Metadata, Record};
use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer};

use super::support::{Notes, POLL, in_group, topic_holding, until};

static LEVELS: LazyLock<Notes<Level>> = LazyLock::new(Notes::default);

/// Notes the level of whatever has librdkafka's target.
struct Logger;

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target() == "librdkafka"
    }

    fn log(&self, record: &Record<'_>) {
        if self.enabled(record.metadata()) {
            LEVELS.push(record.level());
        }
    }

    fn flush(&self) {}
}

/// One test, because a process has one logger.
#[test]
fn logs_have_librdkafkas_target_and_the_level_that_the_logger_had_when_the_config_was_made() {
    let topic = topic_holding(1);
    log::set_logger(&Logger).unwrap();
    log::set_max_level(LevelFilter::Warn);
    let earlier = ClientConfig::new();
    log::set_max_level(LevelFilter::Debug);
    let later = in_group(&topic, &[("debug", "all")]);
    assert!(matches!(earlier.log_level, RDKafkaLogLevel::Warning));
    assert!(matches!(later.log_level, RDKafkaLogLevel::Debug));

    let consumer: BaseConsumer = later.create().unwrap();
    consumer.subscribe(&[&topic]).unwrap();
    until("a debug line", || {
        consumer.poll(POLL);
        LEVELS.all().contains(&Level::Debug).then_some(())
    });
    log::set_max_level(LevelFilter::Off);
}
