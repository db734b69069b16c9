//! The `airlock` program.

#![forbid(unsafe_code)]

fn main() -> std::process::ExitCode {
    airlock_cli::main()
}
