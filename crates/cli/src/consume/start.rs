//! The `-o` option.

use milena::consumer::Position;

use crate::time;

pub(crate) fn parse(text: &str) -> Result<Position, String> {
    match text {
        "beginning" | "earliest" => return Ok(Position::Beginning),
        "end" | "latest" => return Ok(Position::End),
        "stored" => return Ok(Position::Committed),
        _ if text.starts_with('@') => return time::parse(text).map(Position::Time),
        _ => {}
    }
    let position = match text.strip_prefix('-') {
        Some(count) => count.parse().map(Position::BeforeEnd),
        None => text.parse().map(Position::Offset),
    };
    position.map_err(|_| match time::parse(text) {
        Ok(_) => format!("a time needs an @ before it, as in @{text}"),
        Err(_) => "expected beginning, end, stored, an offset N, -N or @TIME".into(),
    })
}

/// One `-o` of `consume`, which also takes kcat's `s@TIME` to start and `e@TIME` to end.
#[derive(Debug, Clone, Copy)]
pub(super) enum Bound {
    Start(Position),
    Until(i64),
}

pub(super) fn parse_bound(text: &str) -> Result<Bound, String> {
    match text.split_once('@') {
        Some(("s", time)) => time::parse(time).map(Position::Time).map(Bound::Start),
        Some(("e", time)) => time::parse(time).map(Bound::Until),
        _ => parse(text).map(Bound::Start),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nonsense_is_refused() {
        for text in ["", "-", "--1", "start", "@", "@-1", "@1969-12-31", "9223372036854775808"] {
            assert!(parse(text).is_err(), "{text}");
        }
        assert!(parse("-1h").unwrap_err().contains("@-1h"));
    }
}
