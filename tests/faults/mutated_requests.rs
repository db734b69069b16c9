//! Valid requests with a few values changed, sent to a real daemon. They get past the decoders, which a fuzzer seldom
//! does.

use std::io::{self, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

use airlock_actors::tool_protocol::{Call, ToolRequest};
use airlock_base::{AbsPath, framing};
use fastrand::Rng;
use rmpv::Value as MessagePack;
use serde_json::{Value, json};

use super::campaign_setting;
use super::testbed::Testbed;
use crate::harness::{RunExt, TIMEOUT, User, accept_unix, descendants, isolated};

fn read_frame(socket: &mut UnixStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    socket.read_exact(&mut length)?;
    let mut body = vec![0; u32::from_be_bytes(length) as usize];
    socket.read_exact(&mut body).map(|()| body)
}

/// Changes one value, and usually keeps its type, so that the request can still be decoded.
fn mutate(random: &mut Rng, value: &mut MessagePack) {
    let texts = ["", "/", "..", "/proc/self", "/dev/null/x", "*", "\0", "\x1b[2J", "é", "::1"];
    match value {
        _ if random.u8(..40) == 0 => *value = MessagePack::Nil,
        MessagePack::Map(fields) if !fields.is_empty() => {
            let index = random.usize(..fields.len());
            mutate(random, &mut fields[index].1)
        }
        MessagePack::Array(items) if !items.is_empty() => match (random.usize(..items.len()), random.u8(..8))
        {
            (_, 0) => items.clear(),
            (index, 1) => drop(items.remove(index)),
            (index, 2) => items.extend(vec![items[index].clone(); 50]),
            (index, _) => mutate(random, &mut items[index]),
        },
        MessagePack::Boolean(flag) => *flag ^= true,
        MessagePack::Integer(_) | MessagePack::Nil => {
            *value = random.choice([0, 1, 47, 255, 65535, u32::MAX.into(), u64::MAX]).unwrap().into()
        }
        MessagePack::Binary(_) => *value = random.choice(texts).unwrap().as_bytes().into(),
        _ => *value = random.choice(texts).unwrap().repeat(random.choice([1, 1, 1, 5000]).unwrap()).into(),
    }
}

/// Sends `hello`, if there is one, and then a mutation of `request`.
fn send_mutated(testbed: &Testbed, random: &mut Rng, path: &Path, hello: Option<&[u8]>, request: &[u8]) {
    let mut parts = rmpv::decode::read_value(&mut &*request).unwrap();
    let mut body = Vec::new();
    for _ in 0..random.u8(..4) {
        mutate(random, &mut parts);
    }
    rmpv::encode::write_value(&mut body, &parts).unwrap();
    let mut socket = testbed.as_user(|| UnixStream::connect(path)).unwrap();
    let framed = |body: &[u8]| [&(body.len() as u32).to_be_bytes(), body].concat();
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    if let Some(hello) = hello {
        socket.write_all(&framed(hello)).and_then(|()| read_frame(&mut socket)).unwrap();
    }
    // The daemon may close the connection early, and a mutated request may rightly never get a response.
    socket.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
    socket.write_all(&framed(&body)).and_then(|()| read_frame(&mut socket)).ok();
}

/// Runs `command` against a fake daemon, and returns the hello and the request that the command sends.
fn record_request(testbed: &Testbed, command: &str) -> [Vec<u8>; 2] {
    let path = testbed.world.state.join("control.sock");
    let listener = testbed.as_user(|| UnixListener::bind(&path)).unwrap();
    let _client = testbed.world.airlock(&command.split(' ').collect::<Vec<_>>()).background();
    let mut socket = accept_unix(&listener);
    let hello = read_frame(&mut socket).unwrap();
    let greeting: Value = rmp_serde::from_slice(&hello).unwrap();
    let welcome = json!({"protocol": greeting["protocol"], "version": "0", "sessions": 0, "retiring": false});
    framing::send(&socket, &welcome, &[]).unwrap();
    std::fs::remove_file(path).unwrap();
    [hello, read_frame(&mut socket).unwrap()]
}

#[test]
fn mutated_requests_do_not_affect_other_sessions() {
    isolated("", || {
        let testbed = Testbed::new(User::Unprivileged);
        let mut random = Rng::with_seed(campaign_setting("SEED", 1));
        let world = &testbed.world;
        let rounds = campaign_setting("SESSIONS", 128);
        world.write("../true.yaml", "tools: {t: {command: ['true'], allow: ['one *']}}\nnetwork: [a.test]");
        let commands = [
            "run --policy ../true.yaml --timeout 5 true",
            "session rename unnamed renamed",
            "session wait bystander --contains text --timeout 0.01",
            "session revoke other",
            "session send other text",
        ];
        let requests = commands.map(|command| record_request(&testbed, command));
        let mut bystander = world.shell(&["--name", "bystander", "--policy", "../true.yaml"]);
        let daemon = world.daemon_pid();
        let control = world.state.join("control.sock");
        let inside = descendants(daemon).into_iter().find(|pid| {
            std::fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name == "sh\n")
        });
        let tools = format!("/proc/{}/root{}", inside.unwrap(), airlock_sandbox::launch::TOOL_SOCKET);
        // A mutated name can be one that a mutated `revoke` names too, so the bystander is never renamed.
        world.outside("airlock run -d --name unnamed cat").ok();
        let args = vec!["one".into(), "two".into()];
        let cwd = Some(AbsPath::from_root(&world.workspace));
        let call = ToolRequest::Exec(Call { tool: "t".into(), args, cwd, merge_output: false });
        let call = rmp_serde::to_vec_named(&call).unwrap();

        for _ in 0..rounds {
            for [hello, request] in [&requests[0], &requests[random.usize(1..requests.len())]] {
                send_mutated(&testbed, &mut random, &control, Some(hello), request);
            }
            send_mutated(&testbed, &mut random, tools.as_ref(), None, &call);
        }
        // As a control, some requests of each kind must have been valid enough to take effect.
        for event in ["session.end", "session.rename", "exec.end", "exec.deny"] {
            assert!(!world.events(event).is_empty(), "{event}");
        }
        assert_eq!(
            (bystander.eval("t one two; echo $?").as_str(), world.daemon_pid(), testbed.count_panics()),
            ("0", daemon, 0)
        );
        world.outside("airlock audit verify").ok();
    });
}
