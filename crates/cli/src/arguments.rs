//! kcat has no subcommands, so its users type `-b` first, and `-C` or `-P` anywhere. This puts such
//! a command line in the order that clap expects.
//!
//! clap's global options would not do: a `-X` after the subcommand would replace every `-X` before.

use std::ffi::OsString;

use clap::{Args, Command};

use crate::connection::ConnectionArgs;

/// kcat's options without a value, which may be joined to the letter of a mode, as in `-qeC`.
const SWITCHES: [char; 6] = ['e', 'q', 'u', 'v', 'J', 'Z'];

/// Takes the program's name and its arguments.
pub(crate) fn reorder(root: &Command, words: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let connection = ConnectionArgs::augment_args(Command::new(""));
    let words = Vec::from_iter(words);
    let (mut command, mut subcommands, mut options) = (root, Vec::new(), Vec::new());
    let Some((program, mut rest)) = words.split_first() else { return words };

    while command.has_subcommands()
        && let Some(word) = rest.first()
    {
        let text = word.to_string_lossy();
        if let Some(subcommand) = command.find_subcommand(word) {
            command = subcommand;
            subcommands.push(word.clone());
            rest = &rest[1..];
        } else if let Some(length) = option_length(&connection, &text).filter(|&n| n <= rest.len())
        {
            options.extend_from_slice(&rest[..length]);
            rest = &rest[length..];
        } else if subcommands.is_empty()
            && text.starts_with('-')
            && let Some((subcommand, others)) = without_mode(rest)
        {
            return [vec![program.clone(), subcommand.into()], options, others].concat();
        } else {
            break;
        }
    }
    // `mock` and the like connect to nothing, and an alias that names a cluster should not break them.
    if !command.get_arguments().any(|option| option.get_short() == Some('X')) {
        return words;
    }
    [&[program.clone()][..], &subcommands, &options, rest].concat()
}

/// How many words a connection option or `-v` takes up, if `word` starts one.
fn option_length(connection: &Command, word: &str) -> Option<usize> {
    if word == "--verbose" || word.starts_with("-v") && word[1..].bytes().all(|it| it == b'v') {
        return Some(1);
    }
    connection.get_arguments().find_map(|option| {
        let short = option.get_short().and_then(|short| word.strip_prefix(&format!("-{short}")));
        let long = option.get_long().and_then(|long| word.strip_prefix(&format!("--{long}")));
        let value = short.or(long.filter(|rest| rest.is_empty() || rest.starts_with('=')))?;
        Some(if value.is_empty() && option.get_action().takes_values() { 2 } else { 1 })
    })
}

/// The subcommand that a mode stands for, and the words without that mode.
fn without_mode(words: &[OsString]) -> Option<(&'static str, Vec<OsString>)> {
    words.iter().take_while(|word| *word != "--").enumerate().find_map(|(at, word)| {
        let letters = word.to_str()?.strip_prefix('-')?;
        let (switches, rest) = letters.split_at(letters.find(|it| !SWITCHES.contains(&it))?);
        let (subcommand, rest) = match rest.split_at_checked(1)? {
            ("C", rest) => ("consume", rest),
            ("P", rest) => ("produce", rest),
            ("G", _) => ("consume", rest),
            _ => return None,
        };
        let others = Some(format!("-{switches}{rest}")).filter(|it| it != "-").map(OsString::from);
        Some((subcommand, [&words[..at], others.as_slice(), &words[at + 1..]].concat()))
    })
}

/// What to type instead, if clap has stopped at an option of kcat's that has no subcommand before it.
pub(crate) fn advice(
    error: &clap::Error,
    words: &[OsString],
    root: &Command,
) -> Option<&'static str> {
    if words.iter().skip(1).any(|word| root.find_subcommand(word).is_some()) {
        return None;
    }
    error.get(clap::error::ContextKind::InvalidArg)?;
    Some(
        match words
            .iter()
            .any(|word| ["-L", "-Q"].iter().any(|it| word.to_string_lossy().starts_with(it)))
        {
            true => "for kcat's -L and -Q, use cluster, topics list or topics describe TOPIC",
            false => {
                "say what to do first: consume (or -C), produce (or -P), or another subcommand"
            }
        },
    )
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn options_go_after_the_subcommand_in_their_order() {
        for (typed, meant) in [
            ("-b x -X a=1 consume t -X a=2", "consume -b x -X a=1 t -X a=2"),
            ("-bx -vv --timeout=3 topics -F f list", "topics list -bx -vv --timeout=3 -F f"),
            ("-b consume produce t", "produce -b consume t"),
            ("-b x -t orders -C -e", "consume -b x -t orders -e"),
            ("-b x -Ct orders", "consume -b x -t orders"),
            ("-qeC -t orders", "consume -qe -t orders"),
            ("-Gg orders", "consume -Gg orders"),
            ("-P -b x -t orders", "produce -b x -t orders"),
            ("-b x -G g orders", "consume -b x -G g orders"),
        ] {
            assert_eq!(reordered(typed), meant);
        }
    }

    #[test]
    fn anything_else_is_left_for_clap() {
        for typed in ["", "-b", "-b x", "-b x mock", "-h", "help topics", "consume t -f -C", "x -C"]
        {
            assert_eq!(reordered(typed), typed);
        }
    }

    fn reordered(typed: &str) -> String {
        let words = std::iter::once("milena").chain(typed.split_whitespace()).map(OsString::from);
        let words = reorder(&crate::Cli::command(), words);
        words[1..].join(" ".as_ref()).into_string().unwrap()
    }
}
