//! Compares containers in a session with rootless Podman on the host. Both sides run as an unprivileged user, with
//! Docker's client.

use std::ffi::OsStr;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use nix::sched::{CloneFlags, unshare};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::harness::fixture::Fixture;
use crate::harness::process::{run_checked, time_ms};
use crate::harness::sampling::{after_pause, alternating_medians};
use crate::harness::table::{Row, Table};
use crate::harness::timer::Timer;

const BASELINE: &str = "Rootless Podman";
/// Gives the user 1 the programs, an image, subordinate ids, and the device that rootless Podman's network needs.
const SETUP: &str = r#"
    mount --make-rprivate /; cd; mkdir -p bin root/bin run; cp "$AIRLOCK" "$BENCHMARK" "$DOCKER" bin
    cp /bin/busybox root/bin/true; tar -C root -cf project/image.tar .
    echo 1:200000:65536 >subids; mount --bind subids /etc/subuid; mount --bind subids /etc/subgid
    mount -t tmpfs -o mode=755 none /dev/net; mknod -m 666 /dev/net/tun c 10 200
    mkdir -p .config/containers; printf '[storage]\ndriver = "overlay"\n' >.config/containers/storage.conf
    printf '[engine]\nruntime = "runc"\ncgroup_manager = "cgroupfs"\nevents_logger = "file"\n' \
        >.config/containers/containers.conf
    chown -R 1:1 ."#;

pub fn run(_: &Fixture, table: &mut Table) {
    // A mount namespace belongs to a thread, so a new thread keeps it from the other parts.
    std::thread::scope(|scope| {
        scope.spawn(|| {
            unshare(CloneFlags::CLONE_NEWNS).unwrap();
            let user = User::new();
            compare_launches(&user, table);
            compare_runs(&user, table);
            run_checked(user.command("airlock").args(["clean", "--all"]));
            run_checked(user.command("airlock").args(["daemon", "stop"]));
        });
    });
}

struct User {
    home: tempfile::TempDir,
}

impl User {
    fn new() -> Self {
        let home = tempfile::tempdir_in("/var/tmp").unwrap();
        std::fs::create_dir(home.path().join("project")).unwrap();
        let docker = run_checked(Command::new("sh").args(["-c", "command -v docker"]));
        let mut setup = Command::new("sh");
        setup.args(["-ec", SETUP]).env("HOME", home.path()).env("DOCKER", docker.trim());
        run_checked(
            setup
                .env("AIRLOCK", env!("CARGO_BIN_EXE_airlock"))
                .env("BENCHMARK", std::env::current_exe().unwrap()),
        );
        Self { home }
    }

    fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let home = self.home.path();
        let mut command = Command::new("/usr/bin/setpriv");
        command.args(["--reuid=1", "--regid=1", "--clear-groups"]).arg(program).env_clear().env("HOME", home);
        command.env("PATH", format!("{}/bin:/usr/bin:/usr/sbin", home.display()));
        command.env("XDG_RUNTIME_DIR", home.join("run"));
        command.env("DOCKER_HOST", format!("unix://{}/run/podman.sock", home.display()));
        command.current_dir(home.join("project")).stdin(Stdio::null());
        command
    }

    fn session(&self, flags: &[&str]) -> Command {
        let mut command = self.command("airlock");
        command.arg("run").args(flags).arg("--");
        command
    }
}

fn compare_launches(user: &User, table: &mut Table) {
    let launch = |flags| after_pause(|| time_ms(user.session(flags).arg("true")));
    let times = alternating_medians(300, || launch(&["--containers"]), || launch(&[]));
    let label = "Launch time with `--containers`, using no container";
    table.print(Row::new(label, "Airlock without it", times, "ms").ratio_at_most(1.05));
}

fn compare_runs(user: &User, table: &mut Table) {
    const IMPORT: &str = "until docker import image.tar small; do sleep 0.1; done >/dev/null 2>&1";
    let serve = "exec podman --log-level error system service --time 0 $DOCKER_HOST >~/podman.log 2>&1";
    let mut service = user.command("sh").args(["-c", serve]).process_group(0).spawn().unwrap();
    run_checked(user.command("sh").args(["-c", IMPORT]));
    run_checked(user.session(&["--containers"]).args(["sh", "-c", IMPORT]));

    let benchmark = std::env::current_exe().unwrap().file_name().unwrap().to_owned();
    for (label, network) in [
        ("Time of `docker run --rm` of a small image", "default"),
        ("Time of `docker run --rm --network none`", "none"),
    ] {
        let argv = ["docker", "run", "--rm", "--network", network, "small", "/bin/true"];
        let mut session = user.session(&["--containers"]);
        session.arg(&benchmark);
        let (mut inside, mut outside) =
            (Timer::spawn(session, &argv), Timer::spawn(user.command(&benchmark), &argv));
        let times = alternating_medians(
            41,
            || after_pause(|| inside.sample_ms()),
            || after_pause(|| outside.sample_ms()),
        );
        table.print(Row::new(label, BASELINE, times, "ms").ratio_at_most(1.25));
    }
    // Rootless Podman serves from a child process.
    kill_process_group(Pid::from_child(&service), Signal::TERM).unwrap();
    service.wait().unwrap();
    // This ends the process that holds rootless Podman's namespaces.
    run_checked(user.command("podman").args(["system", "migrate"]));
}
