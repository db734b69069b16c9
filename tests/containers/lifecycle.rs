//! The engine starts on first use and ends with its session. Images and volumes last for the workspace.

use std::fs;

use rustix::fs::inotify;
use rustix::process::Signal;

use super::Docker;
use crate::harness::{Background, User, descendants, has_exited, kill, wait_until};

const START: &str =
    "docker run -d --name a -p 8000:80 -v $PWD:/w $IMAGE sh -c 'touch /w/new; exec sleep 1000'";

fn name_of(pid: u32) -> String {
    fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default().trim().to_owned()
}

/// The engine's first process, and all its descendants.
fn engine_processes(docker: &Docker) -> Vec<u32> {
    let first = descendants(docker.daemon_pid()).into_iter().filter(|pid| name_of(*pid) == "airlock-engine");
    first.flat_map(|pid| [vec![pid], descendants(pid)].concat()).collect()
}

/// The mounts and the network interfaces that the host has.
fn host_state(docker: &Docker) -> String {
    docker.outside("cat /proc/self/mountinfo; ip -brief link; ss -Hltn").ok().to_owned()
}

#[test]
fn nothing_is_left_however_the_session_ends() {
    let ends: [fn(&Docker, &mut Background); 4] = [
        |_, session| _ = session.finish().ok(),
        |docker, _| _ = docker.outside("airlock session revoke --here").ok(),
        |docker, _| _ = docker.outside("airlock daemon panic Containers").ok(),
        |docker, _| kill(docker.daemon_pid(), Signal::KILL),
    ];
    Docker::each(|docker| {
        let before = host_state(docker);
        for (index, end) in ends.iter().enumerate() {
            let mut session = docker.session();
            // The name is free, so the previous session's container is gone.
            assert_eq!(session.eval(&format!("docker ps -aq; {START} >/dev/null")), "");
            let processes = engine_processes(docker);
            assert!(processes.iter().any(|pid| name_of(*pid) == "conmon"), "{processes:?}");
            // The kernel removes a mount namespace's mounts when it is destroyed, and reports that to inotify.
            let unmounts = inotify::init(inotify::CreateFlags::NONBLOCK).unwrap();
            let run_folder = format!("/proc/{}/root/run", processes[1]);
            inotify::add_watch(&unmounts, run_folder, inotify::WatchFlags::DELETE_SELF).unwrap();
            end(docker, &mut session);
            if index < 2 {
                assert!(processes.iter().all(|pid| has_exited(*pid)));
            }
            wait_until("the engine's processes have ended", || processes.iter().all(|pid| has_exited(*pid)));
            wait_until("the engine's mounts are gone", || rustix::io::read(&unmounts, &mut [0; 256]).is_ok());
            assert_eq!(host_state(docker), before);
            assert_eq!(docker.outside("find ~/.airlock/containers/*/0/temporary -mindepth 1").ok(), "");
        }
    });
}

#[test]
fn the_engine_starts_on_first_use_and_again_after_it_is_killed() {
    Docker::with(User::Unprivileged, |docker| {
        let mut session = docker.shell(&["--env", &format!("IMAGE={}", docker.image())]);
        assert!(engine_processes(docker).is_empty() && !docker.state.join("containers").exists());
        let sockets = || {
            let fds = fs::read_dir(format!("/proc/{}/fd", docker.daemon_pid())).unwrap().flatten();
            fds.filter(|fd| {
                fs::read_link(fd.path()).is_ok_and(|it| it.to_string_lossy().starts_with("socket:"))
            })
            .count()
        };
        let mut sockets_after_first_end = None;
        for (index, victim) in ["airlock-engine", "podman"].into_iter().enumerate() {
            assert_eq!(
                session.eval(&format!("{START} >/dev/null 2>&1 && docker exec a echo running")),
                "running"
            );
            let processes = engine_processes(docker);
            kill(*processes.iter().find(|pid| name_of(**pid) == victim).unwrap(), Signal::KILL);
            wait_until("the end is recorded", || docker.events("containers.end").len() > index);
            assert!(processes.iter().all(|pid| has_exited(*pid)));
            wait_until("the port is closed", || session.eval("ss -Hltn sport = 8000").is_empty());
            let limit = *sockets_after_first_end.get_or_insert_with(sockets);
            wait_until("the daemon has closed the engine's sockets", || sockets() <= limit);
        }
        let outcome = session.finish();
        outcome.exits_with(0, "its first process was killed");
        outcome.exits_with(0, "Podman has exited");
    });
}

#[test]
fn images_and_volumes_last_for_the_workspace_until_they_are_cleaned() {
    Docker::each(|docker| {
        let downloads = || docker.registry.0.request_heads().matches("/blobs/").count();
        let read = "docker run --rm -v data:/data $IMAGE cat /data/file";
        docker.run("docker run -v data:/data $IMAGE sh -c 'echo kept >/data/file; chown -R 999 /data; chmod 700 /data'").ok();
        assert_eq!((docker.run(read).ok(), downloads()), ("kept", 2));
        assert_eq!(docker.outside("mkdir ~/other; cd ~/other; airlock run -- docker images -q").ok(), "");

        // A second session at the same time has an engine and images of its own.
        let mut session = docker.session();
        assert_eq!(docker.run("docker images -q").ok(), "");
        docker.outside("airlock clean").exits_with(0, "a session is using images of");
        assert_eq!(session.eval(read), "kept");
        session
            .eval("docker network create own; docker run -d --network own -v data:/data $IMAGE sleep 1000");
        session.finish().ok();

        let cleaned = |arguments: &str| docker.outside(&format!("airlock clean {arguments}")).ok().to_owned();
        assert!(cleaned("--dry-run").contains("MiB of container images\n"));
        assert!(cleaned("").contains("MiB of container images\n"));
        let before = downloads();
        assert_eq!(docker.run("docker volume ls -q; docker ps -aq").ok(), "data");
        assert_eq!((docker.run(read).ok(), downloads()), ("kept", before + 2));
        docker.outside("git init -q inner; cd inner; airlock clean --caches").ok();
        assert_eq!(docker.run(read).ok(), "kept");
        assert!(cleaned("--caches").contains("MiB of container images and volumes"));
        docker.run(read).fails_with("No such file");
        cleaned("--all");
        assert_eq!(docker.outside("airlock daemon stop >/dev/null; rm -r ~/.airlock/containers").ok(), "");
    });
}

#[test]
fn clean_follows_no_symlink_that_a_container_has_left() {
    Docker::with(User::Unprivileged, |docker| {
        docker.write("../precious/file", "kept");
        let plant = "cd /data; mkdir -p volumes/one; mv storage old; ln -s $0 storage; ln -s $0 other";
        let options = "--privileged -v /var/lib/containers:/data";
        let mut session = docker.session();
        session.eval(&format!("docker run -d {options} $IMAGE sh -c '{plant}' $HOME/precious"));
        let links = "find ~/.airlock/containers/*/0/podman -maxdepth 1 -type l | wc -l";
        wait_until("the symlinks exist", || docker.outside(links).ok() == "2");
        session.finish();
        docker.outside("airlock clean; airlock clean --all").ok();
        assert_eq!(docker.read("../precious/file"), "kept");
        assert_eq!(docker.outside("ls -A ~/.airlock/containers/*/0").ok(), "");
    });
}
