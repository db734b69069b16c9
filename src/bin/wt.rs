//! `wt`, a second name for the `airlock` program.

#![forbid(unsafe_code)]

fn main() -> std::process::ExitCode {
    airlock_runtime::main()
}
