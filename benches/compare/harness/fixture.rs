//! The home directory, workspace and daemon that a benchmark runs in.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::process::run_checked;

/// A temporary home directory with a running daemon, credential files for the sandbox to hide, and a git repository as
/// the workspace.
pub struct Fixture {
    home: tempfile::TempDir,
}

impl Fixture {
    pub fn new() -> Self {
        let fixture = Self { home: tempfile::tempdir_in("/var/tmp").unwrap() };
        fs::create_dir(fixture.workspace()).unwrap();
        fixture.run_script(
            "git init -q
             mkdir ~/.ssh ~/.aws ~/.config
             touch ~/.ssh/known_hosts ~/.netrc ~/.gitconfig",
        );
        run_checked(fixture.airlock().args(["daemon", "start"]));
        fixture
    }

    /// Creates a fixture whose workspace has 100,000 committed files in 2,000 directories, three levels deep, and whose
    /// home directory has 500 more entries.
    pub fn large() -> Self {
        let fixture = Self::new();
        fixture.write_files(100_000);
        fixture.run_script(
            "git add .
             git -c user.name=B -c user.email=b@example.test commit -qm files
             cd
             mkdir $(seq -f folder%g 200) $(seq -f .folder%g 50)
             touch $(seq -f file%g 200) $(seq -f .file%g 50)
             sync
             sleep 2
             cd project
             git status",
        );
        fixture
    }

    /// Creates a fixture whose home directory has `count` files in other projects, 20 of which have a `.env` file.
    pub fn with_other_projects(count: usize) -> Self {
        let fixture = Self::new();
        Self::write_tree(&fixture.home().join("src"), count);
        fixture.run_script(
            "for project in $(ls -d ~/src/*/* | head -20); do echo A=1 >$project/.env; done; sync",
        );
        fixture
    }

    /// Writes `count` tiny files in the workspace.
    pub fn write_files(&self, count: usize) {
        Self::write_tree(&self.workspace(), count);
    }

    /// Writes `count` tiny files beneath `top`, 50 in each directory, three levels deep.
    fn write_tree(top: &Path, count: usize) {
        for number in 0..count / 50 {
            let relative_path = format!("{}/{}/{}", number / 200, number / 20 % 10, number % 20);
            let directory = top.join(relative_path);
            fs::create_dir_all(&directory).unwrap();
            for file in 0..50 {
                fs::write(directory.join(format!("{file}.c")), file.to_string()).unwrap();
            }
        }
    }

    pub fn home(&self) -> &Path {
        self.home.path()
    }

    pub fn workspace(&self) -> PathBuf {
        self.home().join("project")
    }

    /// Returns a command that runs `program` in the workspace, with only `HOME` and `PATH` in its environment.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().env("HOME", self.home()).env("PATH", "/usr/local/bin:/usr/bin:/bin");
        command.current_dir(self.workspace()).stdin(Stdio::null());
        command
    }

    /// Returns a command that runs one of the other sandboxes that `benches/run` has installed.
    pub fn peer(&self, program: &str) -> Command {
        let mut command = self.command(program);
        command.env("PATH", std::env::var_os("PATH").unwrap()).env("NONO_NO_UPDATE_CHECK", "1");
        command
    }

    pub fn airlock(&self) -> Command {
        self.command(env!("CARGO_BIN_EXE_airlock"))
    }

    /// Returns a command that runs `program` in a session with the default policy.
    pub fn session(&self, program: &str) -> Command {
        let mut command = self.airlock();
        command.args(["run", "--", program]);
        command
    }

    /// Returns a command that runs this benchmark program with no sandbox.
    pub fn benchmark_on_host(&self) -> Command {
        self.command(std::env::current_exe().unwrap())
    }

    /// Returns a command that runs this benchmark program in a session. `run_flags` are passed to `airlock run`.
    pub fn benchmark_in_session(&self, run_flags: &[&str]) -> Command {
        let executable = std::env::current_exe().unwrap();
        let mut command = self.airlock();
        command.arg("run").args(run_flags).arg("--allow-read").arg(&executable);
        command.arg(&executable);
        command
    }

    /// Restarts the daemon, so that memory used by earlier sessions is not counted. Returns the new daemon's pid.
    pub fn restart_daemon(&self) -> u32 {
        run_checked(self.airlock().args(["daemon", "restart"]));
        self.daemon_pid()
    }

    pub fn daemon_pid(&self) -> u32 {
        let output = run_checked(self.airlock().args(["daemon", "status", "--json"]));
        let status: serde_json::Value = serde_json::from_str(&output).unwrap();
        u32::try_from(status["pid"].as_u64().unwrap()).unwrap()
    }

    pub fn run_script(&self, script: &str) {
        run_checked(self.command("sh").args(["-ec", script]));
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        run_checked(self.airlock().args(["daemon", "stop", "--force"]));
    }
}
