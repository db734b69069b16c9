//! Measures the cost of a new connection: through a session's proxy, through tinyproxy, and directly.

pub mod client;
mod tinyproxy;

use std::io::{Read, Write};
use std::net::TcpListener;

use self::client::{SERVER_NAME, Transport};
use self::tinyproxy::{Config, Tinyproxy};
use crate::harness::fixture::Fixture;
use crate::harness::process::run_for_number;
use crate::harness::sampling::{Figures, median};
use crate::harness::table::{Row, Table};

const CONCURRENT_CLIENTS: usize = 8;
const ROUNDS: usize = 31;
/// The name of the sessions' policy file, in the home directory.
const POLICY_FILE: &str = "connections.yaml";

const TINYPROXY: &str = "tinyproxy";
const MINIMAL_TINYPROXY: &str = "tinyproxy with no host list or log";
const DIRECT: &str = "Direct connections";

/// One figure for each way of connecting.
struct Results {
    session_proxy: f64,
    ignoring_proxy: f64,
    tinyproxy: f64,
    minimal_tinyproxy: f64,
    direct: f64,
}

pub fn run(fixture: &Fixture, table: &mut Table) {
    let policy =
        format!("network: {{domains: [127.0.0.1, {SERVER_NAME}], hosts: {{{SERVER_NAME}: 127.0.0.1}}}}");
    std::fs::write(fixture.home().join(POLICY_FILE), policy).unwrap();
    print_rates(table, &measure_medians(fixture, CONCURRENT_CLIENTS));
    print_added_latencies(table, &measure_medians(fixture, 1));
}

fn print_rates(table: &mut Table, rates: &Results) {
    let unit = "per second";
    let label = "Rate of new connections";
    let against = |baseline: f64| Figures { airlock: rates.session_proxy, baseline };
    table.print(Row::new(label, TINYPROXY, against(rates.tinyproxy), unit).ratio_at_least(1.0));
    table.print(Row::new(label, MINIMAL_TINYPROXY, against(rates.minimal_tinyproxy), unit));
    table.print(Row::new(label, DIRECT, against(rates.direct), unit));

    let label = "Rate of new connections, client ignores proxy settings";
    let figures = Figures { airlock: rates.ignoring_proxy, baseline: rates.direct };
    table.print(Row::new(label, DIRECT, figures, unit));
}

fn print_added_latencies(table: &mut Table, latencies: &Results) {
    let subtract_direct = |airlock: f64, baseline: f64| Figures {
        airlock: airlock - latencies.direct,
        baseline: baseline - latencies.direct,
    };

    let label = "Latency added to a new connection";
    let figures = subtract_direct(latencies.session_proxy, latencies.tinyproxy);
    table.print(Row::new(label, TINYPROXY, figures, "µs").ratio_at_most(1.0));
    let figures = subtract_direct(latencies.session_proxy, latencies.minimal_tinyproxy);
    table.print(Row::new(label, MINIMAL_TINYPROXY, figures, "µs"));

    let label = "Latency added to a new connection, client ignores proxy settings";
    let figures = subtract_direct(latencies.ignoring_proxy, latencies.minimal_tinyproxy);
    table.print(Row::new(label, MINIMAL_TINYPROXY, figures, "µs"));
}

/// Returns latencies in microseconds if `threads` is 1, and connections per second otherwise.
fn measure_medians(fixture: &Fixture, threads: usize) -> Results {
    let rounds: Vec<Results> = (0..ROUNDS).map(|_| measure_round(fixture, threads)).collect();
    Results {
        session_proxy: median(rounds.iter().map(|round| round.session_proxy).collect()),
        ignoring_proxy: median(rounds.iter().map(|round| round.ignoring_proxy).collect()),
        tinyproxy: median(rounds.iter().map(|round| round.tinyproxy).collect()),
        minimal_tinyproxy: median(rounds.iter().map(|round| round.minimal_tinyproxy).collect()),
        direct: median(rounds.iter().map(|round| round.direct).collect()),
    }
}

fn measure_round(fixture: &Fixture, threads: usize) -> Results {
    let filtering = Tinyproxy::start(Config::FilterAndLog);
    let minimal = Tinyproxy::start(Config::Minimal);
    Results {
        session_proxy: sample(fixture, Transport::SessionProxy, threads),
        ignoring_proxy: sample(fixture, Transport::IgnoringProxy, threads),
        tinyproxy: sample(fixture, Transport::OtherProxy(filtering.address), threads),
        minimal_tinyproxy: sample(fixture, Transport::OtherProxy(minimal.address), threads),
        direct: sample(fixture, Transport::Direct, threads),
    }
}

/// Runs the client process once and returns the figure that it prints.
fn sample(fixture: &Fixture, transport: Transport, threads: usize) -> f64 {
    let mut command = match transport {
        Transport::SessionProxy | Transport::IgnoringProxy => {
            let policy_path = fixture.home().join(POLICY_FILE);
            fixture.benchmark_in_session(&["--policy", policy_path.to_str().unwrap()])
        }
        Transport::OtherProxy(_) | Transport::Direct => fixture.benchmark_on_host(),
    };
    // Each sample gets a new server port. Closed connections linger in TIME_WAIT, and would slow the kernel's search
    // for a free source port if they all had the same destination.
    let port = start_echo_server();
    command.arg(client::SUBCOMMAND).args([transport.to_arg(), port.to_string(), threads.to_string()]);
    run_for_number(&mut command)
}

/// Starts a loopback server and returns its port.
fn start_echo_server() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    for _ in 0..CONCURRENT_CLIENTS {
        let listener = listener.try_clone().unwrap();
        std::thread::spawn(move || serve_echoes(&listener));
    }
    listener.local_addr().unwrap().port()
}

/// On each connection, reads one byte, sends one byte back, and closes the connection.
fn serve_echoes(listener: &TcpListener) {
    for mut connection in listener.incoming().map(Result::unwrap) {
        connection.read_exact(&mut [0]).unwrap();
        connection.write_all(&[0]).unwrap();
    }
}
