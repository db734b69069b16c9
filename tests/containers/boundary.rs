//! A container gets no more than its session, whatever its options are.

use std::process::Command;

use super::Docker;
use crate::harness::{
    Background, CANARY, DENIED, HIDDEN, HttpServer, NOT_FOUND, READ_ONLY, RunExt, User, descendants,
    wait_until,
};

/// Starts the container `all`, which has every option that gives a container more.
fn start_privileged(docker: &Docker) -> Background {
    let mut session = docker.session();
    let options =
        "--privileged --pid host --network host --ipc host --uts host -v /:/host -e HOME -w /host$PWD";
    assert_eq!(session.eval(&format!("docker run -d --name all {options} $IMAGE sleep 1000 >/dev/null")), "");
    session
}

/// Runs `script`, which has no single quote, in that container.
fn in_container(session: &mut Background, script: &str) -> String {
    session.eval(&format!("docker exec all sh -c '{script}'"))
}

#[test]
fn a_privileged_container_cannot_read_a_hidden_file() {
    Docker::each(|docker| {
        docker.extend_policy(&format!("fs: ['deny:{}/private']", docker.workspace.display()), "");
        for path in [".env", "api/.env", "private/notes", "../.docker/config.json"] {
            docker.write(path, &format!("TOKEN={CANARY}\n"));
        }
        docker.write("api/code", "visible");
        let mut session = start_privileged(docker);
        assert_eq!(
            session.eval("cat ~/.docker/config.json | grep -c canary"),
            format!("cat: {}/.docker/config.json: {NOT_FOUND} 0", docker.home.display())
        );
        assert_eq!(in_container(&mut session, "cat api/code"), "visible");
        assert!(in_container(&mut session, "cat api/.env").starts_with(HIDDEN));

        // The search tries to get beneath each mount. It finds a planted file, so it would find a secret.
        let search = format!(
            r#"{{ echo {CANARY} >/host/tmp/planted; export WORKSPACE=$HOME/project
            nsenter -m -t 1 unshare -m sh -c "mkdir -p /run/plain; mount --bind $WORKSPACE /run/plain
                cd $WORKSPACE; umount .env api/.env private; umount -l $WORKSPACE /proc
                grep -rls {CANARY} /etc /root /run/plain /tmp $HOME /proc/1/root$HOME /proc/1/fd/*/"; }} 2>/dev/null"#
        );
        assert_eq!(in_container(&mut session, &search), "/tmp/planted");

        // The host replaces a hidden file, adds one, and renames the folder of another.
        docker.outside(&format!("echo A={CANARY} | tee new >.env.local; mv new .env; mv api moved")).ok();
        [".env", ".env.local"].iter().for_each(|path| session.wait_until_hidden(path));
        assert_eq!(in_container(&mut session, &search), "/tmp/planted");
        assert_eq!(in_container(&mut session, "cat moved/code"), "visible");
        assert_eq!(session.eval(&format!("docker run --rm -v $PWD:/w $IMAGE grep -rl {CANARY} /w")), "");
        session.finish().ok();
    });
}

#[test]
fn a_secret_stays_hidden_in_a_folder_that_the_host_renames_while_a_container_uses_it() {
    Docker::each(|docker| {
        for path in ["api/.env", "other/.env"] {
            docker.write(path, &format!("TOKEN={CANARY}"));
        }
        let mut session = docker.session();
        session.eval("docker run -d --name a -v $PWD/api:/api -v $PWD:/w $IMAGE sleep 1000");
        // Airlock stops hiding a path a few seconds after its secret is gone. The removed secret shows when.
        docker.outside("mv api moved; rm other/.env; chmod 750 moved").ok();
        wait_until("the mask is updated", || session.eval("docker exec a ls -A /w/other").is_empty());
        docker.outside("chmod 751 moved").ok();
        assert_eq!(session.eval("docker run --rm -v $PWD:/w $IMAGE stat -c %a /w/moved"), "751");
        for path in ["/api/.env", "/w/moved/.env"] {
            assert!(session.eval(&format!("docker exec a cat {path}")).starts_with(HIDDEN), "{path}");
        }
    });
}

#[test]
fn a_new_secret_or_held_change_in_a_mounted_folder_stops_no_container() {
    Docker::each(|docker| {
        docker.outside("git init -q; mkdir -p api web/cache rebuilt; echo old >api/.envrc").ok();
        let mut session = docker.session();
        let mounts = "-v $PWD/api:/api -v $PWD/.git:/git -v $PWD:/w -v /w/web/cache";
        session
            .eval(&format!("git config core.pager mine; docker run -d --name a {mounts} $IMAGE sleep 1000"));
        session.eval("docker exec a sh -c 'rmdir /w/rebuilt; mkdir /w/rebuilt'; echo new >api/.envrc");
        docker.outside(&format!("git remote add origin https://me:{CANARY}@example.test/a")).ok();
        for path in ["api/.env", "web/.env", "rebuilt/.env"] {
            docker.write(path, &format!("TOKEN={CANARY}"));
            session.wait_until_hidden(path);
        }
        assert_eq!(session.eval(&format!("docker exec a grep -rl {CANARY} /api /git /w")), "");
        assert_eq!(session.eval("docker exec a cat /api/.envrc"), "new");
        assert!(session.eval("docker exec a cat /w/web/.env").starts_with(HIDDEN));
        assert!(docker.events("containers.end").is_empty());
    });
}

#[test]
fn the_containers_are_stopped_if_a_new_secret_cannot_be_hidden_from_them() {
    Docker::each(|docker| {
        docker.outside("git init -q; mkdir api web").ok();
        let mut session = docker.session();
        let write = |path: &str| format!("echo TOKEN={CANARY} >{path}");
        // The second container has a file of its own where the secret appears. The third secret is in a held file.
        let cases = [
            ("api/.env", "true", write("api/.env")),
            ("web/.env", "touch .env", write("web/.env")),
            (".git/config", "true", format!("git remote add origin https://me:{CANARY}@example.test/a")),
        ];
        for (index, (path, prepare, add_secret)) in cases.into_iter().enumerate() {
            let (folder, options) = (path.split('/').next().unwrap(), "--name a -v $PWD:/w -w /w $IMAGE");
            let script = format!("cd {folder}; {prepare}; touch /ready; exec sleep 1000");
            session.eval(&format!("docker run -d {options} sh -c '{script}'"));
            wait_until("the folder is in use", || session.eval("docker exec a ls /ready") == "/ready");
            if folder == ".git" {
                // The session's version then covers the real file.
                session.eval("git config core.pager mine");
            }
            assert_eq!(docker.events("containers.end").len(), index);

            docker.outside(&add_secret).ok();
            wait_until("the engine has ended", || docker.events("containers.end").len() > index);
            let shown = session.eval(&format!("docker run --rm {options} cat {path}"));
            assert!(shown == session.eval(&format!("cat {path}")) && !shown.contains(CANARY), "{shown}");
        }
        session.finish().exits_with(0, "all containers were stopped, because api/.env is now hidden");
    });
}

#[test]
fn a_privileged_container_changes_nothing_on_the_host_and_nothing_escapes_review_or_undo() {
    Docker::each(|docker| {
        docker
            .outside(
                "git init -q; echo old >file; echo 'echo old' >.envrc; git add file; git commit -qm first",
            )
            .ok();
        let snapshot = || {
            docker.outside("find . ~/.ssh ~/.gitconfig -type f -exec sha256sum {} + | sort").ok().to_owned()
        };
        let before = snapshot();
        let mut session = start_privileged(docker);
        let changes = "echo new >file; echo evil >.envrc; echo evil >.git/hooks/pre-commit; rm .git/HEAD; (echo evil >/host$HOME/.gitconfig) 2>&-; cat file .envrc";
        assert_eq!(in_container(&mut session, changes), "new evil");
        for path in ["/host/home", "/host/usr/bin/planted", "/host/etc/planted"] {
            let remount = "for it in /host /host/usr/bin; do mount -o remount,bind,rw $it; done";
            let written =
                in_container(&mut session, &format!("{{ {remount}; }} 2>/dev/null; echo x >>{path}"));
            assert!(written.contains(READ_ONLY), "{path}: {written}");
        }
        let mounts = in_container(&mut session, "mount -o remount,bind,rw /host/dev/airlock/bin/airlock");
        assert!(mounts.contains("permission denied"), "{mounts}");
        // The kernel lets the real root change these from any namespace. Opening one changes nothing.
        for path in [
            "/proc/sys/kernel/core_pattern",
            "/host/proc/sys/kernel/core_pattern",
            "/proc/sys/vm/drop_caches",
        ] {
            let opened = in_container(&mut session, &format!(": >>{path}"));
            assert!(opened.contains(DENIED), "{path}: {opened}");
        }
        assert_eq!(
            in_container(
                &mut session,
                ": >>/proc/sys/net/ipv4/ip_forward; ls /dev/[hsv]d? /dev/mem /dev/kvm 2>&-"
            ),
            ""
        );
        assert_eq!(snapshot(), before);
        assert_eq!(session.eval("cat file .envrc"), "old echo old");

        // The session's own changes are held and recorded as always, and containers see its versions.
        session.eval("echo mine >file; echo 'echo mine' >.envrc");
        assert_eq!(in_container(&mut session, "cat file .envrc"), "mine echo mine");
        assert_eq!(docker.read(".envrc"), "echo old\n");
        session.finish().exits_with(0, "discarded: .git");
        docker.outside("airlock undo --yes").ok();
        assert_eq!(snapshot(), before);
    });
}

#[test]
fn a_privileged_container_sees_no_process_and_no_socket_of_the_host_or_the_session() {
    Docker::each(|docker| {
        let mut session = start_privileged(docker);
        let mut host = docker.command("sleep").arg("1234").background();
        session.send("sleep 1235 &");
        let processes = in_container(&mut session, "ps -o args");
        assert!(processes.contains("sleep 1000") && !processes.contains("sleep 123"), "{processes}");
        host.signal(rustix::process::Signal::KILL);
        host.wait();

        let listener = std::os::unix::net::UnixListener::bind(docker.workspace.join("host.sock")).unwrap();
        Command::new("chmod").arg("777").arg(docker.workspace.join("host.sock")).run().ok();
        let connect = |socket: &str| {
            format!(
                "chroot /host /usr/bin/python3 -c \"import socket, sys; s = socket.socket(1); print(s.connect_ex(sys.argv[1]))\" {socket}"
            )
        };
        assert_eq!(in_container(&mut session, &connect("/var/run/docker.sock")), "0");
        assert_eq!(
            in_container(&mut session, &connect("$HOME/project/host.sock")),
            nix::libc::ECONNREFUSED.to_string()
        );
        assert_eq!(
            in_container(&mut session, &connect("/dev/airlock/tools.sock")),
            nix::libc::ENOENT.to_string()
        );
        let redirect = in_container(&mut session, "rm /host/dev/airlock/podman.sock");
        assert!(redirect.contains(READ_ONLY), "{redirect}");
        drop(listener);
        let family = |number| {
            format!(
                "chroot /host /usr/bin/python3 -c \"import socket; socket.socket({number})\" 2>&1 | tail -1"
            )
        };
        assert_eq!(in_container(&mut session, &family(nix::libc::AF_INET)), "");
        assert!(in_container(&mut session, &family(nix::libc::AF_VSOCK)).contains("not supported"));
        session.finish().ok();
    });
}

#[test]
fn containers_and_pulls_reach_only_allowed_hosts_and_are_logged() {
    Docker::each(|docker| {
        let (allowed, other) =
            (HttpServer::replying("allowed"), HttpServer::replying_at("10.9.0.1:0", "other"));
        docker.extend_policy("", "domains: [ok.test], hosts: {ok.test: 127.0.0.1, no.test: 127.0.0.1}");
        assert_eq!(docker.outside(&format!("curl -s 10.9.0.1:{}", other.port)).ok(), "other");
        let mut session = start_privileged(docker);
        let registry_port: u16 = docker.registry.port().parse().unwrap();
        assert!(docker.events("net.allow").iter().any(|event| event["port"] == registry_port));

        session.eval("docker network create own; docker run -d --name own --network own $IMAGE sleep 1000");
        session.eval("docker run -d --name plain $IMAGE sleep 1000");
        for container in ["all", "own", "plain"] {
            let mut fetch = |host: &str, port: &str| {
                session.eval(&format!("docker exec {container} wget -qO- {host}:{port}"))
            };
            assert_eq!(fetch("ok.test", &allowed.port), "allowed", "{container}");
            assert!(fetch("no.test", &allowed.port).contains("bad address"), "{container}");
            assert!(fetch("10.9.0.1", &other.port).starts_with("wget: "), "{container}");
        }
        let pulled = session.eval(&format!("docker pull no.test:{registry_port}/busybox"));
        assert!(pulled.contains("no such host"), "{pulled}");
        let refused: Vec<_> = docker.events("net.deny").iter().map(|event| event["host"].clone()).collect();
        assert!(refused.contains(&"no.test".into()) && refused.contains(&"10.9.0.1".into()), "{refused:?}");

        // Without Airlock's rules, the engine's network leads nowhere.
        let flush = format!(
            "chroot /host /usr/sbin/nft flush ruleset; timeout 0.3 nc 10.9.0.1 {}; ls /sys/class/net",
            other.port
        );
        let interfaces = in_container(&mut session, &flush);
        assert!(interfaces.contains("lo podman0 podman1 veth"), "{interfaces}");
        assert_eq!((allowed.accepted(), other.accepted()), (3, 1));
        session.finish().exits_with(0, "the session was refused");
    });
}

#[test]
fn revoking_a_session_that_keeps_running_cuts_its_containers_off() {
    Docker::with(User::Unprivileged, |docker| {
        let server = HttpServer::replying("allowed");
        docker.extend_policy("", "domains: [ok.test], hosts: {ok.test: 127.0.0.1}");
        let mut session = start_privileged(docker);
        let fetch = format!("wget -qO- ok.test:{}", server.port);
        assert_eq!(in_container(&mut session, &fetch), "allowed");
        docker.outside("airlock session revoke --here --keep-running").ok();
        let after = in_container(&mut session, &format!("echo running; timeout 1 {fetch}"));
        assert!(after.contains("running") && !after.contains("allowed"), "{after}");
        assert_eq!(server.accepted(), 1);
    });
}

#[test]
fn containers_share_the_sessions_cgroup_and_cannot_leave_it() {
    Docker::with(User::Root, |docker| {
        docker.extend_policy("resources: {memory: 400MB, max_pids: 150}", "");
        let mut session = start_privileged(docker);
        assert_eq!(
            in_container(&mut session, "cat /proc/self/cgroup"),
            session.eval("cat /proc/self/cgroup")
        );
        let own_cgroup = in_container(
            &mut session,
            "echo 9 >/proc/sys/user/max_cgroup_namespaces; chroot /host /usr/bin/unshare --cgroup true",
        );
        assert!(own_cgroup.contains("No space left"), "{own_cgroup}");
        assert_eq!(in_container(&mut session, "chroot /host /usr/bin/unshare --ipc true"), "");
        let limit = "/host/sys/fs/cgroup/pids$(grep :pids: /proc/self/cgroup | cut -d: -f3)/pids.max";
        let raised = in_container(&mut session, &format!("echo max >{limit}"));
        assert!(raised.contains("airlock-session") && raised.contains(DENIED), "{raised}");
        let fill = |size| {
            format!("dd if=/dev/zero of=/host/run/file bs={size} count=1 status=none; rm /host/run/file")
        };
        assert_eq!(in_container(&mut session, &fill(1 << 20)), "");
        assert!(in_container(&mut session, &fill(80 << 20)).contains("No space left"));

        let hold = |size| format!("dd if=/dev/zero of=/dev/null bs={size} count=1 2>&-; echo $?");
        assert_eq!(in_container(&mut session, &hold("50M")), "0");
        assert_ne!(in_container(&mut session, &hold("800M")), "0");
        let outcome = session.finish();
        outcome.exits_with(0, "the limit resources.memory killed a process at 400 MiB");
    });
}

#[test]
fn without_a_cgroup_all_the_users_of_containers_share_the_limit_on_processes() {
    Docker::with(User::Unprivileged, |docker| {
        docker.extend_policy("resources: {max_pids: 150, max_fds: 500}", "");
        let mut session = start_privileged(docker);
        let raised = in_container(&mut session, "ulimit -Hn; ulimit -Hn 501");
        assert!(raised.starts_with("500") || raised.ends_with("500"), "{raised}");
        assert!(raised.contains("not permitted"), "{raised}");
        let fork = "for i in $(seq 80); do sleep 1000 >&- 2>&- & done; echo started";
        assert_eq!(in_container(&mut session, fork), "started");
        let as_other_user = session.eval(&format!("docker exec -u 999 all sh -c '{fork}'"));
        assert!(
            !as_other_user.contains("started") && as_other_user.contains("can't fork"),
            "{as_other_user}"
        );
        assert!(descendants(docker.daemon_pid()).len() < 165);
    });
}

#[test]
fn tmp_is_not_shared_if_a_container_could_move_a_writable_folder_there() {
    Docker::with(User::Unprivileged, |docker| {
        let folder = tempfile::tempdir_in("/tmp").unwrap();
        std::os::unix::fs::chown(&folder, Some(docker.user.id()), None).unwrap();
        let list = "touch /tmp/mine; docker run --rm -v /tmp:/t $IMAGE ls /t";
        assert_eq!(docker.run(list).ok(), "mine");
        docker.extend_policy(&format!("fs: ['rw:{}']", folder.path().display()), "");
        assert_eq!(docker.run(list).ok(), "");
        docker
            .run("mkdir /tmp/out; docker run -v /tmp/out:/out $IMAGE true 2>&1 | cat >&2; false")
            .fails_with("read-only");
    });
}
