//! The control socket: who may connect, where it is, and how clients and daemons of different versions get along.

use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use airlock_sandbox::wire;
use rustix::process::Signal;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::PROTOCOL;
use crate::harness::{NOT_FOUND, RunExt, TIMEOUT, User, World, accept_unix, kill, wait_until};

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().mode() & 0o777
}

fn greet(world: &World, protocol: u32, version: &str) -> std::io::Result<Value> {
    let socket = UnixStream::connect(world.state.join("control.sock"))?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    wire::send(&socket, &json!({"protocol": protocol, "version": version, "intent": "AskCurrent"}), &[])?;
    wire::receive(&socket).map(|(welcome, _)| welcome)
}

#[test]
fn the_state_is_closed_to_other_users() {
    for world in World::each() {
        world.outside("umask 0; mkdir -m 755 ~/.airlock; airlock run true").ok();
        assert_eq!(mode(&world.state), 0o700);
        fs::read_dir(&world.state).unwrap().for_each(|file| assert_eq!(mode(&file.unwrap().path()), 0o600));
        // Modes do not stop root, which this test is; the daemon's own check does.
        match (world.user, greet(&world, PROTOCOL, "0.0.0").map_err(|error| error.kind())) {
            (User::Root, Ok(_)) => {}
            // The error depends on when the daemon closes the connection.
            (
                User::Unprivileged,
                Err(ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe),
            ) => {}
            unexpected => panic!("{unexpected:?}"),
        }

        world.outside("chmod 777 ~/.airlock").ok();
        world.inside("true").exits_with(125, "is open to other users");
        world.outside("chmod 700 ~/.airlock").ok();
    }
    let (world, other) = (World::new(User::Root), World::new(User::Unprivileged));
    world
        .sandbox(&[], "true")
        .env("AIRLOCK_DIR", other.home.join(".ssh"))
        .run()
        .exits_with(125, "belongs to another user");
}

#[test]
fn a_client_gives_nothing_to_another_users_daemon() {
    let world = World::new(User::Unprivileged);
    world.outside("mkdir -m 700 ~/.airlock").ok();
    let path = world.state.join("control.sock");
    let impostor = UnixListener::bind(&path).unwrap();
    std::os::unix::fs::chown(&path, Some(world.user.id()), None).unwrap();
    world.inside("true").exits_with(125, "served by another user");
    assert_eq!(accept_unix(&impostor).read(&mut [0]).unwrap(), 0);
    drop(impostor);
    // Another test's fork may hold the listener for a moment; after that the socket is merely stale.
    wait_until("the stale socket is replaced", || world.inside("true").status == 0);
}

#[test]
fn a_long_state_path_and_its_other_spellings_share_one_short_socket() {
    for mut world in World::each() {
        world.state = world.home.join("long".repeat(30));
        world.inside("true").ok();
        let name = hex::encode(Sha256::digest(world.state.as_os_str().as_bytes()));
        let socket = PathBuf::from(format!("/tmp/wt-{}/{name}.sock", world.user.id()));
        assert_eq!((mode(&socket), mode(socket.parent().unwrap())), (0o600, 0o700));
        let address = world.state.join("control.socket-path");
        assert_eq!(fs::read_to_string(&address).unwrap().trim_end(), socket.to_str().unwrap());

        fs::write(address, "/nowhere").unwrap();
        let spellings = "ln -s \"$AIRLOCK_DIR\" ~/short; AIRLOCK_DIR=../short/ airlock run true; AIRLOCK_DIR= WINGTHING_DIR=~/short airlock run true";
        world.outside(spellings).ok();
        assert_eq!((world.events("daemon.start").len(), world.events("session.end").len()), (1, 3));
        world
            .sandbox(&["--allow-write", "/tmp"], &format!("ls {}", socket.display()))
            .run()
            .fails_with(NOT_FOUND);
    }
}

#[test]
fn a_socket_folder_with_the_wrong_owner_or_mode_is_refused() {
    let world = World::new(User::Root);
    for (make, fault) in [
        ("mkdir -m 755", "is open to other users"),
        ("install -d -m 700 -o 1", "belongs to another user"),
        ("ln -s /root", "is not a folder"),
    ] {
        let script = format!(
            "mount -t tmpfs none /tmp; {make} /tmp/wt-0; AIRLOCK_DIR=~/{} airlock run true",
            "long".repeat(30)
        );
        world.command("unshare").args(["-m", "sh", "-ec", &script]).run().exits_with(125, fault);
    }
}

#[test]
fn a_newer_client_replaces_an_idle_daemon_and_leaves_a_busy_one() {
    let world = World::new(User::Root);
    let mut session = world.shell(&[]);
    let welcome = greet(&world, PROTOCOL + 1, "9.0.0").unwrap();
    assert_eq!(
        json!([welcome["protocol"], welcome["sessions"], welcome["retiring"]]),
        json!([PROTOCOL, 1, false])
    );
    assert_eq!(session.eval("echo alive"), "alive");
    session.finish().ok();
    assert_eq!(greet(&world, PROTOCOL, "0.0.1").unwrap()["retiring"], false);
    assert_eq!(greet(&world, PROTOCOL, "9.0.0").unwrap()["retiring"], true);
    world.inside("true").ok();
    assert_eq!(world.events("daemon.start").len(), 2);
}

#[test]
fn a_busy_daemon_of_another_protocol_is_explained() {
    let world = World::new(User::Root);
    fs::create_dir(&world.state).unwrap();
    let path = world.state.join("control.sock");
    let older = UnixListener::bind(&path).unwrap();
    let mut launcher = world.airlock(&["run", "true"]).background();
    let client = accept_unix(&older);
    assert_eq!(wire::receive::<Value>(&client).unwrap().0["protocol"], PROTOCOL);
    wire::send(&client, &json!({"protocol": 0, "version": "0.0.1", "sessions": 2, "retiring": false}), &[])
        .unwrap();
    launcher.wait().exits_with(
        125,
        "(version 0.0.1, protocol 0, 2 sessions) cannot serve this program; `airlock daemon restart`",
    );
    fs::remove_file(path).unwrap();
}

#[test]
fn garbage_and_oversized_frames_close_that_connection_alone() {
    let world = World::new(User::Root);
    let mut session = world.shell(&[]);
    let _silent = UnixStream::connect(world.state.join("control.sock")).unwrap();
    for junk in [&b"\xff\xff\xff\xff"[..], b"\0\0\0\x02hi", b"\0\0\0\0"] {
        let mut client = UnixStream::connect(world.state.join("control.sock")).unwrap();
        client.set_read_timeout(Some(TIMEOUT)).unwrap();
        client.write_all(junk).unwrap();
        assert_eq!(client.read(&mut [0]).unwrap(), 0);
    }
    assert_eq!(session.eval("echo alive"), "alive");
    world.inside("true").ok();
}

#[test]
fn a_removed_socket_or_log_is_not_passed_over() {
    let world = World::new(User::Unprivileged);
    let (mut session, pid) = (world.shell(&[]), world.daemon_pid());
    world.outside("rm ~/.airlock/audit.log; airlock run true; rm ~/.airlock/control.sock").ok();
    assert_eq!(world.events("session.").len(), 2);
    world.airlock(&["session", "revoke", "--all"]).run().exits_with(1, &format!("is gone; `kill {pid}`"));
    kill(pid, Signal::TERM);
    session.wait().exits_with(125, "the daemon was stopped");
}
