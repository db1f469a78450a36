//! Times in arguments, as milliseconds since 1970.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime};

/// The seconds since 1970 that have ten digits, which are the years 2001 to 2286.
pub(crate) const TEN_DIGITS: Range<i64> = 1_000_000_000..10_000_000_000;
/// The years 2001 to 2096. Larger numbers stay usable as a way to say "later than everything".
const THIS_CENTURY: Range<i64> = 1_000_000_000..4_000_000_000;

/// The `@` that `-o` needs before a time may be left out.
pub(crate) fn parse(text: &str) -> Result<i64, String> {
    parse_at(text.strip_prefix('@').unwrap_or(text), now())
}

fn now() -> i64 {
    millis_of(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}

fn millis_of(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

fn parse_at(text: &str, now: i64) -> Result<i64, String> {
    let millis = if let Ok(number) = text.parse() {
        check_unit(number)?
    } else if text == "now" {
        now
    } else if let Ok(ago) = humantime::parse_duration(text.strip_prefix('-').unwrap_or(text)) {
        now.saturating_sub(millis_of(ago)).max(0)
    } else if let Ok(instant) = DateTime::parse_from_rfc3339(text) {
        instant.timestamp_millis()
    } else if let Ok(day) = text.parse::<NaiveDate>() {
        day.and_time(NaiveTime::MIN).and_utc().timestamp_millis()
    } else if text.replacen(' ', "T", 1).parse::<NaiveDateTime>().is_ok() {
        return Err("the time has no zone; add Z for UTC, or an offset such as +01:00".into());
    } else {
        -1
    };
    if millis < 0 {
        return Err("a time is like -1h, 2026-01-31 or 2026-01-31T09:30:00+01:00, or is \
                    milliseconds since 1970"
            .into());
    }
    Ok(millis)
}

/// Read as milliseconds, a time in another unit lies before or after every record. A reset to it
/// would repeat or skip a whole topic.
fn check_unit(number: i64) -> Result<i64, String> {
    let (unit, millis) = if TEN_DIGITS.contains(&number) {
        ("seconds", number * 1000)
    } else if THIS_CENTURY.contains(&(number / 1_000_000)) {
        ("microseconds", number / 1000)
    } else if THIS_CENTURY.contains(&(number / 1_000_000_000)) {
        ("nanoseconds", number / 1_000_000)
    } else {
        return check_year(number);
    };
    Err(format!(
        "this looks like {unit}, and Kafka counts milliseconds since 1970; for {}, write @{millis}",
        instant(millis)
    ))
}

/// Tests stamp records with small numbers, so an unlikely time is allowed, but not in silence.
fn check_year(number: i64) -> Result<i64, String> {
    let digits = number.to_string();
    if digits.starts_with("20")
        && matches!(digits.len(), 8 | 14)
        && let Ok(day) = NaiveDate::parse_from_str(&digits[..8], "%Y%m%d")
    {
        return Err(format!("this looks like a date; write it as {day}, or as {day}T09:30:00Z"));
    }
    if number > 0 && !THIS_CENTURY.contains(&(number / 1000)) {
        crate::report(format!("warning: {number} milliseconds since 1970 is {}", instant(number)));
    }
    Ok(number)
}

fn instant(millis: i64) -> String {
    let instant = DateTime::from_timestamp_millis(millis);
    instant.map_or("beyond the calendar".to_owned(), |instant| format!("{instant:?}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: i64 = 86_400_000;

    #[test]
    fn times_may_be_numbers_days_instants_or_ago() {
        let absolute = ["86400000", "1970-01-02", "1970-01-02T01:00:00+01:00"];
        for time in absolute.into_iter().chain(["-2d", "48h", "-47h60m"]) {
            assert_eq!(parse_at(time, 3 * DAY), Ok(DAY), "{time}");
        }
        assert_eq!(parse_at("now", DAY), Ok(DAY));
        assert_eq!(parse_at("-500years", DAY), Ok(0));
    }

    #[test]
    fn a_number_in_another_unit_is_refused_with_the_number_to_write() {
        for (time, unit) in [
            ("1767000000", " seconds"),
            ("1767000000000000", "microseconds"),
            ("1767000000000000000", "nanoseconds"),
        ] {
            let error = parse(time).unwrap_err();
            assert!(error.contains(unit), "{error}");
            assert!(error.ends_with("2025-12-29T09:20:00Z, write @1767000000000"), "{error}");
        }
        for millis in [0, 1000, 1_767_000_000_000, i64::MAX] {
            assert_eq!(parse(&millis.to_string()), Ok(millis));
        }
    }

    #[test]
    fn what_would_need_a_guess_is_refused() {
        for time in ["", "-1", "1969-12-31", "01/02/2026", "1767000000.5", "+1h", "-1x"] {
            assert!(parse(time).is_err(), "{time}");
        }
        for time in ["20260131", "20260131093000"] {
            assert!(parse(time).unwrap_err().contains("as 2026-01-31,"), "{time}");
        }
        for time in ["2026-01-31T09:30:00", "2026-01-31 09:30:00"] {
            assert!(parse(time).unwrap_err().contains("no zone"), "{time}");
        }
    }
}
