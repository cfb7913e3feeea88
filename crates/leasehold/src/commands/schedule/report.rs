//! Schedules as people read them. Times are shown in the schedule's own zone.

use std::collections::BTreeMap;

use leasehold_client::{JobSpec, Schedule, ScheduleCounts, ScheduleEvent, TaskSpec, Timestamp};
use leasehold_model::cron::Zone;
use leasehold_model::format_duration;

use crate::commands::show::Fields;
use crate::terminal::{Table, text};

pub fn zone(schedule: &Schedule) -> Zone {
    schedule.timezone.parse().unwrap_or_default()
}

pub fn timing(schedule: &Schedule) -> String {
    match (&schedule.cron, schedule.every, schedule.at) {
        (Some(cron), ..) => text::safe(&format!("{cron} ({})", schedule.timezone)),
        (_, Some(interval), _) => format!("every {}", format_duration(interval)),
        (.., at) => text::or_dash(at.map(|at| format!("at {}", zone(schedule).show(at)))),
    }
}

pub fn run_id(event: &ScheduleEvent) -> Option<String> {
    event.task.map(|id| id.to_string()).or_else(|| Some(event.job?.to_string()))
}

pub fn table<'a>(schedules: impl IntoIterator<Item = &'a Schedule>) -> Table<9> {
    let rows = schedules.into_iter().map(|schedule| {
        let last = schedule.last.as_ref();
        [
            text::safe(&schedule.name),
            text::safe(&schedule.tenant),
            text::state(schedule.standing()).to_string(),
            text::or_dash(schedule.next.map(|next| zone(schedule).show(next))),
            text::or_dash(last.map(|last| text::state(last.outcome))),
            text::or_dash(last.and_then(run_id)),
            schedule.counts.skipped.to_string(),
            schedule.counts.missed.to_string(),
            timing(schedule),
        ]
    });
    Table::new(["SCHEDULE", "TENANT", "STATE", "NEXT", "LAST", "RUN", "SKIPPED", "MISSED", "WHEN"], rows)
        .dispensing_with(&["MISSED", "SKIPPED", "RUN", "TENANT", "WHEN"])
}

fn heading(schedule: &Schedule) -> Fields {
    let mut fields = Fields::default();
    fields.text("schedule", Some(&schedule.name));
    fields.styled("state", text::state(schedule.standing()));
    fields.text("problem", schedule.problem.as_ref());
    fields.text("stuck", schedule.stuck.as_ref());
    fields.styled("when", timing(schedule));
    let (zone, now) = (zone(schedule), Timestamp::now());
    let line = |at: &Timestamp| format!("{}  in {}", zone.show(*at), text::duration(at.since(now)));
    fields.text("next", Some(schedule.upcoming.iter().map(line).collect::<Vec<_>>().join("\n")));
    fields
}

/// When it will fire.
pub fn summary(schedule: &Schedule) -> Table<2> {
    Table::bare(heading(schedule).0)
}

/// All that is known of it.
pub fn details(schedule: &Schedule) -> String {
    let mut fields = heading(schedule);
    fields.text("warning", Some(schedule.warnings.join("\n")));
    fields.text("tenant", Some(&schedule.tenant));
    fields.styled("overlap", schedule.overlap);
    fields.styled("missed", schedule.missed);
    if let Some(task) = schedule.task.as_ref().and_then(|task| task.parse::<TaskSpec>().ok()) {
        fields.text("run", task.run.as_ref().map(text::command));
        fields.text("kind", task.kind);
        fields.text("receive", task.receive);
        fields.text("queue", task.queue);
    }
    if let Some(job) = schedule.job.as_ref().and_then(|job| job.parse::<JobSpec>().ok()) {
        let names: Vec<String> = job.tasks.into_iter().map(|(name, _)| name).collect();
        fields.styled("job", text::clipped(&names.join(", "), 100));
        let params = job.params.into_iter().map(|(name, value)| (name, value.unwrap_or_default()));
        fields.text("params", Some(text::pairs(&params.collect::<BTreeMap<_, _>>())));
    }
    let ScheduleCounts { started, skipped, missed, .. } = schedule.counts;
    fields.styled("so far", format!("{started} started, {skipped} skipped, {missed} missed"));
    if schedule.running + schedule.queued > 0 {
        fields.styled("now", format!("{} running, {} queued", schedule.running, schedule.queued));
    }
    fields.text("backfill", backfill(schedule));
    let mut shown = Table::bare(fields.0).to_string();
    if !schedule.history.is_empty() {
        let zone = zone(schedule);
        let rows = schedule.history.iter().map(|event| history_row(event, &zone));
        shown += &format!("\n{}", Table::new(["INSTANT", "OUTCOME", "RUN", "REASON"], rows));
    }
    shown
}

/// How far its latest backfill has come, in a few lines.
pub fn backfill(schedule: &Schedule) -> Option<String> {
    let (backfill, zone) = (schedule.backfill.as_ref()?, zone(schedule));
    let counts = [
        (backfill.succeeded, "succeeded"),
        (backfill.failed, "failed"),
        (backfill.running.into(), "running"),
        (backfill.left, "to start"),
    ];
    let counts =
        counts.into_iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}"));
    let counts = Vec::from_iter(counts.chain(backfill.stopped.then(|| "stopped".into()))).join(", ");
    let range = format!(
        "{} to {}, {} at a time: {counts}",
        zone.show(backfill.from),
        zone.show(backfill.to),
        backfill.parallel
    );
    let problem = backfill.problem.iter().map(|problem| format!("its next run waits: {problem}"));
    let failure = |event: &ScheduleEvent| {
        format!("{} {}: {}", zone.show(event.at), event.outcome, text::or_dash(run_id(event)))
    };
    Some(
        Vec::from_iter([range].into_iter().chain(problem).chain(backfill.failures.iter().map(failure)))
            .join("\n"),
    )
}

fn history_row(event: &ScheduleEvent, zone: &Zone) -> [String; 4] {
    let several = event.until.map(|until| format!("{} instants up to {}: ", event.count, zone.show(until)));
    let reason = event.reason.as_ref().map(|reason| several.unwrap_or_default() + &text::safe(reason));
    let outcome = text::state(event.outcome).to_string();
    [zone.show(event.at), outcome, text::or_dash(run_id(event)), text::or_dash(reason)]
}
