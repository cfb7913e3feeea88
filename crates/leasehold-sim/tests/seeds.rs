//! The fixed seeds that every change must pass.

use std::num::NonZeroUsize;

use leasehold_sim::{simulate, survey};

fn assert_sound(seeds: &[u64]) {
    for &seed in seeds {
        if let Some(violation) = simulate(seed, false).violation {
            panic!("seed {seed}: {violation}");
        }
    }
}

#[test]
fn the_first_seeds_keep_every_promise_and_reach_every_mark() {
    let threads = std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
    let survey = survey(0..500, threads, 1);
    if let Some((seed, violation)) = survey.violations.first_key_value() {
        let trace = simulate(*seed, true).trace.unwrap_or_default();
        let lines: Vec<&str> = trace.lines().collect();
        let end = lines[lines.len().saturating_sub(100)..].join("\n");
        panic!("{end}\nseed {seed}: {violation}\nfor the whole trace: cargo run -p leasehold-sim -- {seed}");
    }
    let missed: Vec<_> = survey.marks.iter().filter(|&(_, count)| count == 0).collect();
    assert_eq!(missed, []);
}

/// The engine's hash maps are keyed afresh each time, so this also shows that their order decides nothing.
#[test]
fn a_seed_replays_exactly() {
    for seed in 0..30 {
        let (first, second) = (simulate(seed, true), simulate(seed, true));
        assert!(first == second, "seed {seed} went two ways");
        assert_eq!(simulate(seed, false).marks, first.marks, "tracing changed seed {seed}");
    }
}

/// In each, a restart meets a series whose turn belongs to a suspended task. The fixed seeds are too few for that.
#[test]
fn the_turn_of_a_suspended_task_is_kept_through_restarts() {
    assert_sound(&[1279, 2715, 8323, 15603, 83505]);
}

/// In the first two, a job that was cancelled as it waited comes first in its series before it is final. In the
/// last, a later stage of a chain with `parallel` waits for room that only its own chain could free.
#[test]
fn a_series_of_jobs_and_a_chain_without_room_come_to_their_end() {
    assert_sound(&[12738, 23792, 13710]);
}

/// A renewal comes between a cancel and its commit, while the lease is reserved.
#[test]
fn a_renewal_that_crosses_a_cancel_leaves_the_reservation() {
    assert_sound(&[8904]);
}

/// A timeout falls into an upgrade, and a worker rests for a task that it has failed twice, or that is gone. A
/// resting worker is replaced under its name, and a hook is removed and added again in one batch.
#[test]
fn the_checkers_allow_for_upgrades_strikes_and_what_comes_back_under_its_name() {
    assert_sound(&[3461, 3585, 25396, 27823]);
}

/// A cancel and a retry share a commit, and a standby's connection falls silent under a large report.
#[test]
fn the_checkers_allow_for_a_retry_in_the_commit_of_its_cancel_and_a_standby_gives_no_receipts() {
    assert_sound(&[25847, 30357, 21573]);
}

/// A standby is still sending large grants over a slow link when the connection behind it goes silent. A stop is sent
/// to a worker whose next build is slow to start.
#[test]
fn the_checkers_allow_for_a_silence_that_a_slow_link_hides_and_for_a_slow_upgrade() {
    assert_sound(&[56361, 117174]);
}

/// A worker comes free while leases wait on two others, of which one has just lost its connection.
#[test]
fn a_free_worker_has_a_lease_recalled_from_a_holder_that_can_hear() {
    assert_sound(&[95492]);
}

/// A server drops its memory with a commit under way, and a schedule fires before it has reloaded.
#[test]
fn the_first_batch_of_an_epoch_is_not_taken_to_follow_a_reload() {
    assert_sound(&[154764]);
}

/// A schedule is made and given another timing within one millisecond, while a backfill of it begins.
#[test]
fn the_checkers_see_a_change_of_timing_that_leaves_the_origin() {
    assert_sound(&[407688]);
}

/// A stopped job is reloaded while a superseded hedge of its first step is on a worker that is cut off.
#[test]
fn the_checkers_allow_a_stopped_job_to_wait_for_its_last_attempts() {
    assert_sound(&[456206]);
}
