//! The rules for the fields of a job itself.

use crate::check::{self, Checked};
use crate::mistake::{Mistake, Within};
use crate::{JobSpec, Overlap};

pub(super) fn check(job: &JobSpec) -> Checked {
    for (field, text) in
        [("name", &job.name), ("tenant", &job.tenant), ("key", &job.key), ("serial", &job.serial)]
    {
        text.as_deref().map_or(Ok(()), check::name).within(field)?;
    }
    check::meta(&job.meta).within("meta")?;
    check::env(&job.env).within("env")?;
    check::deadline(job.deadline).within("deadline")?;
    check::retain(job.retain).within("retain")?;
    job.on_failure.as_ref().map_or(Ok(()), check::on_failure).within("on_failure")?;
    many_failures(job)?;
    if job.defaults.condition.is_some() {
        let cause =
            "it would also leave out the commit and the cleanup, so give it to each task that is to have it";
        return Err(Mistake::invalid(cause).within("if").within("defaults"));
    }
    params(job).within("params")?;
    overlap(job).within("overlap")?;
    #[cfg(feature = "schedules")]
    job.schedule.as_ref().map_or(Ok(()), timetable).within("schedule")?;
    if job.tasks.is_empty() {
        return Err(Mistake::invalid("a job needs at least one task").within("tasks"));
    }
    Ok(())
}

/// Refuses an `on_failure` that one deadline could make thousands of tasks from.
fn many_failures(job: &JobSpec) -> Checked {
    let refusal = || {
        let cause = "it would make a task for each of many; set `on_failure` on the job, or on single tasks";
        Err(Mistake::invalid(cause).within("on_failure"))
    };
    if job.defaults.on_failure.is_some() {
        return refusal().within("defaults");
    }
    match job.tasks.iter().find(|(_, step)| step.each.is_some() && step.task.on_failure.is_some()) {
        Some((name, _)) => refusal().within(name.as_str()).within("tasks"),
        None => Ok(()),
    }
}

fn params(job: &JobSpec) -> Checked {
    check::params(job.params.iter().map(|(name, value)| (name, value.as_deref().unwrap_or_default())))?;
    let is_also_set = |name: &&String| job.env.contains_key(*name) || job.defaults.env.contains_key(*name);
    match job.params.keys().find(is_also_set) {
        Some(name) => {
            let cause =
                "`env` or --env sets this variable too; remove that, and give the parameter its value";
            Err(Mistake::invalid(cause).within(name.as_str()))
        }
        None => Ok(()),
    }
}

fn overlap(job: &JobSpec) -> Checked {
    match job.overlap {
        None | Some(Overlap::Queue) => Ok(()),
        Some(Overlap::Replace | Overlap::Skip) if job.serial.is_some() => Ok(()),
        Some(Overlap::Replace | Overlap::Skip) => Err(Mistake::invalid(
            "it is about the jobs with the same `serial` value, so give this one `serial`",
        )),
        Some(_) => Err(Mistake::invalid(
            "a job has `queue`, `replace` or `skip`; to let jobs overlap, remove `serial`",
        )),
    }
}

#[cfg(feature = "schedules")]
fn timetable(timetable: &crate::Timetable) -> Checked {
    use crate::schedule::Timing;
    let zone = timetable.timezone.as_deref().unwrap_or("UTC");
    Timing::zone(zone)?;
    Timing::of(timetable.cron.as_deref(), timetable.every, timetable.at, zone).map(drop)
}
