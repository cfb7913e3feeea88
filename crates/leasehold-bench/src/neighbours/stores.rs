//! Work that makes a store slow to recover, or fills its disk.

use std::time::{Duration, Instant};

use leasehold_client::{Kind, Server, ServerRole};
use serde_json::json;

use super::loud::{JOB_TASKS, MB, UNSERVED};
use super::stage::Stage;
use crate::Result;

/// Longer than a standby waits for a sign of life.
const SETTLING: Duration = Duration::from_secs(5);

/// The active replica resigns while each of many large jobs has a lease. One successor must take over, and stay.
pub fn takeover(stage: &mut Stage) -> Result<()> {
    const ENDLESS: Kind<(), ()> = Kind::new("endless");
    let count = stage.scaled(9);
    let loud = &stage.loud;
    let _worker =
        loud.work(|worker| worker.slots(count as u32).handle(ENDLESS, |_, ()| std::future::pending()))?;
    let rest = json!({"kind": UNSERVED, "each": vec![0; stage.scaled(JOB_TASKS).min(JOB_TASKS - 1)]});
    let jobs = loud.jobs(count, &json!({"tasks": {"held": {"kind": ENDLESS.name()}, "rest": rest}}))?.len();
    if !loud.wait_until(|| Ok(loud.insist("GET", "/v1/stats", None)?["tasks"]["running"] == jobs))? {
        return Err("not every job got a lease".into());
    }

    let before = active_epoch(stage).ok_or("no replica is active")?;
    // Its peak cannot be read once it has gone.
    stage.peak_memory();
    let began = Instant::now();
    stage.servers[0].terminate();
    if !stage.loud.wait_until(|| Ok(active_epoch(stage).is_some()))? {
        return Err("no replica took over".into());
    }
    stage.loud.note(format!("a successor was active {:.2} s after SIGTERM", began.elapsed().as_secs_f64()));
    stage.loud.wait_for_reload()?;
    std::thread::sleep(SETTLING.saturating_sub(began.elapsed()));
    match active_epoch(stage) {
        Some(after) if after == before + 1 => Ok(()),
        _ => Err("the replicas deposed each other".into()),
    }
}

fn active_epoch(stage: &Stage) -> Option<u64> {
    stage.servers.iter().find_map(|server| {
        let reply = server.api().request("GET", "/readyz", &[], None).ok()?;
        let ready: Server = serde_json::from_slice(&reply.body).ok()?;
        (ready.role == ServerRole::Active).then_some(ready.epoch)
    })
}

/// Tasks with logs of 15 MB, which together are half as large again as the disk.
pub fn full_disk(stage: &mut Stage) -> Result<()> {
    let loud = &stage.loud;
    let line = format!("{}\n", "x".repeat(MB / 4));
    loud.repeat("tasks with 15 MB of log", stage.scaled(6).max(6), 2, |_| {
        if loud.post("/v1/tasks", &json!({"kind": "chatty"}))?.is_none() {
            return Ok(false);
        }
        let take = json!({"worker": "chatty", "kinds": ["chatty"], "wait": "10s"});
        let token = &loud.insist("POST", "/v1/leases", Some(&take))?["leases"][0]["token"];
        let (log, renewal) = (json!({"token": token, "text": line}), json!({"tokens": [token]}));
        for _ in 0..15 {
            for _ in 0..4 {
                loud.post("/v1/leases/log", &log)?;
            }
            loud.insist("POST", "/v1/leases/renew", Some(&renewal))?;
        }
        loud.insist("POST", "/v1/leases/complete", Some(&json!({"token": token})))?;
        Ok(true)
    })?;
    if !loud.wait_until(|| Ok(loud.newest_task()?.is_none()))? {
        return Err("retention has not deleted the tasks".into());
    }
    Ok(())
}
