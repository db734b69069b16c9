//! `airlock completions` and `airlock assets`, which generate files from clap's model of the command line.

use std::fs;
use std::path::PathBuf;

use airlock_base::output::print;
use airlock_base::paths::current_dir;
use airlock_base::{Context, IoError};
use clap::Args;
use clap_complete::Shell;

use crate::doctor::apparmor;
use crate::error::Error;

/// Where a shell looks for Airlock's completion script, relative to a `share` directory.
struct CompletionFile {
    shell: Shell,
    directory: &'static str,
    name: &'static str,
}

const COMPLETION_FILES: [CompletionFile; 3] = [
    CompletionFile { shell: Shell::Bash, directory: "bash-completion/completions", name: "airlock" },
    CompletionFile { shell: Shell::Fish, directory: "fish/vendor_completions.d", name: "airlock.fish" },
    CompletionFile { shell: Shell::Zsh, directory: "zsh/vendor-completions", name: "_airlock" },
];

#[derive(Args)]
pub struct CompletionsArgs {
    /// The shell that will load the script
    shell: Shell,
}

impl CompletionsArgs {
    pub fn run(self, root_command: clap::Command) -> Result<(), IoError> {
        let script = completion_script(self.shell, root_command);
        String::from_utf8_lossy(&script).lines().try_for_each(print)
    }
}

#[derive(Args)]
pub struct AssetsArgs {
    /// The directory to write into, which gets the layout of /usr/share
    share: PathBuf,
    /// Also write an AppArmor profile for an `airlock` executable installed at this path
    #[arg(long, value_name = "PATH")]
    apparmor_for: Option<PathBuf>,
}

impl AssetsArgs {
    pub fn run(self, root_command: clap::Command) -> Result<(), Error> {
        let man_dir = self.create_subdirectory("man/man1")?;
        clap_mangen::generate_to(root_command.clone(), man_dir).context("write the man pages")?;
        for CompletionFile { shell, directory, name } in COMPLETION_FILES {
            let path = self.create_subdirectory(directory)?.join(name);
            fs::write(path, completion_script(shell, root_command.clone()))
                .context("write the completions")?;
        }
        if let Some(program) = &self.apparmor_for {
            let profile = apparmor::render_profile(&current_dir()?.join(program))?;
            let path = self.create_subdirectory("airlock")?.join("apparmor-profile");
            fs::write(path, profile).context("write the profile")?;
        }
        Ok(())
    }

    fn create_subdirectory(&self, name: &str) -> Result<PathBuf, IoError> {
        let path = self.share.join(name);
        fs::create_dir_all(&path).context(format_args!("make {}", path.display()))?;
        Ok(path)
    }
}

fn completion_script(shell: Shell, mut root_command: clap::Command) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut root_command, "airlock", &mut script);
    script
}
