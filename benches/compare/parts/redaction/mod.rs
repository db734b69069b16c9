//! Measures the cost of redacting secrets from a tool's output.

mod in_process;
mod input;
mod through_exec;

use crate::harness::fixture::Fixture;
use crate::harness::table::Table;

pub fn run(fixture: &Fixture, table: &mut Table) {
    let secrets = input::secrets();
    let log = input::log_text();
    in_process::run(table, &secrets, &log);
    through_exec::run(fixture, table, &secrets, &log);
}
