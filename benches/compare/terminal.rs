//! A keystroke's echo and a flood of output, through `airlock attach` and through `tmux attach`.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use airlock_sandbox::process::open_pty;
use rustix::termios::{Winsize, tcsetwinsize};

use crate::{Bench, Target, medians, report, succeed};

/// One echoes keys, and the other prints the file at each line.
const PROGRAMS: [&str; 2] = [
    "stty raw -echo; echo ready; exec cat",
    "echo ready; while read -r round; do cat log; echo; echo end-$((round + 1))-; done",
];
const LINES: usize = 200_000;

/// A client in a terminal whose far side is read as fast as it can be.
struct Attached {
    terminal: File,
    client: Child,
    rounds: usize,
}

impl Attached {
    fn new(command: &mut Command) -> Self {
        let (master, slave) = open_pty().unwrap();
        tcsetwinsize(&master, Winsize { ws_col: 120, ws_row: 40, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
        command.env("TERM", "xterm-256color").env("LANG", "C.UTF-8");
        let client = command
            .stdin(slave.try_clone().unwrap())
            .stdout(slave.try_clone().unwrap())
            .stderr(slave)
            .spawn()
            .unwrap();
        let mut attached = Self { terminal: master.into(), client, rounds: 0 };
        attached.time("", "ready");
        // tmux first waits for answers from its terminal.
        std::thread::sleep(Duration::from_secs(1));
        attached
    }

    /// The seconds from typing `keys` until `wanted` has come.
    fn time(&mut self, keys: &str, wanted: &str) -> f64 {
        let (mut seen, mut piece, start) = (Vec::new(), vec![0; 64 << 10], Instant::now());
        self.terminal.write_all(keys.as_bytes()).unwrap();
        while memchr::memmem::find(&seen, wanted.as_bytes()).is_none() {
            seen.drain(..seen.len().saturating_sub(wanted.len()));
            let size = self.terminal.read(&mut piece).unwrap();
            seen.extend_from_slice(&piece[..size]);
        }
        start.elapsed().as_secs_f64()
    }

    fn echo(&mut self) -> f64 {
        std::thread::sleep(Duration::from_millis(5));
        self.rounds += 1;
        // No escape sequence holds one of these.
        let key = ["ä", "ö", "ü"][self.rounds % 3];
        self.time(key, key) * 1e6
    }

    fn flood(&mut self) -> f64 {
        self.rounds += 1;
        self.time(&format!("{}\r", self.rounds), &format!("end-{}-", self.rounds + 1)) * 1e3
    }
}

impl Drop for Attached {
    fn drop(&mut self) {
        self.client.kill().unwrap();
        self.client.wait().unwrap();
    }
}

pub fn compare(bench: &Bench) -> bool {
    let line = |number| {
        format!(
            "\x1b[1;32m   Compiling\x1b[0m crate-{number} v0.{number}.0 (/home/user/project/crates/crate-{number})\n"
        )
    };
    std::fs::write(bench.workspace().join("log"), (0..LINES).map(line).collect::<String>()).unwrap();
    let tmux = ["tmux", "-f", "/dev/null", "-S", "tmux.sock"];
    let [echo, flood] = [0, 1].map(|index| {
        let id = succeed(bench.airlock().args(["run", "-d", "sh", "-c", PROGRAMS[index]]));
        let mut ours = Attached::new(bench.command("setsid").args([
            "-c",
            env!("CARGO_BIN_EXE_airlock"),
            "attach",
            id.trim(),
        ]));
        let mut theirs = Attached::new(bench.command("setsid").arg("-c").args(tmux).args([
            "new",
            PROGRAMS[index],
            ";",
            "set",
            "status",
            "off",
        ]));
        let times = match index {
            0 => medians(1000, || ours.echo(), || theirs.echo()),
            _ => medians(9, || ours.flood(), || theirs.flood()),
        };
        succeed(bench.command("env").args(tmux).arg("kill-server"));
        succeed(bench.airlock().args(["session", "kill", id.trim()]));
        times
    });
    report("a key's echo through attach, beside tmux", "µs", echo, Target::AtMost(1.0))
        & report("200,000 coloured lines through attach, beside tmux", "ms", flood, Target::AtMost(1.0))
}
