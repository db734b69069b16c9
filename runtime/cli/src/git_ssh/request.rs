//! Parses the arguments that git gives to `ssh`.

use airlock_policy::language::ServiceUrl;

use super::destination::Destination;

#[derive(Clone, Copy)]
pub enum Operation {
    Fetch,
    Push,
}

impl Operation {
    fn program(self) -> &'static str {
        match self {
            Self::Fetch => "git-upload-pack",
            Self::Push => "git-receive-pack",
        }
    }
}

pub struct Request {
    pub destination: Destination,
    pub operation: Operation,
    /// The repository, as git has spelled it.
    pub path: String,
    pub offers_version_2: bool,
}

impl Request {
    /// Returns `None` for any option or command that git itself does not use.
    pub fn parse(mut args: &[&str]) -> Option<Self> {
        let (mut port, mut offers_version_2) = (None, false);
        let (destination, command) = loop {
            args = match args {
                [destination, command] => break (destination, command),
                ["-o", "SendEnv=GIT_PROTOCOL", rest @ ..] => {
                    offers_version_2 = true;
                    rest
                }
                ["-p", number, rest @ ..] => {
                    port = Some(number.parse().ok()?);
                    rest
                }
                ["-4" | "-6", rest @ ..] => rest,
                _ => return None,
            };
        };
        let (program, path) = command.strip_suffix('\'')?.split_once(" '")?;
        let operation =
            [Operation::Fetch, Operation::Push].into_iter().find(|kind| kind.program() == program)?;
        Some(Self {
            destination: Destination::new(destination, port)?,
            operation,
            path: path.to_owned(),
            offers_version_2,
        })
    }

    /// Whether the path is that of `url`, apart from a first slash and a final `.git`. The path then has no quote.
    pub fn is_for(&self, url: &ServiceUrl) -> bool {
        fn name(path: &str) -> &str {
            let path = path.strip_prefix('/').unwrap_or(path).trim_end_matches('/');
            path.strip_suffix(".git").unwrap_or(path)
        }
        name(&self.path) == name(&url.path)
    }

    /// The command for the repository at `url`. On a server, `app` and `app.git` can be two repositories, so only the
    /// first slash is taken from git's spelling.
    pub fn remote_command(&self, url: &ServiceUrl) -> String {
        let root = if self.path.starts_with('/') { "/" } else { "" };
        format!("{} '{root}{}'", self.operation.program(), url.path.trim_start_matches('/'))
    }
}
