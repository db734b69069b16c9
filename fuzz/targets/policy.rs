//! Fuzzes the parsing of policy files.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| airlock_daemon::fuzz::policy(bytes));
