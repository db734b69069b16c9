//! Measures keystroke echo and bulk output through `airlock attach` and through tmux.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use airlock_sandbox::process::open_pty;
use rustix::termios::{Winsize, tcsetwinsize};

use crate::harness::fixture::Fixture;
use crate::harness::process::{kill_and_wait, run_checked};
use crate::harness::sampling::{Figures, alternating_medians};
use crate::harness::table::{Row, Table};

/// Echoes each key.
const ECHO_SCRIPT: &str = "stty raw -echo; echo ready; exec cat";
/// For each number that is typed, prints the file `log` and then an end marker that holds the next number.
const BULK_OUTPUT_SCRIPT: &str =
    "echo ready; while read -r round; do cat log; echo; echo end-$((round + 1))-; done";
const LOG_LINES: usize = 200_000;
const TMUX_ARGV: [&str; 5] = ["tmux", "-f", "/dev/null", "-S", "tmux.sock"];

pub fn run(fixture: &Fixture, table: &mut Table) {
    write_coloured_log(fixture);

    let times = compare_with_tmux(fixture, ECHO_SCRIPT, 1000, PtyClient::echo_us);
    let label = "Keystroke echo time through `airlock attach`";
    table.print(Row::new(label, "tmux", times, "µs").ratio_at_most(1.0));

    let times = compare_with_tmux(fixture, BULK_OUTPUT_SCRIPT, 9, PtyClient::bulk_output_ms);
    let label = "Time to print 200,000 coloured lines through `airlock attach`";
    table.print(Row::new(label, "tmux", times, "ms").ratio_at_most(1.0));
}

fn write_coloured_log(fixture: &Fixture) {
    let mut log = String::new();
    for number in 0..LOG_LINES {
        log += "\x1b[1;32m   Compiling\x1b[0m ";
        log += &format!("crate-{number} v0.{number}.0 (/home/user/project/crates/crate-{number})\n");
    }
    std::fs::write(fixture.workspace().join("log"), log).unwrap();
}

/// Runs `script` in a detached session and in tmux, attaches a client to each, and samples the two clients.
fn compare_with_tmux(
    fixture: &Fixture,
    script: &str,
    rounds: usize,
    sample: fn(&mut PtyClient) -> f64,
) -> Figures {
    let output = run_checked(fixture.airlock().args(["run", "-d", "sh", "-c", script]));
    let session_id = output.trim();

    // `setsid -c` makes the pty the client's controlling terminal.
    let mut airlock_command = fixture.command("setsid");
    airlock_command.args(["-c", env!("CARGO_BIN_EXE_airlock"), "attach", session_id]);
    let mut airlock = PtyClient::spawn(airlock_command);
    let mut tmux_command = fixture.command("setsid");
    tmux_command.arg("-c").args(TMUX_ARGV).args(["new", script, ";", "set", "status", "off"]);
    let mut tmux = PtyClient::spawn(tmux_command);

    let times = alternating_medians(rounds, || sample(&mut airlock), || sample(&mut tmux));
    run_checked(fixture.command("env").args(TMUX_ARGV).arg("kill-server"));
    run_checked(fixture.airlock().args(["session", "kill", session_id]));
    times
}

/// A client that runs in a pty, whose output is read as fast as possible.
struct PtyClient {
    master: File,
    process: Child,
    round: usize,
}

impl PtyClient {
    fn spawn(mut command: Command) -> Self {
        let (master, slave) = open_pty().unwrap();
        tcsetwinsize(&master, Winsize { ws_col: 120, ws_row: 40, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
        command.env("TERM", "xterm-256color").env("LANG", "C.UTF-8");
        command.stdin(slave.try_clone().unwrap()).stdout(slave.try_clone().unwrap()).stderr(slave);
        let mut client = Self { master: master.into(), process: command.spawn().unwrap(), round: 0 };
        client.type_and_wait("", "ready");
        // At startup, tmux queries its terminal and waits for responses.
        std::thread::sleep(Duration::from_secs(1));
        client
    }

    fn echo_us(&mut self) -> f64 {
        std::thread::sleep(Duration::from_millis(5));
        self.round += 1;
        // These characters never occur in an escape sequence, so a match is always the echo.
        let key = ["ä", "ö", "ü"][self.round % 3];
        self.type_and_wait(key, key).as_secs_f64() * 1e6
    }

    fn bulk_output_ms(&mut self) -> f64 {
        self.round += 1;
        let keys = format!("{}\r", self.round);
        let end_marker = format!("end-{}-", self.round + 1);
        self.type_and_wait(&keys, &end_marker).as_secs_f64() * 1e3
    }

    /// Types `keys` and returns the time until `expected` appears in the output.
    fn type_and_wait(&mut self, keys: &str, expected: &str) -> Duration {
        let mut output: Vec<u8> = Vec::new();
        let mut buffer = vec![0; 64 << 10];
        let start = Instant::now();
        self.master.write_all(keys.as_bytes()).unwrap();
        while memchr::memmem::find(&output, expected.as_bytes()).is_none() {
            // Keep only the tail, which may hold the start of a match.
            output.drain(..output.len().saturating_sub(expected.len()));
            let length = self.master.read(&mut buffer).unwrap();
            output.extend_from_slice(&buffer[..length]);
        }
        start.elapsed()
    }
}

impl Drop for PtyClient {
    fn drop(&mut self) {
        kill_and_wait(&mut self.process);
    }
}
