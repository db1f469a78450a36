//! The configs of a group that bear on share groups.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::Code;
use crate::state::millis;

const OFFSET_RESET: &str = "share.auto.offset.reset";
const DELIVERY_LIMIT: &str = "share.delivery.count.limit";
const HEARTBEAT_INTERVAL: &str = "share.heartbeat.interval.ms";
const ISOLATION: &str = "share.isolation.level";
const MAX_LOCKS: &str = "share.partition.max.record.locks";
const LOCK_DURATION: &str = "share.record.lock.duration.ms";
const RENEW: &str = "share.renew.acknowledge.enable";
const SESSION_TIMEOUT: &str = "share.session.timeout.ms";

/// Each config's name and default.
const DEFAULTS: [(&str, &str); 8] = [
    (OFFSET_RESET, "latest"),
    (DELIVERY_LIMIT, "5"),
    (HEARTBEAT_INTERVAL, "5000"),
    (ISOLATION, "read_uncommitted"),
    (MAX_LOCKS, "2000"),
    (LOCK_DURATION, "30000"),
    (RENEW, "true"),
    (SESSION_TIMEOUT, "45000"),
];

/// The values that have been set, all of them valid.
#[derive(Clone, Default)]
pub(crate) struct GroupConfig(BTreeMap<&'static str, String>);

#[derive(Clone, Copy)]
pub(super) enum OffsetReset {
    Earliest,
    Latest,
    /// In milliseconds.
    ByDuration(i64),
}

impl GroupConfig {
    pub(crate) const DEFAULT: &Self = &Self(BTreeMap::new());

    /// `None` restores the default.
    pub(crate) fn set(&mut self, name: &str, value: Option<&str>) -> Result<(), Code> {
        let &(name, _) = DEFAULTS.iter().find(|it| it.0 == name).ok_or(Code::InvalidConfig)?;
        let Some(value) = value.map(str::trim) else {
            self.0.remove(name);
            return Ok(());
        };
        let valid = match name {
            OFFSET_RESET => offset_reset(value).is_some(),
            ISOLATION => matches!(value, "read_committed" | "read_uncommitted"),
            RENEW => ["true", "false"].iter().any(|it| it.eq_ignore_ascii_case(value)),
            DELIVERY_LIMIT => value.parse().is_ok_and(|limit: i32| (2..=10).contains(&limit)),
            _ => value.parse().is_ok_and(|number: i32| number > 0),
        };
        valid.then(|| _ = self.0.insert(name, value.to_owned())).ok_or(Code::InvalidConfig)
    }

    /// Each config's name and value, and whether it has been set.
    pub(crate) fn entries(&self) -> impl Iterator<Item = (&'static str, &str, bool)> {
        DEFAULTS.iter().map(|&(name, default)| match self.0.get(name) {
            Some(value) => (name, value.as_str(), true),
            None => (name, default, false),
        })
    }

    pub(crate) fn heartbeat_interval_ms(&self) -> i32 {
        self.number(HEARTBEAT_INTERVAL)
    }

    pub(crate) fn session_timeout(&self) -> Duration {
        millis(self.number(SESSION_TIMEOUT))
    }

    pub(crate) fn lock_duration_ms(&self) -> i32 {
        self.number(LOCK_DURATION)
    }

    pub(super) fn delivery_limit(&self) -> i16 {
        self.number(DELIVERY_LIMIT) as i16
    }

    pub(super) fn max_locks(&self) -> i64 {
        self.number(MAX_LOCKS).into()
    }

    pub(crate) fn may_renew(&self) -> bool {
        self.value(RENEW).eq_ignore_ascii_case("true")
    }

    pub(super) fn read_committed(&self) -> bool {
        self.value(ISOLATION) == "read_committed"
    }

    pub(super) fn offset_reset(&self) -> OffsetReset {
        offset_reset(self.value(OFFSET_RESET)).unwrap_or(OffsetReset::Latest)
    }

    fn value(&self, name: &str) -> &str {
        self.entries().find(|it| it.0 == name).map_or("", |it| it.1)
    }

    fn number(&self, name: &str) -> i32 {
        self.value(name).parse().unwrap_or_default()
    }
}

fn offset_reset(value: &str) -> Option<OffsetReset> {
    match value {
        "earliest" => Some(OffsetReset::Earliest),
        "latest" => Some(OffsetReset::Latest),
        _ => iso_millis(value.strip_prefix("by_duration:")?).map(OffsetReset::ByDuration),
    }
}

/// The milliseconds in an ISO 8601 duration of the form `PnDTnHnMn.nS`.
fn iso_millis(text: &str) -> Option<i64> {
    let text = text.to_ascii_uppercase();
    let text = text.strip_prefix('P').filter(|it| !it.is_empty() && !it.ends_with('T'))?;
    let (days, time) = text.split_once('T').unwrap_or((text, ""));
    let (mut parts, mut seconds) = ([days, time], 0.0);
    for (part, unit, size) in [(0, 'D', 86_400.0), (1, 'H', 3600.0), (1, 'M', 60.0), (1, 'S', 1.0)]
    {
        if let Some((number, rest)) = parts[part].split_once(unit) {
            let legal = |c: char| c.is_ascii_digit() || (c == '.' && unit == 'S');
            seconds += size * number.parse::<f64>().ok().filter(|_| number.chars().all(legal))?;
            parts[part] = rest;
        }
    }
    (parts == ["", ""]).then_some((seconds * 1000.0).round() as i64)
}

#[cfg(test)]
mod tests {
    use super::iso_millis;

    #[test]
    fn a_duration_has_days_hours_minutes_and_seconds_in_that_order() {
        assert_eq!(iso_millis("P1DT1H1M1.5S"), Some(90_061_500));
        assert_eq!(iso_millis("pt5m"), Some(300_000));
        for text in ["", "P", "PT", "P1M", "PT1S1H", "PT-1S", "PT1.5H", "PTS", "1H"] {
            assert_eq!(iso_millis(text), None, "{text}");
        }
    }
}
