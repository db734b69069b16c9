//! Measures a roost with a thousand wings: its memory for each wing, and the time that its relay adds to a keystroke's
//! echo.
//!
//! One wing is real. The others are simulated: they enroll, connect and answer heartbeats, but have no daemon.

mod browser;
mod terminal_channel;
mod websocket;

use std::io::{BufRead, BufReader, Lines};
use std::process::{Child, ChildStdout, Stdio};
use std::time::{Duration, Instant};

use serde_json::json;

use self::browser::Browser;
use self::terminal_channel::TerminalChannel;
use crate::harness::fixture::Fixture;
use crate::harness::proc_fs::pss_kib;
use crate::harness::process::{kill_and_wait, run_checked};
use crate::harness::sampling::{Figures, alternating_medians};
use crate::harness::table::{Row, Table};

const WINGS: usize = 1000;
/// How long the wings stay connected before memory is measured. This is longer than three heartbeats, so the roost
/// would have dropped any wing that stopped responding.
const CONNECTED_TIME: Duration = Duration::from_secs(50);

pub fn run(fixture: &Fixture, table: &mut Table) {
    airlock_sandbox::process::raise_own_limits().unwrap();
    let mut roost = BackgroundCommand::spawn(fixture, &["roost", "start", "--listen", "127.0.0.1:0"]);
    let mut portal = BackgroundCommand::spawn(fixture, &["serve", "--local", "--listen", "127.0.0.1:0"]);
    let roost_browser = Browser::sign_in(fixture, &roost.last_word_of_next_line());
    let portal_browser = Browser::sign_in(fixture, &portal.last_word_of_next_line());
    enroll_real_wing(fixture, &roost_browser);
    wait_for_wings(&roost_browser, 1);

    let one_wing_kib = pss_kib(roost.process.id());
    for number in 1..WINGS {
        connect_simulated_wing(&roost_browser, number);
    }
    std::thread::sleep(CONNECTED_TIME);
    wait_for_wings(&roost_browser, WINGS);
    let all_wings_kib = pss_kib(roost.process.id());

    let mut relayed = TerminalChannel::open(fixture, &roost_browser, "/api/wings/real/channel");
    let mut local = TerminalChannel::open(fixture, &portal_browser, "/api/channel");
    let echo_times = alternating_medians(2000, || relayed.echo_us(), || local.echo_us());

    let baseline = "A roost with one wing";
    let memory = Figures { airlock: all_wings_kib / 1024.0, baseline: one_wing_kib / 1024.0 };
    table.print(Row::new("Roost memory with 1,000 wings", baseline, memory, "MiB"));

    let kib_per_wing = (all_wings_kib - one_wing_kib) / (WINGS - 1) as f64;
    let memory = Figures { airlock: kib_per_wing, baseline: one_wing_kib };
    table.print(Row::new("Roost memory for each additional wing", baseline, memory, "KiB"));

    let label = "Keystroke echo time through a roost with 1,000 wings";
    table.print(Row::new(label, "The local portal", echo_times, "µs"));
}

/// Logs in to the roost, approves the login in the browser, and enrolls the fixture's daemon as the wing `real`.
fn enroll_real_wing(fixture: &Fixture, browser: &Browser<'_>) {
    let roost_url = format!("http://{}", browser.host);
    let mut login = BackgroundCommand::spawn(fixture, &["login", roost_url.as_str()]);
    let user_code = login.last_word_of_next_line();
    browser.post("/api/device", json!({"user_code": user_code}));
    // `airlock login` prints another line when the login is complete.
    login.last_word_of_next_line();
    run_checked(fixture.airlock().args(["wing", "enroll", "--name", "real"]));
}

fn connect_simulated_wing(browser: &Browser<'_>, number: usize) {
    let key = "0".repeat(32);
    let enrollment = browser.post("/api/wings", json!({"name": format!("wing-{number}"), "key": key}));
    let mut socket = browser.open_websocket("/uplink/connect", enrollment["token"].as_str().unwrap());
    let hello = json!({"protocol": 1, "key": key, "hosted_relay": "allow"});
    websocket::send(&mut socket, [hello.to_string().into_bytes()]);
    websocket::receive(&mut socket);
    std::thread::spawn(move || answer_heartbeats(socket));
}

/// Responds to each message from the roost until the connection closes.
fn answer_heartbeats(mut socket: websocket::Socket) {
    while socket.read().is_ok() {
        if socket.send(b"null"[..].into()).is_err() {
            break;
        }
    }
}

fn wait_for_wings(browser: &Browser<'_>, count: usize) {
    let metric = format!("airlock_roost_wings {count}\n");
    let deadline = Instant::now() + Duration::from_secs(5);
    while !browser.get("/metrics").contains(&metric) {
        assert!(Instant::now() < deadline, "the roost does not report {count} connected wings");
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// An `airlock` command that keeps running, and is killed on drop.
struct BackgroundCommand {
    process: Child,
    stdout: Lines<BufReader<ChildStdout>>,
}

impl BackgroundCommand {
    fn spawn(fixture: &Fixture, args: &[&str]) -> Self {
        let mut command = fixture.airlock();
        command.args(args).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut process = command.spawn().unwrap();
        let stdout = BufReader::new(process.stdout.take().unwrap()).lines();
        Self { process, stdout }
    }

    /// Reads one line of stdout and returns its last word, which is where the commands print a link or a code.
    fn last_word_of_next_line(&mut self) -> String {
        let line = self.stdout.next().unwrap().unwrap();
        line.rsplit(' ').next().unwrap().to_owned()
    }
}

impl Drop for BackgroundCommand {
    fn drop(&mut self) {
        kill_and_wait(&mut self.process);
    }
}
