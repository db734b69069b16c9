//! Where this process may make control groups.
//!
//! In the second version a group cannot have both processes and limited children. So the daemon needs one that is
//! its alone, and moves into a leaf of it. If it shares its own, it asks systemd for a delegated scope.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;
use std::{fs, io};

use airlock_base::Context;
use rustix::fs::Access;
use rustix::process::{geteuid, getpid};

use crate::launch::SetupError;
use crate::linux::descendants;
use crate::linux::descendants::has_ended;

const ROOT: &str = "/sys/fs/cgroup";
const LEAF: &str = "airlock-daemon";
const ADVICE: &str = "cgroups v2 and a systemd user session give one, as does `airlock daemon install`";
const PAUSE: Duration = Duration::from_millis(10);
const TRIES: usize = 1000;

/// Two launches must not move the daemon at once.
static MOVING: Mutex<()> = Mutex::new(());

pub struct Home {
    pub memory: PathBuf,
    pub pids: PathBuf,
}

impl Home {
    pub fn find() -> Result<Self, SetupError> {
        let _alone = MOVING.lock().unwrap_or_else(PoisonError::into_inner);
        let found = match (own("memory"), own("pids")) {
            (Ok(memory), Ok(pids)) => {
                may_write(&memory).and_then(|()| may_write(&pids)).map(|()| Self { memory, pids })
            }
            _ => unified().map(|home| Self { memory: home.clone(), pids: home }),
        };
        found.map_err(|error| error.advise(ADVICE))
    }
}

/// This process's group for a controller of the first version, or for `""`, of the second.
fn own(controller: &str) -> Result<PathBuf, SetupError> {
    let operation = "find this process's cgroup";
    let table = fs::read_to_string("/proc/self/cgroup").context(operation)?;
    let path =
        table.lines().find_map(|line| line.split_once(':')?.1.strip_prefix(controller)?.strip_prefix(":/"));
    Ok(Path::new(ROOT).join(controller).join(path.ok_or_else(|| SetupError::new(operation, "it has none"))?))
}

fn may_write(group: &Path) -> Result<(), SetupError> {
    Ok(rustix::fs::access(group.join("cgroup.procs"), Access::WRITE_OK)
        .context(format_args!("use the cgroup {}", group.display()))?)
}

fn unified() -> Result<PathBuf, SetupError> {
    let mut home = own("")?;
    if home.ends_with(LEAF) {
        home.pop();
    } else if may_write(&home).is_err()
        || !(is_top(&home) || is_owned_by_user(&home).context("list this cgroup's processes")?)
    {
        home = ask_systemd()?;
    }
    let enable = || {
        if !is_top(&home) {
            fs::create_dir_all(home.join(LEAF))?;
            // One that has ended meanwhile cannot be moved; one that was born is found by the next try.
            members(&home)?.iter().for_each(|process| {
                drop(fs::write(home.join(LEAF).join("cgroup.procs"), process.to_string()))
            });
        }
        fs::write(home.join("cgroup.subtree_control"), "+memory +pids")
    };
    let enabled = enable().or_else(|_| enable()).or_else(|_| enable());
    enabled.context(format_args!("enable the memory and pids controllers in {}", home.display()))?;
    Ok(home)
}

/// The real root, which may have both.
fn is_top(group: &Path) -> bool {
    !group.join("cgroup.type").exists()
}

fn members(group: &Path) -> io::Result<Vec<i32>> {
    fs::read_to_string(group.join("cgroup.procs"))?
        .lines()
        .map(|line| line.parse().map_err(io::Error::other))
        .collect()
}

fn family() -> io::Result<Vec<i32>> {
    Ok(descendants::list()?.into_iter().chain([getpid()]).map(|process| process.as_raw_pid()).collect())
}

fn is_owned_by_user(group: &Path) -> io::Result<bool> {
    let (members, family) = (members(group)?, family()?);
    Ok(members.iter().all(|process| family.contains(process)))
}

/// `systemd-run` only starts a new program in a scope; this is the request that it makes.
fn ask_systemd() -> Result<PathBuf, SetupError> {
    let (operation, scope) =
        ("get a delegated scope from systemd", format!("airlock-{}.scope", std::process::id()));
    let family = family().context(operation)?;
    let mut request = Command::new("/usr/bin/busctl");
    request.env_clear().stdin(Stdio::null()).arg("--timeout=10");
    if !geteuid().is_root() {
        request.arg("--user").env("XDG_RUNTIME_DIR", format!("/run/user/{}", geteuid().as_raw()));
    }
    request.args([
        "call",
        "org.freedesktop.systemd1",
        "/org/freedesktop/systemd1",
        "org.freedesktop.systemd1.Manager",
    ]);
    request.args(["StartTransientUnit", "ssa(sv)a(sa(sv))", &scope, "fail", "3", "Delegate", "b", "true"]);
    request.args(["CollectMode", "s", "inactive-or-failed", "PIDs", "au", &family.len().to_string()]);
    let answer = request.args(family.iter().map(i32::to_string)).arg("0").output().context(operation)?;
    if !answer.status.success() {
        return Err(SetupError::new(operation, String::from_utf8_lossy(&answer.stderr).trim()));
    }
    // They are moved one by one, and none could follow once the scope has limited children.
    let has_arrived = |process: &i32| {
        let table = fs::read_to_string(format!("/proc/{process}/cgroup"));
        table.map_or(true, |table| table.lines().any(|line| line.ends_with(&scope)) || has_ended(*process))
    };
    for _ in 0..TRIES {
        if family.iter().all(has_arrived) {
            return own("");
        }
        std::thread::sleep(PAUSE);
    }
    Err(SetupError::new(operation, "the daemon was not moved there"))
}
