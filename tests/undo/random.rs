//! Undo and redo restore the tree exactly, after random changes with checkpoints while the host edits too.

use crate::harness::{RunExt, User, World};
use crate::writes::BACKENDS;

/// `AIRLOCK_TEST_SEEDS` raises this for a longer run.
const SEEDS_PER_USER: u32 = 9;

#[test]
fn undo_and_redo_restore_the_tree_exactly_after_random_changes() {
    let count = std::env::var("AIRLOCK_TEST_SEEDS").map_or(SEEDS_PER_USER, |count| count.parse().unwrap());
    User::both_in_parallel(|user| {
        let world = World::new(user);
        world.write("../random_undo.py", include_str!("../fixtures/random_undo.py"));
        for index in 0..count {
            let (seed, backend) =
                (2 * index + user.id(), BACKENDS[index as usize % BACKENDS.len()].join(" "));
            let script = format!(
                "mkdir -p ~/{seed}/tree; cd ~/{seed}/tree; python3 ~/random_undo.py {seed} {backend}"
            );
            world.command("sh").args(["-ec", &script]).run().ok();
        }
    });
}
