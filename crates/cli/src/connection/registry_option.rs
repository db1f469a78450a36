//! Whether `--registry` was given, which some subcommands have beside the connection's options.

use clap::{ArgGroup, ArgMatches, Args, Command, Error, FromArgMatches};

const OPTION: &str = "registry";
/// The subcommand takes the option's value out of the matches, but its group stays.
const GROUP: &str = "registry-option";

/// It adds no option, and sees only one that the subcommand declares before it.
pub(super) struct RegistryOption {
    pub(super) is_given: bool,
}

impl Args for RegistryOption {
    fn augment_args(command: Command) -> Command {
        let has_option = command.get_arguments().any(|arg| arg.get_id() == OPTION);
        if has_option { command.group(ArgGroup::new(GROUP).arg(OPTION)) } else { command }
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for RegistryOption {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        Ok(Self { is_given: matches.ids().any(|id| id == GROUP) })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}
