//! Real requests with a value or two changed, sent to a real daemon. They reach further than a fuzzer of the decoders does.

use std::io::{self, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

use airlock_actors::tool_protocol::{Call, ToolRequest};
use airlock_sandbox::{AbsPath, wire};
use fastrand::Rng;
use rmpv::Value as Part;
use serde_json::{Value, json};

use super::setting;
use super::testbed::Ground;
use crate::harness::{RunExt, TIMEOUT, User, accept_unix, descendants, isolated};

fn frame(socket: &mut UnixStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    socket.read_exact(&mut length)?;
    let mut body = vec![0; u32::from_be_bytes(length) as usize];
    socket.read_exact(&mut body).map(|()| body)
}

/// Changes one part, and mostly keeps its type, so that the request is still understood.
fn mutate(random: &mut Rng, value: &mut Part) {
    let texts = ["", "/", "..", "/proc/self", "/dev/null/x", "*", "\0", "\x1b[2J", "é", "::1"];
    match value {
        _ if random.u8(..40) == 0 => *value = Part::Nil,
        Part::Map(fields) if !fields.is_empty() => {
            let at = random.usize(..fields.len());
            mutate(random, &mut fields[at].1)
        }
        Part::Array(items) if !items.is_empty() => match (random.usize(..items.len()), random.u8(..8)) {
            (_, 0) => items.clear(),
            (at, 1) => drop(items.remove(at)),
            (at, 2) => items.extend(vec![items[at].clone(); 50]),
            (at, _) => mutate(random, &mut items[at]),
        },
        Part::Boolean(flag) => *flag ^= true,
        Part::Integer(_) | Part::Nil => {
            *value = random.choice([0, 1, 47, 255, 65535, u32::MAX.into(), u64::MAX]).unwrap().into()
        }
        Part::Binary(_) => *value = random.choice(texts).unwrap().as_bytes().into(),
        _ => *value = random.choice(texts).unwrap().repeat(random.choice([1, 1, 1, 5000]).unwrap()).into(),
    }
}

/// Sends a changed `request`, after `hello` if there is one, and waits a little for the answer.
fn send_mutated(ground: &Ground, random: &mut Rng, path: &Path, hello: Option<&[u8]>, request: &[u8]) {
    let (mut parts, mut body) = (rmpv::decode::read_value(&mut &*request).unwrap(), Vec::new());
    (0..random.u8(..4)).for_each(|_| mutate(random, &mut parts));
    rmpv::encode::write_value(&mut body, &parts).unwrap();
    let mut socket = ground.as_user(|| UnixStream::connect(path)).unwrap();
    let framed = |body: &[u8]| [&(body.len() as u32).to_be_bytes(), body].concat();
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    if let Some(hello) = hello {
        socket.write_all(&framed(hello)).and_then(|()| frame(&mut socket)).unwrap();
    }
    // A request may be refused half way, or be to wait for ever.
    socket.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
    socket.write_all(&framed(&body)).and_then(|()| frame(&mut socket)).ok();
}

/// The greeting and the request of a command, as a daemon that never answers gets them.
fn recorded(ground: &Ground, command: &str) -> [Vec<u8>; 2] {
    let path = ground.world.state.join("control.sock");
    let listener = ground.as_user(|| UnixListener::bind(&path)).unwrap();
    let _client = ground.world.airlock(&command.split(' ').collect::<Vec<_>>()).background();
    let mut socket = accept_unix(&listener);
    let hello = frame(&mut socket).unwrap();
    let greeting: Value = rmp_serde::from_slice(&hello).unwrap();
    let welcome = json!({"protocol": greeting["protocol"], "version": "0", "sessions": 0, "retiring": false});
    wire::send(&socket, &welcome, &[]).unwrap();
    std::fs::remove_file(path).unwrap();
    [hello, frame(&mut socket).unwrap()]
}

#[test]
fn changed_requests_on_either_socket_harm_no_other_session() {
    isolated("", || {
        let (ground, mut random) = (Ground::new(User::Unprivileged), Rng::with_seed(setting("SEED", 1)));
        let (world, rounds) = (&ground.world, setting("SESSIONS", 128));
        world.write("../true.yaml", "tools: {t: {command: ['true'], allow: ['one *']}}\nnetwork: [a.test]");
        let commands = [
            "run --policy ../true.yaml --timeout 5 true",
            "session rename unnamed bystander",
            "session wait bystander --contains text --timeout 0.01",
            "session revoke other",
            "session send other text",
        ];
        let requests = commands.map(|command| recorded(&ground, command));
        let mut bystander = world.shell(&["--name", "unnamed", "--policy", "../true.yaml"]);
        let (daemon, control) = (world.daemon_pid(), world.state.join("control.sock"));
        let inside = descendants(daemon).into_iter().find(|pid| {
            std::fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name == "sh\n")
        });
        let tools = format!("/proc/{}/root{}", inside.unwrap(), airlock_sandbox::launch::TOOL_SOCKET);
        let (args, cwd) = (vec!["one".into(), "two".into()], Some(AbsPath::at(&world.workspace)));
        let call = ToolRequest::Exec(Call { tool: "t".into(), args, cwd, merge_output: false });
        let call = rmp_serde::to_vec_named(&call).unwrap();

        for _ in 0..rounds {
            for [hello, request] in [&requests[0], &requests[random.usize(1..requests.len())]] {
                send_mutated(&ground, &mut random, &control, Some(hello), request);
            }
            send_mutated(&ground, &mut random, tools.as_ref(), None, &call);
        }
        // Some were whole, or whole enough to be acted on.
        for event in ["session.end", "session.rename", "exec.end", "exec.deny"] {
            assert!(!world.events(event).is_empty(), "{event}");
        }
        assert_eq!(
            (bystander.eval("t one two; echo $?").as_str(), world.daemon_pid(), ground.panics()),
            ("0", daemon, 0)
        );
        world.outside("airlock audit verify").ok();
    });
}
