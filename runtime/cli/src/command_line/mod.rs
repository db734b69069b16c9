//! Parses the command line and runs the selected command.

mod definition;
mod dispatch;
mod overview;
mod parse;
#[cfg(test)]
mod tests;

use std::ffi::OsString;
use std::io::ErrorKind;

use airlock_base::output::{print_notice, print_notice_line};

use crate::commands::roost::RoostHandler;
use crate::exit_status::{FAILURE, SUCCESS, StatusConvention};

/// Runs the command in `args`, which starts with the program's name, and returns the exit status.
pub fn run(mut args: Vec<OsString>, roost_handler: Option<RoostHandler>) -> u8 {
    parse::expand_alias(&mut args);
    let wraps_command = args.get(1).is_some_and(|name| name == "run" || name == "exec");
    let convention = if wraps_command { StatusConvention::Wrapper } else { StatusConvention::Standard };
    match parse::parse(&args) {
        Ok(command) => convention.report(dispatch::dispatch(command, &args, roost_handler)),
        Err(error) if error.use_stderr() => {
            print_usage_error(&error);
            convention.wrong_usage()
        }
        // clap returns the output of `--help` and `--version` as an error.
        Err(help) => match help.print() {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => FAILURE,
            _ => SUCCESS,
        },
    }
}

/// Prints clap's message like any other of Airlock's: with the `airlock:` prefix, and with control characters escaped.
fn print_usage_error(error: &clap::Error) {
    let rendered = error.render().to_string();
    let message = match rendered.strip_prefix("error: ") {
        Some(message) => message.to_owned(),
        // For a missing subcommand, clap renders only the help.
        None => format!("a command is needed\n\n{rendered}"),
    };
    let mut lines = message.lines();
    print_notice(lines.next().unwrap_or_default());
    lines.for_each(print_notice_line);
}
