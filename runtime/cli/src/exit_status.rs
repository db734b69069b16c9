//! Converts a command's result into the exit status of the process.

use std::io::ErrorKind;

use airlock_actors::status;
use airlock_base::output::print_notice;
use nix::sys::signal::Signal;

use crate::error::Error;

pub const SUCCESS: u8 = 0;
pub const FAILURE: u8 = 1;
const WRONG_USAGE: u8 = 2;

/// The status that shells report for a process that `signal` killed.
pub fn killed_by(signal: Signal) -> u8 {
    128 + signal as u8
}

/// Which statuses a command uses for Airlock's own failures.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StatusConvention {
    /// 1 for a failure, and 2 for wrong usage.
    Standard,
    /// 125 for both, as in `env` and `timeout`. `run` and `exec` leave the lower statuses to the command that they run.
    Wrapper,
}

impl StatusConvention {
    pub fn wrong_usage(self) -> u8 {
        match self {
            Self::Standard => WRONG_USAGE,
            Self::Wrapper => status::REFUSED,
        }
    }

    /// Prints the error, if there is one, and returns the exit status.
    pub fn report(self, result: Result<u8, Error>) -> u8 {
        let error = match result {
            Ok(status) => return status,
            Err(error) => error,
        };
        // A reader such as `head` closes the pipe when it has enough output. That is not a failure.
        let is_broken_pipe = error.io_cause().is_some_and(|cause| cause.kind() == ErrorKind::BrokenPipe);
        if is_broken_pipe && self == Self::Standard {
            return SUCCESS;
        }
        print_notice(&error);
        match self {
            _ if matches!(error, Error::Usage(_)) => self.wrong_usage(),
            Self::Standard => FAILURE,
            Self::Wrapper => status::REFUSED,
        }
    }
}
