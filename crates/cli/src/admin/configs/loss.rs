//! Which changes to a config can cost records.

use super::edit::items;

/// What the change may do to records, if anything. A value that is not known may be any.
pub(super) fn of(key: &str, from: Option<&str>, to: Option<&str>) -> Option<&'static str> {
    // A broker's defaults for its topics have the topic configs' names, behind one of these.
    let key = key.strip_prefix("log.cleaner.").or(key.strip_prefix("log.")).unwrap_or(key);
    let (loses, how) = match key {
        "retention.ms" | "retention.bytes" => {
            (may_fall(from, to), "may delete records that are kept now")
        }
        "delete.retention.ms" | "min.compaction.lag.ms" => {
            (may_fall(from, to), "may let compaction delete records sooner")
        }
        "cleanup.policy" => {
            let had = items(from.unwrap_or_default());
            let gains = items(to.unwrap_or("compact,delete")).iter().any(|it| !had.contains(it));
            (gains, "may delete records that are kept now")
        }
        "unclean.leader.election.enable" => {
            (may_switch_on(from, to), "may let a replica lead that lacks records")
        }
        "remote.log.delete.on.disable" => {
            (may_switch_on(from, to), "may delete the records in remote storage")
        }
        _ => return None,
    };
    loses.then_some(how)
}

fn may_fall(from: Option<&str>, to: Option<&str>) -> bool {
    // A negative limit is no limit.
    let limit = |text: &str| Some(text.trim().parse::<i64>().ok()?.try_into().unwrap_or(u64::MAX));
    to.and_then(limit).unwrap_or(0) < from.and_then(limit).unwrap_or(u64::MAX)
}

fn may_switch_on(from: Option<&str>, to: Option<&str>) -> bool {
    let is =
        |value: Option<&str>, word| value.is_some_and(|it| it.trim().eq_ignore_ascii_case(word));
    !is(from, "true") && !is(to, "false")
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_change_that_may_keep_less_is_a_loss() {
        for (key, from, to, loses) in [
            ("retention.ms", Some("1000"), Some("999"), true),
            ("retention.ms", Some("1000"), Some("1000"), false),
            ("retention.ms", Some("999"), Some(" 1000"), false),
            ("retention.ms", Some("1000"), Some("-1"), false),
            ("retention.ms", Some("1000"), None, true),
            ("retention.bytes", Some("-1"), Some("9223372036854775807"), true),
            ("log.retention.ms", None, Some("1000"), true),
            ("log.retention.ms", None, Some("-1"), false),
            ("log.cleaner.delete.retention.ms", Some("5"), Some("4"), true),
            ("min.compaction.lag.ms", Some("0"), None, false),
            ("cleanup.policy", Some("compact"), Some("delete"), true),
            ("log.cleanup.policy", Some("delete"), Some("delete, compact"), true),
            ("cleanup.policy", Some("compact,delete"), Some("compact"), false),
            ("cleanup.policy", Some("compact"), None, true),
            ("unclean.leader.election.enable", Some("false"), Some("TRUE"), true),
            ("unclean.leader.election.enable", Some("true"), None, false),
            ("max.message.bytes", Some("1000"), Some("1"), false),
        ] {
            assert_eq!(super::of(key, from, to).is_some(), loses, "{key}: {from:?} to {to:?}");
        }
    }
}
