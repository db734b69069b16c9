//! Fuzzes the write broker's path lookup, which must agree with the kernel's.

#![no_main]

use std::sync::LazyLock;

use airlock_sandbox::FuzzedTree;

static TREE: LazyLock<FuzzedTree> = LazyLock::new(|| FuzzedTree::new().unwrap());

libfuzzer_sys::fuzz_target!(|path: &[u8]| TREE.check(path));
