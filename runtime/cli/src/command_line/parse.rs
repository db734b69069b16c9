//! Converts arguments into a [`Command`].

use std::ffi::OsString;

use clap::{Args, CommandFactory, FromArgMatches};

use super::definition::{Cli, Command};
use super::overview;

/// Another way to write a command.
struct Alias {
    name: &'static [&'static str],
    expansion: &'static [&'static str],
}

/// The command names of Wingthing, another sandbox for agents, which Airlock accepts too. The first match is used.
const ALIASES: [Alias; 5] = [
    Alias { name: &["egg", "explain"], expansion: &["explain"] },
    Alias { name: &["egg", "list"], expansion: &["session", "list"] },
    Alias { name: &["egg", "stop"], expansion: &["session", "kill"] },
    Alias { name: &["egg"], expansion: &["run", "--keep"] },
    Alias { name: &["terminal"], expansion: &["run", "--keep"] },
];

/// If an alias follows the program's name in `args`, replaces it with its expansion.
pub fn expand_alias(args: &mut Vec<OsString>) {
    let matches = |alias: &&Alias| args.get(1..=alias.name.len()).is_some_and(|prefix| prefix == alias.name);
    if let Some(alias) = ALIASES.iter().find(matches) {
        args.splice(1..=alias.name.len(), alias.expansion.iter().map(OsString::from));
    }
}

/// clap's model of the whole command line. Parsing, help, completions and man pages all use it.
pub fn root_command() -> clap::Command {
    let root = Cli::command();
    let template = overview::help_template(&root);
    root.help_template(template)
}

pub fn parse(args: &[OsString]) -> Result<Command, clap::Error> {
    if let Some(command) = parse_run_or_exec(args) {
        return Ok(command);
    }
    let matches = root_command().try_get_matches_from(args)?;
    Ok(Cli::from_arg_matches(&matches)?.command)
}

/// A fast path that avoids building clap's model of every other command, which costs about 5% of a launch.
///
/// Returns `None` for other commands, and for `--help` and usage errors, whose messages need the full model.
fn parse_run_or_exec(args: &[OsString]) -> Option<Command> {
    match args.get(1)?.to_str()? {
        "run" => parse_single_command(&args[1..]).map(Command::Run),
        "exec" => parse_single_command(&args[1..]).map(Command::Exec),
        _ => None,
    }
}

/// `args` starts with the command's name.
fn parse_single_command<T: Args>(args: &[OsString]) -> Option<T> {
    let mut matches = T::augment_args(clap::Command::new("airlock")).try_get_matches_from(args).ok()?;
    T::from_arg_matches_mut(&mut matches).ok()
}
