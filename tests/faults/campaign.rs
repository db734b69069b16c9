//! A seeded campaign of faults, after which no resource may be leaked and no audit record lost.
//!
//! `AIRLOCK_CAMPAIGN_SESSIONS` sets how many sessions each user starts, and `AIRLOCK_CAMPAIGN_SEED` sets the seed. The
//! seed determines the sessions and the faults, but not how far a session has come when a fault is injected.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;

use super::campaign_setting;
use super::injection::Fault;
use super::testbed::Testbed;
use super::workload::{Workload, WorkloadKind};
use crate::harness::{User, isolated};

/// The number of sessions that run at once.
const WAVE_SIZE: usize = 4;
/// A campaign with at least this many waves also checks that the daemon's memory has stopped growing.
const WAVES_FOR_STABLE_MEMORY: usize = 1000;

/// Starts half of a wave's sessions, injects `fault`, starts the other half, and waits for all of them to end.
fn wave(testbed: &Testbed, random: &mut Rng, fault: Fault) {
    let start = |random: &mut Rng| {
        let workloads =
            [(); WAVE_SIZE / 2].map(|()| Workload::start(testbed, random.choice(WorkloadKind::ALL).unwrap()));
        // This is not a wait. It varies how far the sessions have come when the fault starts or ends.
        std::thread::sleep(Duration::from_millis(random.u64(..120)));
        workloads
    };
    let mut early = start(random);
    let active_fault = fault.inject(testbed, &mut random.fork(), &mut early);
    let late = start(random);
    drop(active_fault);
    for workload in early.into_iter().chain(late) {
        if fault.is_harmless() {
            workload.finish_successfully(testbed);
        } else {
            workload.finish(testbed);
        }
    }
}

fn campaign(user: User) {
    let waves = campaign_setting("SESSIONS", 128) as usize / WAVE_SIZE;
    let seed = campaign_setting("SEED", 1);
    let testbed = Testbed::new(user);
    let mut random = Rng::with_seed(seed + u64::from(user.id()));
    let mut fault_counts = BTreeMap::new();
    let mut run_waves = |faults: &[Fault], waves: usize| {
        for fault in faults.iter().cycle().take(waves) {
            *fault_counts.entry(*fault).or_insert(0) += 1;
            wave(&testbed, &mut random, *fault);
        }
    };
    run_waves(&Fault::ALL, waves / 2);

    // One daemon must survive the whole second half, without leaking.
    testbed.world.outside("airlock daemon restart --force").ok();
    let daemon = testbed.world.daemon_pid();
    let descriptors = testbed.world.daemon_fd_count();
    run_waves(&Fault::SURVIVABLE, waves / 4);
    let early_kib = testbed.daemon_memory_kib();
    run_waves(&Fault::SURVIVABLE, waves - waves / 2 - waves / 4);
    testbed.assert_idle(descriptors);
    let late_kib = testbed.daemon_memory_kib();
    assert_eq!(testbed.world.daemon_pid(), daemon);
    let started = testbed.assert_clean();
    eprintln!(
        "{user:?}: {} launches, {started} started, {fault_counts:?}, {} left unsaved state; \
         the daemon used {early_kib} KiB, then {late_kib} KiB",
        waves * WAVE_SIZE,
        testbed.unsaved.lock().unwrap().len()
    );
    assert!(started > waves * WAVE_SIZE / 2, "only {started} sessions started");
    // In a short campaign the allocator's per-thread arenas are still growing, by an amount that depends on how the
    // daemon's threads are scheduled, so memory says nothing about leaks. `assert_idle` has counted the actors,
    // descriptors and processes instead.
    if waves >= WAVES_FOR_STABLE_MEMORY {
        assert!(
            late_kib < early_kib + early_kib / 4,
            "the daemon grew from {early_kib} KiB to {late_kib} KiB"
        );
    }
}

#[test]
fn a_campaign_of_faults_leaks_no_resource_and_loses_no_record() {
    User::both_in_parallel(|user| isolated("", || campaign(user)));
}
