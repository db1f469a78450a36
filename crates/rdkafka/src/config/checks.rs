//! The checks across properties, with librdkafka's error messages, and the defaults that depend on
//! other properties.

use super::NativeClientConfig;
use crate::types::RDKafkaType;

type Checked = Result<(), String>;

fn refuse_if(is_broken: bool, rule: &str) -> Checked {
    if is_broken { Err(rule.to_owned()) } else { Ok(()) }
}

impl NativeClientConfig {
    pub(super) fn finalize(&mut self, role: RDKafkaType) -> Checked {
        refuse_if(
            self.number("reconnect.backoff.max.ms") < self.number("reconnect.backoff.ms"),
            "`reconnect.backoff.max.ms` must be >= `reconnect.backoff.ms`",
        )?;
        self.default_to("allow.auto.create.topics", role == RDKafkaType::RD_KAFKA_PRODUCER);
        match role {
            RDKafkaType::RD_KAFKA_PRODUCER => {
                self.finalize_transactions()?;
                self.finalize_idempotence()?;
                self.finalize_batches()
            }
            RDKafkaType::RD_KAFKA_CONSUMER => {
                self.check_group()?;
                self.finalize_fetches()
            }
        }
    }

    fn finalize_transactions(&mut self) -> Checked {
        if self.text("transactional.id").is_empty() {
            return Ok(());
        }
        let limit = self.number("transaction.timeout.ms");
        self.default_to("enable.idempotence", true);
        self.default_to("socket.timeout.ms", (limit - 100).max(900));
        self.default_to("message.timeout.ms", limit);
        refuse_if(
            !self.flag("enable.idempotence"),
            "`transactional.id` requires `enable.idempotence=true`",
        )?;
        refuse_if(
            self.number("socket.timeout.ms") > limit + 100,
            "`socket.timeout.ms` must be set <= `transaction.timeout.ms` + 100",
        )?;
        refuse_if(
            self.number("message.timeout.ms") > limit,
            "`message.timeout.ms` must be set <= `transaction.timeout.ms`",
        )
    }

    fn finalize_idempotence(&mut self) -> Checked {
        if !self.flag("enable.idempotence") {
            let rule = "`enable.gapless.guarantee` requires `enable.idempotence` to be enabled";
            return refuse_if(self.flag("enable.gapless.guarantee"), rule);
        }
        self.default_to("max.in.flight", 5);
        let rules = [
            (self.number("max.in.flight") > 5, "`max.in.flight` must be set <= 5"),
            (self.number("retries") < 1, "`retries` must be set >= 1"),
            (self.number("acks") != -1, "`acks` must be set to `all`"),
        ];
        rules.into_iter().try_for_each(|(is_broken, rule)| {
            refuse_if(is_broken, &format!("{rule} when `enable.idempotence` is true"))
        })
    }

    fn finalize_batches(&mut self) -> Checked {
        let timeout = self.number("message.timeout.ms") as f64;
        let linger: f64 = self.text("linger.ms").parse().unwrap_or_default();
        refuse_if(
            timeout > 0.0 && timeout <= linger && self.is_set("linger.ms"),
            "`message.timeout.ms` must be greater than `linger.ms`",
        )?;
        self.default_to("sticky.partitioning.linger.ms", (2.0 * linger) as i64);
        self.put("batch.size", self.number("batch.size").min(self.number("message.max.bytes")));
        Ok(())
    }

    fn check_group(&self) -> Checked {
        if self.text("group.protocol") == "consumer" {
            let by_broker = " or share consumer. It is defined broker side";
            let rules = [
                ("session.timeout.ms", by_broker),
                ("partition.assignment.strategy", ". Use `group.remote.assignor` instead"),
                ("group.protocol.type", " or share consumer"),
                ("heartbeat.interval.ms", by_broker),
            ];
            return rules.into_iter().try_for_each(|(key, advice)| {
                let rule =
                    format!("`{key}` is not supported for `group.protocol=consumer`{advice}");
                refuse_if(self.is_set(key), &rule)
            });
        }
        refuse_if(
            self.number("max.poll.interval.ms") < self.number("session.timeout.ms"),
            "`max.poll.interval.ms`must be >= `session.timeout.ms`",
        )?;
        let list = self.text("partition.assignment.strategy");
        let names = Vec::from_iter(list.split(',').map(str::trim).filter(|name| !name.is_empty()));
        let is_eager = |name: &&str| matches!(*name, "range" | "roundrobin");
        if let Some(name) = names.iter().find(|it| !is_eager(it) && **it != "cooperative-sticky") {
            return Err(format!("Unsupported partition.assignment.strategy: {name}"));
        }
        let mixed = format!(
            "All partition.assignment.strategy ({list}) assignors must have the same protocol \
             type, online migration between assignors with different protocol types is not \
             supported"
        );
        refuse_if(names.iter().any(is_eager) && !names.iter().all(is_eager), &mixed)
    }

    fn finalize_fetches(&mut self) -> Checked {
        let message = self.number("message.max.bytes");
        let queue = self.number("queued.max.messages.kbytes") * 1024;
        self.default_to("fetch.max.bytes", self.number("fetch.max.bytes").min(queue).max(message));
        let fetch = self.number("fetch.max.bytes");
        refuse_if(fetch < message, "`fetch.max.bytes` must be >= `message.max.bytes`")?;
        let response = self.number("receive.message.max.bytes").max(fetch + 512);
        self.default_to("receive.message.max.bytes", response);
        refuse_if(
            self.number("receive.message.max.bytes") < fetch + 512,
            "`receive.message.max.bytes` must be >= `fetch.max.bytes` + 512",
        )
    }
}
