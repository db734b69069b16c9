//! `airlock` with the code that serves and dials a roost. `airlock` hands those commands to it.

#![forbid(unsafe_code)]

fn main() -> std::process::ExitCode {
    airlock_roost::main()
}
