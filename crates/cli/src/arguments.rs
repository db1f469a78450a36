//! kcat has no subcommands, so its users type `-b` first, and `-C` or `-P` anywhere. This puts such
//! a command line in the order that clap expects.
//!
//! clap's global options would not do: a `-X` after the subcommand would replace every `-X` before.

use std::ffi::OsString;

use clap::{Args, Command};

use crate::connection::ConnectionArgs;

/// The subcommand for each of kcat's modes, and whether the flag is also an option of that.
const MODES: [(&str, &str, bool); 3] =
    [("-C", "consume", false), ("-P", "produce", false), ("-G", "consume", true)];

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

fn without_mode(words: &[OsString]) -> Option<(&'static str, Vec<OsString>)> {
    MODES.into_iter().find_map(|(flag, subcommand, stays)| {
        let at = words.iter().take_while(|word| *word != "--").position(|word| word == flag)?;
        let mut others = words.to_vec();
        if !stays {
            others.remove(at);
        }
        Some((subcommand, others))
    })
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
