//! How long ago something happened, by this machine's clock.

use std::time::{Duration, SystemTime};

use serde_json::Value;

/// The milliseconds since a time that a broker gave. Its clock may be ahead, which gives 0.
pub(super) fn millis_since(timestamp: i64) -> Option<u64> {
    let then = Duration::from_millis(timestamp.try_into().ok()?);
    SystemTime::UNIX_EPOCH.elapsed().ok()?.saturating_sub(then).as_millis().try_into().ok()
}

/// The two largest units, as one word such as `2h5m`.
pub(super) fn in_short(millis: Option<u64>) -> Value {
    let word = |millis| {
        let in_full = humantime::format_duration(Duration::from_secs(millis / 1000)).to_string();
        String::from_iter(in_full.split(' ').take(2))
    };
    millis.map(word).into()
}
