//! The control socket: where it is, who may connect, and what happens between different versions of the protocol.

use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use airlock_base::framing;
use rustix::process::Signal;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::PROTOCOL;
use crate::harness::{NOT_FOUND, RunExt, TIMEOUT, User, World, accept_unix, kill, wait_until};

fn mode(path: &Path) -> u32 {
    fs::metadata(path).unwrap().mode() & 0o777
}

fn send_hello(world: &World, protocol: u32, version: &str) -> std::io::Result<Value> {
    let socket = UnixStream::connect(world.state.join("control.sock"))?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    framing::send(&socket, &json!({"protocol": protocol, "version": version, "intent": "AskCurrent"}), &[])?;
    framing::receive(&socket).map(|(welcome, _)| welcome)
}

#[test]
fn the_state_directory_is_private_to_its_user() {
    for world in World::each() {
        world.outside("umask 0; mkdir -m 755 ~/.airlock; airlock run true").ok();
        assert_eq!(mode(&world.state), 0o700);
        for file in fs::read_dir(&world.state).unwrap() {
            let path = file.unwrap().path();
            assert_eq!(mode(&path), if path.is_dir() { 0o700 } else { 0o600 });
        }
        // This test runs as root, so file modes do not keep it out. The daemon's check of the peer's user id does.
        match (world.user, send_hello(&world, PROTOCOL, "0.0.0").map_err(|error| error.kind())) {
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
    let world = World::new(User::Root);
    let other = World::new(User::Unprivileged);
    world
        .sandbox(&[], "true")
        .env("AIRLOCK_DIR", other.home.join(".ssh"))
        .run()
        .exits_with(125, "belongs to another user");
}

#[test]
fn a_client_sends_nothing_to_another_users_daemon() {
    let world = World::new(User::Unprivileged);
    world.outside("mkdir -m 700 ~/.airlock").ok();
    let path = world.state.join("control.sock");
    let impostor = UnixListener::bind(&path).unwrap();
    std::os::unix::fs::chown(&path, Some(world.user.id()), None).unwrap();
    world.inside("true").exits_with(125, "served by another user");
    assert_eq!(accept_unix(&impostor).read(&mut [0]).unwrap(), 0);
    drop(impostor);
    // A process that another test has just forked may briefly hold the listener open. After that the socket is stale.
    wait_until("the stale socket is replaced", || world.inside("true").status == 0);
}

#[test]
fn every_path_to_a_long_state_directory_uses_the_same_short_socket() {
    for mut world in World::each() {
        world.state = world.home.join("long".repeat(30));
        world.inside("true").ok();
        let name = hex::encode(Sha256::digest(world.state.as_os_str().as_bytes()));
        let socket = PathBuf::from(format!("/tmp/wt-{}/{name}.sock", world.user.id()));
        assert_eq!((mode(&socket), mode(socket.parent().unwrap())), (0o600, 0o700));
        let address = world.state.join("control.socket-path");
        assert_eq!(fs::read_to_string(&address).unwrap().trim_end(), socket.to_str().unwrap());

        fs::write(address, "/nowhere").unwrap();
        let spellings = "ln -s \"$AIRLOCK_DIR\" ~/short; AIRLOCK_DIR=../short/ airlock run true; \
            AIRLOCK_DIR= WINGTHING_DIR=~/short airlock run true";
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
    for (make, error) in [
        ("mkdir -m 755", "is open to other users"),
        ("install -d -m 700 -o 1", "belongs to another user"),
        ("ln -s /root", "is not a folder"),
    ] {
        let script = format!(
            "mount -t tmpfs none /tmp; {make} /tmp/wt-0; AIRLOCK_DIR=~/{} airlock run true",
            "long".repeat(30)
        );
        world.command("unshare").args(["-m", "sh", "-ec", &script]).run().exits_with(125, error);
    }
}

#[test]
fn a_newer_client_replaces_an_idle_daemon_and_leaves_a_busy_one() {
    let world = World::new(User::Root);
    let mut session = world.shell(&[]);
    let welcome = send_hello(&world, PROTOCOL + 1, "9.0.0").unwrap();
    assert_eq!(
        json!([welcome["protocol"], welcome["sessions"], welcome["retiring"]]),
        json!([PROTOCOL, 1, false])
    );
    assert_eq!(session.eval("echo alive"), "alive");
    session.finish().ok();
    assert_eq!(send_hello(&world, PROTOCOL, "0.0.1").unwrap()["retiring"], false);
    assert_eq!(send_hello(&world, PROTOCOL, "9.0.0").unwrap()["retiring"], true);
    world.inside("true").ok();
    assert_eq!(world.events("daemon.start").len(), 2);
}

#[test]
fn a_client_explains_a_busy_daemon_with_another_protocol_version() {
    let world = World::new(User::Root);
    fs::create_dir(&world.state).unwrap();
    let path = world.state.join("control.sock");
    let older = UnixListener::bind(&path).unwrap();
    let mut launcher = world.airlock(&["run", "true"]).background();
    let client = accept_unix(&older);
    assert_eq!(framing::receive::<Value>(&client).unwrap().0["protocol"], PROTOCOL);
    framing::send(
        &client,
        &json!({"protocol": 0, "version": "0.0.1", "sessions": 2, "retiring": false}),
        &[],
    )
    .unwrap();
    launcher.wait().exits_with(
        125,
        "(version 0.0.1, protocol 0, 2 sessions) cannot serve this program; `airlock daemon restart`",
    );
    fs::remove_file(path).unwrap();
}

#[test]
fn a_malformed_frame_closes_only_its_own_connection() {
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
fn the_daemon_recreates_a_removed_log_and_clients_report_a_removed_socket() {
    let world = World::new(User::Unprivileged);
    let mut session = world.shell(&[]);
    let pid = world.daemon_pid();
    world.outside("rm ~/.airlock/audit.log; airlock run true; rm ~/.airlock/control.sock").ok();
    assert_eq!(world.events("session.").len(), 2);
    world.airlock(&["session", "revoke", "--all"]).run().exits_with(1, &format!("is gone; `kill {pid}`"));
    kill(pid, Signal::TERM);
    session.wait().exits_with(125, "the daemon was stopped");
}
