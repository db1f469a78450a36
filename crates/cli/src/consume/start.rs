//! The `-o` option.

use chrono::{DateTime, NaiveDate, NaiveTime};
use milena::consumer::Position;

pub(crate) fn parse(text: &str) -> Result<Position, &'static str> {
    match text {
        "beginning" => return Ok(Position::Beginning),
        "end" => return Ok(Position::End),
        "stored" => return Ok(Position::Committed),
        _ => {}
    }
    if let Some(time) = text.strip_prefix('@') {
        return millis(time).filter(|&millis| millis >= 0).map(Position::Time).ok_or(
            "a time is milliseconds since 1970, or like 2026-01-31 or 2026-01-31T09:30:00+01:00",
        );
    }
    let position = match text.strip_prefix('-') {
        Some(count) => count.parse().map(Position::BeforeEnd),
        None => text.parse().map(Position::Offset),
    };
    position.map_err(|_| "expected beginning, end, stored, an offset N, -N or @TIME")
}

fn millis(time: &str) -> Option<i64> {
    let instant = || DateTime::parse_from_rfc3339(time).ok().map(|time| time.to_utc());
    let day = || time.parse::<NaiveDate>().ok().map(|day| day.and_time(NaiveTime::MIN).and_utc());
    time.parse().ok().or_else(|| instant().or_else(day).map(|time| time.timestamp_millis()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_may_be_numbers_days_or_instants() {
        for time in ["@86400000", "@1970-01-02", "@1970-01-02T01:00:00+01:00"] {
            assert_eq!(parse(time), Ok(Position::Time(86_400_000)));
        }
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["", "-", "--1", "start", "@", "@-1", "@1969-12-31", "9223372036854775808"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
