//! Fuzzes the parsing of frames that clients send to the daemon's control socket.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| airlock_daemon::fuzz::control_frame(bytes));
