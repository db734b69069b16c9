//! Fuzzes the parsing of frames that sandboxed programs send to the tool socket inside a session.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| airlock_daemon::fuzz::tool_frame(bytes));
