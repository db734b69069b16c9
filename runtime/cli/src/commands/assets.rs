//! What is made from the description of the command line: completions, and the files that a package holds.

use std::fs;
use std::path::PathBuf;

use airlock_base::Context;
use airlock_base::output::print;
use airlock_base::paths::current_dir;
use clap::{Args, CommandFactory};
use clap_complete::Shell;

use super::Cli;
use crate::Error;
use crate::doctor::apparmor;

/// Where each shell looks, beneath `share`.
const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions", "airlock"),
    (Shell::Fish, "fish/vendor_completions.d", "airlock.fish"),
    (Shell::Zsh, "zsh/vendor-completions", "_airlock"),
];

fn completions(shell: Shell) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "airlock", &mut script);
    script
}

pub fn print_completions(shell: Shell) -> Result<(), Error> {
    Ok(String::from_utf8_lossy(&completions(shell)).lines().try_for_each(print)?)
}

#[derive(Args)]
pub struct Assets {
    /// The folder to fill
    share: PathBuf,
    /// Also write the AppArmor profile for a program at this path
    #[arg(long, value_name = "PATH")]
    apparmor_for: Option<PathBuf>,
}

impl Assets {
    pub fn run(self) -> Result<(), Error> {
        let made = |name: &str| {
            let folder = self.share.join(name);
            fs::create_dir_all(&folder).context(format_args!("make {}", folder.display())).map(|()| folder)
        };
        clap_mangen::generate_to(Cli::command(), made("man/man1")?).context("write the man pages")?;
        for (shell, folder, name) in COMPLETIONS {
            fs::write(made(folder)?.join(name), completions(shell)).context("write the completions")?;
        }
        if let Some(program) = &self.apparmor_for {
            let profile = apparmor::profile(&current_dir()?.join(program))?;
            fs::write(made("airlock")?.join("apparmor-profile"), profile).context("write the profile")?;
        }
        Ok(())
    }
}
