//! What to make of a key that no client has.
//!
//! Files and environments are shared with other programs, so most such keys are theirs. But a typo
//! would leave a setting at its default, and a wish for protection must not go unheard.

use super::{Config, key, registry};

const SECURITY_PREFIXES: [&str; 5] = ["ssl.", "sasl.", "security.", "enable.ssl.", "https."];

/// Words that other programs put around `ssl`, `tls`, `sasl` or `protocol`, without making it the
/// setting of anything but a Kafka client: `spring.kafka.security.protocol`, `KAFKA_USE_TLS`.
const FILLERS: &str = "admin auth broker cfg client connection consumer enable enabled is kafka \
    mode net override producer properties require required security spring streams use with";
/// How the words begin by which other programs name their certificates and logins.
const PROTECTION_WORDS: &str = "auth cacert cafile cert jaas kerberos keystore keytab krb5 mechanism \
    mtls oauth password sasl scram secret secur ssl tls truststore username";
const OFF: [&str; 11] =
    ["", "0", "disable", "disabled", "f", "false", "n", "no", "none", "off", "plaintext"];

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Foreign {
    /// Another program's way to turn TLS or SASL on or off.
    Switch {
        tls: bool,
        sasl: bool,
    },
    Typo {
        of: &'static str,
    },
    /// It is named like a security setting, and does not turn something off.
    Protection,
    /// It has to do with protection, but may be about another connection.
    Hint,
    Other,
}

/// For a key in a file.
pub(super) fn classify_key(name: &str, value: &str) -> Foreign {
    match classify(name, value) {
        // As in `quarkus.kafka.security.protocol`.
        Foreign::Hint
            if key::dotted(name).contains(".security.protocol") && !name.ends_with(".map") =>
        {
            protocol_switch(value)
        }
        verdict => verdict,
    }
}

/// For the key that a variable stands for. A typo there gets only a warning, so a misspelt
/// protocol must still count as a wish for protection.
pub(super) fn classify_variable(name: &str, value: &str) -> Foreign {
    match classify(name, value) {
        Foreign::Typo { of: "security.protocol" } if !is_security(name) => protocol_switch(value),
        verdict => verdict,
    }
}

fn classify(name: &str, value: &str) -> Foreign {
    let name = key::dotted(name).replace('[', ".").replace(']', "");
    let first_word = value.split_whitespace().next().unwrap_or_default();
    let value = key::dotted(first_word.trim_matches(['"', '\'']));
    let is_on = !OFF.contains(&&*value);
    let is_protocol = ["plaintext", "ssl", "tls", "sasl.plaintext", "sasl.ssl"].contains(&&*value);
    let words =
        Vec::from_iter(name.split('.').filter(|word| !FILLERS.split(' ').any(|it| it == *word)));
    match (&words[..], typo_of(&name)) {
        (["ssl" | "tls" | "mtls" | "usessl" | "sslmode"], _) => {
            Foreign::Switch { tls: is_on, sasl: false }
        }
        (["sasl"], _) => Foreign::Switch { tls: false, sasl: is_on },
        (_, Some(of)) => Foreign::Typo { of },
        ([] | ["protocol"], None) if is_protocol => protocol_switch(&value),
        _ if is_on && is_security(&name) => Foreign::Protection,
        _ if hints_at_protection(&name, &value, is_on) => Foreign::Hint,
        _ => Foreign::Other,
    }
}

/// What a value that is meant for `security.protocol` asks for.
fn protocol_switch(value: &str) -> Foreign {
    let value = value.to_ascii_lowercase();
    Foreign::Switch {
        tls: value.contains("ssl") || value.contains("tls"),
        sasl: value.contains("sasl"),
    }
}

fn hints_at_protection(name: &str, value: &str, is_on: bool) -> bool {
    let has_word = |starts: &str| {
        name.split('.').any(|word| starts.split(' ').any(|start| word.starts_with(start)))
    };
    // These ask for protection when they are off.
    if has_word("insecure plaintext") || has_word("disable") && has_word("ssl tls sasl") {
        return !is_on;
    }
    is_on && (has_word(PROTECTION_WORDS) || value.contains("ssl://"))
}

/// Whether a variable that is not read, because it is not in capitals, has to do with protection.
pub(super) fn is_miscased_protection(variable: &str, value: &str) -> bool {
    let (name, value) = (key::dotted(variable), key::dotted(value));
    (name.strip_prefix("kafka."))
        .is_some_and(|name| hints_at_protection(name, &value, !OFF.contains(&&*value)))
}

pub(super) fn is_security(name: &str) -> bool {
    SECURITY_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

/// Few edits are allowed: `application.id` is four from `transactional.id`, and is no typo.
fn typo_of(name: &str) -> Option<&'static str> {
    let max_edits = match name.len() {
        ..10 => 1,
        10..20 => 2,
        _ => 3,
    };
    let lacks_its_unit = |known: &&str| known.strip_suffix(".ms") == Some(name);
    let names = || Config::names().filter(|name| !registry::is_too_plain_for_typos(name));
    key::nearest(name, names(), max_edits).or_else(|| names().find(lacks_its_unit))
}

/// For a service named `kafka-ssl`, Kubernetes sets `KAFKA_SSL_SERVICE_HOST`, `KAFKA_SSL_PORT`,
/// `KAFKA_SSL_PORT_9093_TCP_ADDR` and more in every pod of the namespace.
pub(super) fn is_from_kubernetes(variable: &str) -> bool {
    let after_port = variable.split("_PORT_").nth(1);
    ["_SERVICE_HOST", "_PORT"].iter().any(|end| variable.ends_with(end))
        || variable.contains("_SERVICE_PORT_")
        || after_port.is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_of_other_tools_are_no_typos() {
        for name in [
            "application.id",
            "broker.id",
            "node.id",
            "topic",
            "topics",
            "name",
            "tasks.max",
            "key.converter",
            "commit.interval.ms",
            "offset.storage.topic",
            "log.dirs",
            "num.partitions",
            "max.message.bytes",
            "auto.register.schemas",
            "kcat.quiet",
            "schema.registry.ssl.truststore.location",
            "specific.avro.reader",
            "listeners",
            "confluent.monitoring.interceptor.security.protocol",
            "jmx.ssl",
            "ssl.verify",
        ] {
            assert_eq!(classify(name, "false"), Foreign::Other, "{name}");
        }
    }

    #[test]
    fn slips_of_every_kind_are_typos() {
        for (name, of) in [
            ("ack", "acks"),
            ("groupId", "group.id"),
            ("BOOTSTRAP_SERVERS", "bootstrap.servers"),
            ("enable.idempotency", "enable.idempotence"),
            ("session.timeout", "session.timeout.ms"),
            ("security-protocol", "security.protocol"),
            ("securty.protocol", "security.protocol"),
            ("ssl.trustore.locaton", "ssl.truststore.location"),
        ] {
            assert_eq!(classify(name, "false"), Foreign::Typo { of });
        }
    }
}
