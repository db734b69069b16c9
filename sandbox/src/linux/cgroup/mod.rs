//! A control group for one session: its memory and its number of processes.

mod home;

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use airlock_base::Context;

use self::home::Home;
use crate::Resources;
use crate::launch::SetupError;

/// The kernel rounds a limit down to whole pages.
const LARGEST_PAGE: u64 = 64 << 10;
const PREFIX: &str = "airlock-session-";

static NEXT: AtomicU64 = AtomicU64::new(0);

/// Removed when it is dropped, by when its processes must be gone.
pub struct Group {
    memory: PathBuf,
    /// The same folder, but for the first version of cgroups.
    pids: PathBuf,
}

impl Group {
    /// Makes it beneath this process's own, and reads each limit back.
    pub fn new(resources: &Resources) -> Result<Self, SetupError> {
        let Home { memory, pids } = Home::find()?;
        let name = format!("{PREFIX}{}-{}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed));
        [&memory, &pids].into_iter().for_each(|home| remove_leftovers(home));
        let group = Self { memory: memory.join(&name), pids: pids.join(&name) };
        for folder in group.folders() {
            fs::create_dir(folder).context(format_args!("create the cgroup {}", folder.display()))?;
        }
        if let Some(bytes) = resources.memory {
            let [limit, swap] = match group.version() {
                2 => [("memory.max", bytes), ("memory.swap.max", 0)],
                _ => [("memory.limit_in_bytes", bytes), ("memory.memsw.limit_in_bytes", bytes)],
            }
            .map(|(file, value)| (group.memory.join(file), value));
            // The second is absent where swap is not accounted for.
            [limit]
                .into_iter()
                .chain(Some(swap).filter(|(file, _)| file.exists()))
                .try_for_each(|(file, value)| set(&file, value, LARGEST_PAGE))?;
        }
        // The kernel takes no number above the most processes that there can be.
        resources.max_pids.map_or(Ok(()), |most| set(&group.pids.join("pids.max"), most.min(4 << 20), 1))?;
        Ok(group)
    }

    /// Of cgroups: 1 or 2.
    pub fn version(&self) -> u8 {
        1 + u8::from(self.memory == self.pids)
    }

    /// A process joins the group by writing `0` to each of these.
    pub fn entrances(&self) -> Result<Vec<OwnedFd>, SetupError> {
        let open =
            |folder: &PathBuf| File::options().write(true).open(folder.join("cgroup.procs")).map(Into::into);
        Ok(self.folders().map(open).collect::<io::Result<_>>().context("open the cgroup")?)
    }

    /// How many processes were killed for memory, and how many were refused their start.
    pub fn hits(&self) -> io::Result<[u64; 2]> {
        let count = |file: PathBuf, name: &str| {
            let text = fs::read_to_string(file)?;
            let number = text.lines().find_map(|line| line.strip_prefix(name)?.parse().ok());
            number.ok_or_else(|| io::Error::other(format!("the cgroup does not count {name}")))
        };
        let memory =
            self.memory.join(if self.version() == 2 { "memory.events" } else { "memory.oom_control" });
        Ok([count(memory, "oom_kill ")?, count(self.pids.join("pids.events"), "max ")?])
    }

    fn folders(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.memory, &self.pids].into_iter().take(3 - usize::from(self.version()))
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        for folder in self.folders() {
            if let Some(error) =
                fs::remove_dir(folder).err().filter(|error| error.kind() != ErrorKind::NotFound)
            {
                // Unlike `eprintln!`, this does not panic if standard error is on a full disk.
                writeln!(io::stderr(), "airlock: cannot remove the cgroup {}: {error}", folder.display())
                    .ok();
            }
        }
    }
}

fn set(file: &Path, value: u64, unit: u64) -> Result<(), SetupError> {
    let operation = format!("set {}", file.display());
    let now =
        fs::write(file, value.to_string()).and_then(|()| fs::read_to_string(file)).context(&operation)?;
    match now.trim().parse().ok().and_then(|now| value.checked_sub(now)) {
        Some(lower) if lower < unit => Ok(()),
        _ => Err(SetupError::new(operation, format_args!("it reads {} and not {value}", now.trim()))),
    }
}

/// The groups of daemons that were killed. One that still has processes stays.
fn remove_leftovers(home: &Path) {
    for entry in fs::read_dir(home).into_iter().flatten().flatten() {
        let maker = entry
            .file_name()
            .to_str()
            .and_then(|name| name.strip_prefix(PREFIX)?.split('-').next()?.parse::<u32>().ok());
        if maker.is_some_and(|maker| !Path::new(&format!("/proc/{maker}")).exists()) {
            fs::remove_dir(entry.path()).ok();
        }
    }
}
