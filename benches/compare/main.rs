//! Compares Airlock with its baselines and prints the table in `docs/performance.md`. Run it with `benches/run`.
//!
//! Some benchmarks need a client or a timer in a separate process. This program runs those too, as subcommands.

#![allow(clippy::unwrap_used, clippy::expect_used)]

mod harness;
mod parts;

use std::process::ExitCode;

use harness::fixture::Fixture;
use harness::table::Table;
use harness::timer;
use parts::{PARTS, connections, tunnel};

fn main() -> ExitCode {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let args: Vec<&str> = args.iter().map(String::as_str).collect();
    match args.as_slice() {
        [tunnel::CLIENT_SUBCOMMAND, transport, port] => tunnel::run_client(transport, port),
        [connections::client::SUBCOMMAND, transport, port, threads] => {
            connections::client::run(transport, port, threads.parse().unwrap());
        }
        [timer::SUBCOMMAND, argv @ ..] => timer::serve_requests(argv),
        _ => return run_parts(&args),
    }
    ExitCode::SUCCESS
}

/// Runs the parts that `args` names, or every part if `args` names none. Fails if a target is missed.
fn run_parts(args: &[&str]) -> ExitCode {
    // `cargo bench` adds `--bench` to the arguments.
    let selected: Vec<&str> = args.iter().copied().filter(|arg| *arg != "--bench").collect();
    let part_names = PARTS.map(|part| part.name);
    for name in &selected {
        assert!(part_names.contains(name), "unknown part {name:?}: choose from {part_names:?}");
    }

    let mut table = Table::print_header();
    for part in PARTS {
        if selected.is_empty() || selected.contains(&part.name) {
            (part.run)(&Fixture::new(), &mut table);
        }
    }
    if table.has_missed_target() { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
