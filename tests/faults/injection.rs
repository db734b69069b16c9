//! What can go wrong.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use airlock_actors::supervision::Role;
use airlock_actors::supervision::spec::STOP_ORDER;
use fastrand::Rng;
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, prlimit};

use super::testbed::Ground;
use super::workload::Job;
use crate::harness::{RunExt, descendants};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Nothing,
    /// Clients that send nothing, a part of a frame, or garbage, and never read.
    BadClients,
    KillLauncher,
    /// A command, a tool, a PID 1 or a spare.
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
pub enum Harm<'a> {
    Clients(#[expect(dead_code, reason = "they are only held open")] Vec<UnixStream>),
    Filler(PathBuf),
    Limit(&'a Ground, Pid, Rlimit),
}

impl Drop for Harm<'_> {
    fn drop(&mut self) {
        match self {
            Self::Clients(_) => {}
            Self::Filler(path) => std::fs::remove_file(path).unwrap(),
            Self::Limit(ground, daemon, limit) => _ = set_limit(ground, *daemon, *limit),
        }
    }
}

fn pid(number: u32) -> Pid {
    Pid::from_raw(number as i32).unwrap()
}

/// Returns the former one.
fn set_limit(ground: &Ground, daemon: Pid, limit: Rlimit) -> Rlimit {
    ground.as_user(|| prlimit(Some(daemon), Resource::Nofile, limit)).unwrap()
}

pub fn starve(ground: &Ground, daemon: u32, descriptors: u64) -> Harm<'_> {
    let few = Rlimit { current: Some(descriptors), ..rustix::process::getrlimit(Resource::Nofile) };
    Harm::Limit(ground, pid(daemon), set_limit(ground, pid(daemon), few))
}

/// It may have ended by itself.
fn kill(process: Option<u32>) {
    process.map(|process| kill_process(pid(process), Signal::KILL));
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
    /// So many of the first leave the daemon running, however often they come.
    pub const SURVIVABLE: usize = 8;

    pub fn is_harmless(self) -> bool {
        self <= Self::BadClients
    }

    pub fn strike<'a>(self, ground: &'a Ground, random: &mut Rng, jobs: &mut [Job]) -> Option<Harm<'a>> {
        let world = &ground.world;
        let ask = |args: &[&str]| drop(world.airlock(args).run());
        let (of_sessions, of_daemon) =
            STOP_ORDER.split_at(STOP_ORDER.iter().position(|role| *role == Role::SessionRegistry)?);
        match self {
            Self::Nothing => {}
            Self::BadClients => {
                let clients = [0, 2, 40, 400].into_iter().filter_map(|size| {
                    let mut client =
                        ground.as_user(|| UnixStream::connect(world.state.join("control.sock"))).ok()?;
                    let garbage = [0, 0, 0, 100].into_iter().chain(std::iter::repeat_with(|| random.u8(..)));
                    client.write_all(&garbage.take(size).collect::<Vec<u8>>()).ok().map(|()| client)
                });
                return Some(Harm::Clients(clients.collect()));
            }
            Self::KillLauncher => jobs[random.usize(..jobs.len())].launcher.kill().unwrap(),
            Self::KillInside => kill(random.choice(descendants(ground.daemon()?).into_iter().skip(1))),
            Self::PanicInSession => (0..3).for_each(|_| {
                ask(&["daemon", "panic", &format!("{:?}", random.choice(of_sessions).unwrap())])
            }),
            Self::Revoke => ask(&["session", "revoke", "--all"]),
            Self::FullDisk => {
                let filler = world.state.join("filler");
                let mut file = std::fs::File::create(&filler).unwrap();
                for size in [1 << 20, 1 << 12] {
                    while file.write_all(&vec![0; size]).is_ok() {}
                }
                return Some(Harm::Filler(filler));
            }
            Self::FewDescriptors => {
                let daemon = ground.daemon()?;
                let open = std::fs::read_dir(format!("/proc/{daemon}/fd")).ok()?.count() as u64;
                return Some(starve(ground, daemon, open + random.u64(..30)));
            }
            Self::KillHelper => kill(descendants(ground.daemon()?).first().copied()),
            Self::PanicInDaemon => {
                ask(&["daemon", "panic", &format!("{:?}", random.choice(of_daemon).unwrap())])
            }
            Self::KillDaemon => kill(ground.daemon()),
        }
        None
    }
}
