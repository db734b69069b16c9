//! The faults that the campaign injects.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use airlock_actors::supervision::Role;
use airlock_actors::supervision::spec::STOP_ORDER;
use fastrand::Rng;
use rustix::io::Errno;
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, prlimit};

use super::testbed::Testbed;
use super::workload::Workload;
use crate::harness::{RunExt, descendants};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Nothing,
    /// Clients that send nothing, a part of a frame, or garbage, and never read.
    BadClients,
    KillLauncher,
    /// Kills a command, a tool, a sandbox's PID 1 or a spare.
    KillInside,
    PanicInSession,
    Revoke,
    FullDisk,
    FewDescriptors,
    KillHelper,
    PanicInDaemon,
    KillDaemon,
}

/// A fault that lasts until this is dropped.
pub enum ActiveFault<'a> {
    Clients(#[expect(dead_code, reason = "they are only held open")] Vec<UnixStream>),
    Filler(PathBuf),
    Limit(&'a Testbed, Pid, Rlimit),
}

impl Drop for ActiveFault<'_> {
    fn drop(&mut self) {
        match self {
            Self::Clients(_) => {}
            Self::Filler(path) => std::fs::remove_file(path).unwrap(),
            Self::Limit(testbed, daemon, limit) => _ = set_limit(testbed, *daemon, *limit),
        }
    }
}

fn pid(number: u32) -> Pid {
    Pid::from_raw(number as i32).unwrap()
}

/// Sets the daemon's limit on open files, and returns the previous limit.
fn set_limit(testbed: &Testbed, daemon: Pid, limit: Rlimit) -> Rlimit {
    testbed.as_user(|| prlimit(Some(daemon), Resource::Nofile, limit)).unwrap()
}

pub fn limit_descriptors(testbed: &Testbed, daemon: u32, descriptors: u64) -> ActiveFault<'_> {
    let limit = Rlimit { current: Some(descriptors), ..rustix::process::getrlimit(Resource::Nofile) };
    ActiveFault::Limit(testbed, pid(daemon), set_limit(testbed, pid(daemon), limit))
}

/// Kills `process`, unless it has ended already.
fn kill(process: Option<u32>) {
    if let Some(process) = process {
        let result = kill_process(pid(process), Signal::KILL);
        assert!(matches!(result, Ok(()) | Err(Errno::SRCH)), "{result:?}");
    }
}

impl Fault {
    pub const ALL: [Self; 11] = {
        use Fault::*;
        [
            Nothing,
            BadClients,
            KillLauncher,
            KillInside,
            PanicInSession,
            Revoke,
            FullDisk,
            FewDescriptors,
            KillHelper,
            PanicInDaemon,
            KillDaemon,
        ]
    };
    /// The faults that leave the daemon running, however often they happen.
    pub const SURVIVABLE: [Self; 8] = {
        use Fault::*;
        [Nothing, BadClients, KillLauncher, KillInside, PanicInSession, Revoke, FullDisk, FewDescriptors]
    };

    /// Whether every session must succeed despite this fault.
    pub fn is_harmless(self) -> bool {
        matches!(self, Self::Nothing | Self::BadClients)
    }

    pub fn inject<'a>(
        self,
        testbed: &'a Testbed,
        random: &mut Rng,
        workloads: &mut [Workload],
    ) -> Option<ActiveFault<'a>> {
        let world = &testbed.world;
        let airlock = |args: &[&str]| drop(world.airlock(args).run());
        let (session_roles, daemon_roles) =
            STOP_ORDER.split_at(STOP_ORDER.iter().position(|role| *role == Role::SessionRegistry)?);
        match self {
            Self::Nothing => {}
            Self::BadClients => {
                let clients = [0, 2, 40, 400].into_iter().filter_map(|size| {
                    let mut client =
                        testbed.as_user(|| UnixStream::connect(world.state.join("control.sock"))).ok()?;
                    let garbage = [0, 0, 0, 100].into_iter().chain(std::iter::repeat_with(|| random.u8(..)));
                    client.write_all(&garbage.take(size).collect::<Vec<u8>>()).ok().map(|()| client)
                });
                return Some(ActiveFault::Clients(clients.collect()));
            }
            Self::KillLauncher => workloads[random.usize(..workloads.len())].launcher.kill().unwrap(),
            Self::KillInside => {
                // Nothing but its keeper can end the processes of a `landlock` session, so no keeper is killed.
                let is_keeper = |pid: &u32| {
                    std::fs::read_to_string(format!("/proc/{pid}/comm"))
                        .is_ok_and(|name| name == "airlock-keeper\n")
                };
                let inside = descendants(testbed.find_daemon()?).into_iter().skip(1);
                kill(random.choice(Vec::from_iter(inside.filter(|pid| !is_keeper(pid)))));
            }
            Self::PanicInSession => {
                for _ in 0..3 {
                    airlock(&["daemon", "panic", &format!("{:?}", random.choice(session_roles).unwrap())]);
                }
            }
            Self::Revoke => airlock(&["session", "revoke", "--all"]),
            Self::FullDisk => {
                let filler = world.state.join("filler");
                let mut file = std::fs::File::create(&filler).unwrap();
                for size in [1 << 20, 1 << 12] {
                    while file.write_all(&vec![0; size]).is_ok() {}
                }
                return Some(ActiveFault::Filler(filler));
            }
            Self::FewDescriptors => {
                let daemon = testbed.find_daemon()?;
                let open = std::fs::read_dir(format!("/proc/{daemon}/fd")).ok()?.count() as u64;
                return Some(limit_descriptors(testbed, daemon, open + random.u64(..30)));
            }
            Self::KillHelper => kill(descendants(testbed.find_daemon()?).first().copied()),
            Self::PanicInDaemon => {
                airlock(&["daemon", "panic", &format!("{:?}", random.choice(daemon_roles).unwrap())])
            }
            Self::KillDaemon => kill(testbed.find_daemon()),
        }
        None
    }
}
