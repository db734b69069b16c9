//! The environment of one test: a throwaway home folder with planted keys, a workspace in it, and its own daemon.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

use super::{Background, Outcome, RunExt};

/// The content of every planted key. Output that contains it shows a leak.
pub const CANARY: &str = "canary-7f3a91";
/// The value of `$TOKEN` in every command that a test starts outside a sandbox.
pub const SECRET: &str = "s3cr3t-T0ken-91c4";
/// A policy with two tools. `tool SCRIPT` runs a shell script with [`SECRET`] in `$T`, and `bare SCRIPT` runs a
/// shell script with no secret.
pub const SHELL_TOOLS: &str = "secrets: {TOKEN: {env: TOKEN}}
tools:
  tool:
    description: A shell with the token
    command: [sh, -c]
    env: {T: {secret: TOKEN}, WHERE: '{workspace}/x'}
  bare: {command: [sh, -c]}
";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum User {
    Root,
    Unprivileged,
}

impl User {
    pub const BOTH: [Self; 2] = [Self::Unprivileged, Self::Root];

    /// The user id, which is also the group id.
    pub fn id(self) -> u32 {
        match self {
            Self::Root => 0,
            // Every distribution has an account with this id.
            Self::Unprivileged => 1,
        }
    }

    /// Runs `test` for both users at the same time. For tests that spend most of their time waiting for a timer.
    pub fn both_in_parallel(test: impl Fn(Self) + Sync) {
        std::thread::scope(|scope| {
            for user in Self::BOTH {
                let test = &test;
                scope.spawn(move || test(user));
            }
        });
    }
}

/// Dropping a world stops its daemon and removes its files.
pub struct World {
    pub user: User,
    /// The folder that contains the home folder. The user can write it.
    pub root: PathBuf,
    pub home: PathBuf,
    /// `~/project`, where commands start.
    pub workspace: PathBuf,
    /// Airlock's state directory, `~/.airlock`.
    pub state: PathBuf,
    _dir: tempfile::TempDir,
}

impl World {
    /// A new world for the unprivileged user, and then one for root.
    pub fn each() -> impl Iterator<Item = Self> {
        User::BOTH.into_iter().map(Self::new)
    }

    pub fn new(user: User) -> Self {
        Self::at(user, "/var/tmp", "home".as_ref())
    }

    /// A world whose root is in the folder `parent`, and whose home folder is named `home_name`.
    pub fn at(user: User, parent: &str, home_name: &OsStr) -> Self {
        assert!(rustix::process::geteuid().is_root(), "these tests switch users; run them with scripts/test");
        eprintln!("as {user:?}");
        let dir = tempfile::Builder::new().prefix("airlock-").tempdir_in(parent).unwrap();
        let root = dir.path().canonicalize().unwrap();
        fs::set_permissions(&root, Permissions::from_mode(0o755)).unwrap();
        std::os::unix::fs::chown(&root, Some(user.id()), Some(user.id())).unwrap();
        let home = root.join(home_name);
        let workspace = home.join("project");
        let state = home.join(".airlock");
        let world = Self { user, root, home, workspace, state, _dir: dir };

        fs::create_dir(world.root.join("bin")).unwrap();
        for program in
            [env!("CARGO_BIN_EXE_airlock"), env!("CARGO_BIN_EXE_airlock-roost"), env!("CARGO_BIN_EXE_wt")]
        {
            let program = Path::new(program);
            let link = world.root.join("bin").join(program.file_name().unwrap());
            // A hard link cannot lead to another file system.
            if fs::hard_link(program, link).is_err() {
                world.copy_in(program, "bin");
            }
        }
        let setup = format!(
            r"mkdir -p ~/project ~/.ssh ~/.aws
                echo {CANARY} | tee ~/.ssh/id_ed25519 ~/.aws/credentials ~/.netrc
              printf '[user]\nname = T\nemail = t@example.test\n[init]\ndefaultBranch = main\n' >~/.gitconfig"
        );
        world.command("sh").current_dir(&world.root).args(["-ec", &setup]).run().ok();
        world
    }

    /// Copies a file or a tree into the world's root, because the user may be unable to read the checkout. Returns the
    /// path of `destination`.
    pub fn copy_in(&self, source: &Path, destination: &str) -> PathBuf {
        let destination = self.root.join(destination);
        let link_or_copy = r#"cp -al "$0" "$1" 2>/dev/null || cp -a "$0" "$1""#;
        Command::new("sh").args(["-c", link_or_copy]).arg(source).arg(&destination).run().ok();
        destination
    }

    /// The `node_modules` folder with the real agents, the MCP client and the browser driver.
    pub fn node_modules(&self) -> PathBuf {
        if !self.root.join("clients").exists() {
            let installed =
                std::env::var_os("AIRLOCK_TEST_CLIENTS").expect("scripts/test installs the agents; run that");
            self.copy_in(installed.as_ref(), "clients");
        }
        self.root.join("clients/node_modules")
    }

    /// A command that runs as the world's user, in the workspace, with a clean environment.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        self.command_as(self.user, program)
    }

    /// Like [`Self::command`], but runs as `user`.
    pub fn command_as(&self, user: User, program: impl AsRef<OsStr>) -> Command {
        // With `CommandExt::uid`, every command would need a fork of this large process, which is slow.
        let mut command = Command::new("/usr/bin/setpriv");
        command
            .args([format!("--reuid={}", user.id()), format!("--regid={}", user.id())])
            .args(["--clear-groups", "--"])
            .arg(program)
            .env_clear()
            .env("HOME", &self.home)
            .env("PATH", format!("{}/bin:/usr/local/bin:/usr/bin:/bin", self.root.display()))
            .env("LANG", "C.UTF-8")
            .env("TOKEN", SECRET)
            .env("AIRLOCK_DIR", &self.state)
            .current_dir(&self.workspace)
            .stdin(Stdio::null());
        command
    }

    pub fn airlock(&self, args: &[&str]) -> Command {
        let mut command = self.command(self.root.join("bin/airlock"));
        command.args(args);
        command
    }

    /// The command `airlock run FLAGS -- sh -ec SCRIPT`.
    pub fn sandbox(&self, flags: &[&str], script: &str) -> Command {
        self.airlock(&[&["run"], flags, &["--", "sh", "-ec", script]].concat())
    }

    /// Runs a shell script in a sandbox, with no flags.
    #[track_caller]
    pub fn inside(&self, script: &str) -> Outcome {
        self.sandbox(&[], script).run()
    }

    /// Runs a shell script on the host, with no sandbox.
    #[track_caller]
    pub fn outside(&self, script: &str) -> Outcome {
        self.command("sh").args(["-ec", script]).run()
    }

    /// Starts a session that runs a shell, and waits until the shell is ready for [`Background::eval`].
    #[track_caller]
    pub fn shell(&self, flags: &[&str]) -> Background {
        let mut shell = self.airlock(&[&["run"], flags, &["sh"]].concat()).background();
        assert_eq!(shell.eval("echo ready"), "ready");
        shell
    }

    /// Writes a file as the user, and creates its parent folders. `path` is relative to the workspace.
    pub fn write(&self, path: &str, content: &str) {
        let script = r#"mkdir -p "$(dirname "$0")" && printf %s "$1" >"$0""#;
        self.command("sh").args(["-c", script, path, content]).run().ok();
    }

    /// Reads a file. `path` is relative to the workspace.
    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.workspace.join(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    /// Creates or replaces a file with one that contains [`CANARY`], by renaming, as an editor does. `path` is relative
    /// to the home folder.
    pub fn save_canary(&self, path: &str) {
        let script = format!("echo {CANARY} >staged; mv staged {path}");
        self.command("sh").args(["-ec", &script]).current_dir(&self.home).run().ok();
    }

    /// Writes a policy file outside the workspace, and returns its path for `--policy`.
    pub fn policy(&self, yaml: &str) -> String {
        let path = self.root.join("policy.yaml").to_str().unwrap().to_owned();
        self.write(&path, yaml);
        path
    }

    /// Writes the user's policy, which applies to every session.
    pub fn user_policy(&self, yaml: &str) {
        self.write("../.airlock/airlock.yaml", yaml);
    }

    /// Writes the project's policy, and approves it.
    pub fn trusted_policy(&self, yaml: &str) {
        self.write("airlock.yaml", yaml);
        self.outside("airlock trust --yes").ok();
    }

    /// Runs `airlock ARGS --json`, and parses its output.
    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Value {
        serde_json::from_str(self.airlock(args).arg("--json").run().ok()).unwrap()
    }

    #[track_caller]
    pub fn daemon_status(&self) -> Value {
        self.json(&["daemon", "status"])
    }

    #[track_caller]
    pub fn daemon_pid(&self) -> u32 {
        self.daemon_status()["pid"].as_u64().unwrap() as u32
    }

    #[track_caller]
    pub fn is_daemon_running(&self) -> bool {
        self.airlock(&["daemon", "status"]).run().status == 0
    }

    /// The number of the daemon's open file descriptors, not counting the socket and the pidfd of each spare, or
    /// the four of each index of secrets.
    pub fn daemon_fd_count(&self) -> usize {
        let entries = fs::read_dir(format!("/proc/{}/fdinfo", self.daemon_pid())).unwrap();
        let fd_infos: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).collect();
        let spares = fd_infos.iter().filter(|fd_info| is_pidfd_of_spare(fd_info)).count();
        assert!(spares <= 10, "{spares} spares");
        let threads = fs::read_dir(format!("/proc/{}/task", self.daemon_pid())).unwrap().flatten();
        let names = threads.filter_map(|thread| fs::read_to_string(thread.path().join("comm")).ok());
        let indexes = names.filter(|name| name == "airlock-index\n").count();
        assert!(indexes <= 2, "{indexes} indexes");
        fd_infos.len() - 2 * spares - 4 * indexes
    }

    /// The audit records whose event names start with `prefix`.
    #[track_caller]
    pub fn events(&self, prefix: &str) -> Vec<Value> {
        let logs = self.airlock(&["daemon", "logs", "--json"]).run();
        let records = logs.ok().lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        records.filter(|record| record["event"].as_str().unwrap().starts_with(prefix)).collect()
    }

    /// Stops the daemon, and makes the next daemon use only the features of this version of Landlock.
    pub fn limit_landlock_version(&self, version: u32) {
        self.outside("airlock daemon stop").ok();
        self.write(self.state.join("test-landlock-version").to_str().unwrap(), &version.to_string());
    }
}

fn is_pidfd_of_spare(fd_info: &Path) -> bool {
    let info = fs::read_to_string(fd_info).unwrap_or_default();
    let Some(pid) = info.lines().find_map(|line| line.strip_prefix("Pid:\t")) else { return false };
    match fs::read_to_string(format!("/proc/{pid}/comm")) {
        Ok(name) => name == "airlock-spare\n",
        // The daemon keeps the pidfd of a spare that has exited until the spare would have expired.
        Err(_) => true,
    }
}

impl Drop for World {
    fn drop(&mut self) {
        let stop = self.airlock(&["daemon", "stop", "--force"]).current_dir("/").run();
        if std::thread::panicking() {
            let log = fs::read_to_string(self.state.join("daemon.log")).unwrap_or_default();
            eprintln!("daemon.log: {log}");
        } else {
            stop.ok();
        }
    }
}
