//! A seeded campaign of faults, after which nothing may be left or lost.
//!
//! `AIRLOCK_CAMPAIGN_SESSIONS` sets how many sessions each user starts, and `AIRLOCK_CAMPAIGN_SEED` the seed. That fixes
//! what is done, but not how far a session has come when a fault meets it.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;

use super::injection::Fault;
use super::setting;
use super::testbed::Ground;
use super::workload::{Job, Kind};
use crate::harness::{User, isolated};

/// The number of sessions that run at once.
const WAVE: usize = 4;
/// The length from which a campaign also checks that the daemon's memory has stopped growing.
const WAVES_FOR_STABLE_MEMORY: usize = 1000;

/// Starts half of some sessions, strikes, starts the rest, and sees them all to their ends.
fn wave(ground: &Ground, random: &mut Rng, fault: Fault) {
    let start = |random: &mut Rng| {
        let jobs = [(); WAVE / 2].map(|()| Job::start(ground, random.choice(Kind::ALL).unwrap()));
        // This is not a wait. It varies how far the sessions have come when the fault starts or ends.
        std::thread::sleep(Duration::from_millis(random.u64(..120)));
        jobs
    };
    let mut early = start(random);
    let harm = fault.strike(ground, &mut random.fork(), &mut early);
    let late = start(random);
    drop(harm);
    early.into_iter().chain(late).for_each(|job| job.finish(ground, fault.is_harmless()));
}

fn campaign(user: User) {
    let (waves, seed) = (setting("SESSIONS", 128) as usize / WAVE, setting("SEED", 1));
    let (ground, mut random) = (Ground::new(user), Rng::with_seed(seed + u64::from(user.id())));
    let mut struck = BTreeMap::new();
    let mut run = |faults: &[Fault], waves: usize| {
        for fault in faults.iter().cycle().take(waves) {
            *struck.entry(*fault).or_insert(0) += 1;
            wave(&ground, &mut random, *fault);
        }
    };
    run(&Fault::ALL, waves / 2);

    // One daemon must live through all the rest, and not grow.
    ground.world.outside("airlock daemon restart --force").ok();
    let (daemon, descriptors) = (ground.world.daemon_pid(), ground.world.daemon_fd_count());
    run(&Fault::ALL[..Fault::SURVIVABLE], waves / 4);
    let early = ground.daemons_memory();
    run(&Fault::ALL[..Fault::SURVIVABLE], waves - waves / 2 - waves / 4);
    ground.assert_idle(descriptors);
    let late = ground.daemons_memory();
    assert_eq!(ground.world.daemon_pid(), daemon);
    let started = ground.assert_clean();
    eprintln!(
        "{user:?}: {} launches, {started} started, {struck:?}, {} left unsaved state; the daemon held {early} KiB, then {late}",
        waves * WAVE,
        ground.unsaved.lock().unwrap().len()
    );
    assert!(started > waves * WAVE / 2, "only {started} sessions started");
    // In a short campaign the daemon's memory shows its busiest moment so far, which depends on the machine's load, and
    // not whether it leaks. `assert_idle` has counted the actors, descriptors and processes instead.
    if waves >= WAVES_FOR_STABLE_MEMORY {
        assert!(late < early + early / 4, "the daemon grew from {early} KiB to {late} KiB");
    }
}

#[test]
fn nothing_is_left_or_lost_after_a_campaign_of_faults() {
    User::both_in_parallel(|user| isolated("", || campaign(user)));
}
