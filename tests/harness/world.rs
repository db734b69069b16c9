//! A throwaway machine account: a home folder with planted keys, a workspace, and its own daemon.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;

use super::{Background, Ran, RunExt};

/// The content of every planted key.
pub const CANARY: &str = "canary-7f3a91";
/// The value of `$TOKEN` in every launcher.
pub const SECRET: &str = "s3cr3t-T0ken-91c4";

/// `tool SCRIPT` runs a script with the secret in `$T`; `bare SCRIPT` runs one without.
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

    /// Every distribution has an account with id 1.
    pub fn id(self) -> u32 {
        u32::from(self == Self::Unprivileged)
    }
}

pub struct World {
    pub user: User,
    /// Outside the home folder, and the user's to write.
    pub root: PathBuf,
    pub home: PathBuf,
    pub workspace: PathBuf,
    pub state: PathBuf,
    _dir: tempfile::TempDir,
}

impl World {
    pub fn each() -> impl Iterator<Item = Self> {
        User::BOTH.into_iter().map(Self::new)
    }

    pub fn new(user: User) -> Self {
        Self::at(user, "/var/tmp", "home".as_ref())
    }

    pub fn at(user: User, parent: &str, home_name: &OsStr) -> Self {
        assert!(rustix::process::geteuid().is_root(), "these tests switch users; run them with scripts/test");
        eprintln!("as {user:?}");
        let dir = tempfile::Builder::new().prefix("airlock-").tempdir_in(parent).unwrap();
        let root = dir.path().canonicalize().unwrap();
        fs::set_permissions(&root, Permissions::from_mode(0o755)).unwrap();
        std::os::unix::fs::chown(&root, Some(user.id()), Some(user.id())).unwrap();
        let home = root.join(home_name);
        let world = Self {
            user,
            workspace: home.join("project"),
            state: home.join(".airlock"),
            home,
            root,
            _dir: dir,
        };
        fs::create_dir(world.root.join("bin")).unwrap();
        for program in
            [env!("CARGO_BIN_EXE_airlock"), env!("CARGO_BIN_EXE_airlock-roost"), env!("CARGO_BIN_EXE_wt")]
        {
            world.import(program.as_ref(), "bin");
        }
        let setup = format!(
            "mkdir -p ~/project ~/.ssh ~/.aws; echo {CANARY} | tee ~/.ssh/id_ed25519 ~/.aws/credentials ~/.netrc
             printf '[user]\\nname = T\\nemail = t@example.test\\n[init]\\ndefaultBranch = main\\n' >~/.gitconfig"
        );
        world.command("sh").current_dir(&world.root).args(["-ec", &setup]).run().ok();
        world
    }

    /// Copies a file or a tree to where the user can reach it; the checkout may be closed to them.
    pub fn import(&self, from: &Path, to: &str) -> PathBuf {
        let to = self.root.join(to);
        let script = r#"cp -al "$0" "$1" 2>/dev/null || cp -a "$0" "$1""#;
        Command::new("sh").args(["-c", script]).arg(from).arg(&to).run().ok();
        to
    }

    /// The `node_modules` with the real agents and the MCP client.
    pub fn clients(&self) -> PathBuf {
        if !self.root.join("clients").exists() {
            let installed =
                std::env::var_os("AIRLOCK_TEST_CLIENTS").expect("scripts/test installs the agents; run that");
            self.import(installed.as_ref(), "clients");
        }
        self.root.join("clients/node_modules")
    }

    /// A program as this user, in the workspace, with a clean environment.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        let path = format!("{}/bin:/usr/local/bin:/usr/bin:/bin", self.root.display());
        command
            .env_clear()
            .env("HOME", &self.home)
            .env("PATH", path)
            .env("LANG", "C.UTF-8")
            .env("TOKEN", SECRET);
        command.env("AIRLOCK_DIR", &self.state).current_dir(&self.workspace).stdin(Stdio::null());
        command.uid(self.user.id()).gid(self.user.id());
        command
    }

    pub fn airlock(&self, args: &[&str]) -> Command {
        let mut command = self.command(self.root.join("bin/airlock"));
        command.args(args);
        command
    }

    /// `airlock run FLAGS -- sh -ec SCRIPT`.
    pub fn sandbox(&self, flags: &[&str], script: &str) -> Command {
        self.airlock(&[&["run"], flags, &["--", "sh", "-ec", script]].concat())
    }

    /// Runs a script in a sandbox under the default policy.
    pub fn inside(&self, script: &str) -> Ran {
        self.sandbox(&[], script).run()
    }

    /// Runs a script as this user, in no sandbox.
    pub fn outside(&self, script: &str) -> Ran {
        self.command("sh").args(["-ec", script]).run()
    }

    /// Writes a file that the user owns; `path` counts from the workspace.
    pub fn write(&self, path: &str, content: &str) {
        let script = r#"mkdir -p "$(dirname "$0")" && printf %s "$1" >"$0""#;
        self.command("sh").args(["-c", script, path, content]).run().ok();
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.workspace.join(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    /// Writes a policy file outside the workspace, and returns its path.
    pub fn policy(&self, yaml: &str) -> String {
        let path = self.root.join("policy.yaml").to_str().unwrap().to_owned();
        self.write(&path, yaml);
        path
    }

    /// Writes the user's own policy.
    pub fn user_policy(&self, yaml: &str) {
        self.write("../.airlock/airlock.yaml", yaml);
    }

    /// Writes the project's policy, and approves it.
    pub fn trusted_policy(&self, yaml: &str) {
        self.write("airlock.yaml", yaml);
        self.outside("airlock trust --yes").ok();
    }

    /// A session that runs what it is asked.
    pub fn shell(&self, flags: &[&str]) -> Background {
        let mut shell = self.airlock(&[&["run"], flags, &["sh"]].concat()).background();
        assert_eq!(shell.ask("echo ready"), "ready");
        shell
    }

    pub fn json(&self, args: &[&str]) -> Value {
        serde_json::from_str(self.airlock(args).arg("--json").run().ok()).unwrap()
    }

    pub fn status(&self) -> Value {
        self.json(&["daemon", "status"])
    }

    pub fn daemon_pid(&self) -> u32 {
        self.status()["pid"].as_u64().unwrap() as u32
    }

    /// How many the daemon holds, but for the socket and the pidfd of each spare sandbox.
    pub fn descriptors(&self) -> usize {
        let is_spare = |entry: &fs::DirEntry| {
            let info = fs::read_to_string(entry.path()).unwrap_or_default();
            let pid = info.lines().find_map(|line| line.strip_prefix("Pid:\t"));
            // One that has left is kept until it expires.
            pid.is_some_and(|pid| {
                fs::read_to_string(format!("/proc/{pid}/comm")).map_or(true, |name| name == "airlock-spare\n")
            })
        };
        let open: Vec<_> =
            fs::read_dir(format!("/proc/{}/fdinfo", self.daemon_pid())).unwrap().flatten().collect();
        let spares = open.iter().filter(|entry| is_spare(entry)).count();
        assert!(spares <= 10, "{spares} spares");
        open.len() - 2 * spares
    }

    /// The audit records of events whose names start with `prefix`.
    pub fn events(&self, prefix: &str) -> Vec<Value> {
        let logs = self.airlock(&["daemon", "logs", "--json"]).run();
        let records = logs.ok().lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        records.filter(|record| record["event"].as_str().unwrap().starts_with(prefix)).collect()
    }

    /// Has the next daemon act as on a kernel with this version of Landlock.
    pub fn pretend_landlock(&self, version: u32) {
        self.outside(&format!(
            r#"airlock daemon stop; mkdir -p "$AIRLOCK_DIR"; printf {version} >"$AIRLOCK_DIR/test-landlock-version""#
        ))
        .ok();
    }
}

impl Drop for World {
    fn drop(&mut self) {
        let stopped = self.airlock(&["daemon", "stop", "--force"]).current_dir("/").run();
        if std::thread::panicking() {
            eprintln!(
                "daemon.log: {}",
                fs::read_to_string(self.state.join("daemon.log")).unwrap_or_default()
            );
        } else {
            stopped.ok();
        }
    }
}
