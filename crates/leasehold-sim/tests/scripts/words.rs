//! How the trace speaks of what is stored. Tasks and jobs go by their names, since ids are random.

use std::collections::BTreeMap;

use leasehold_engine::Grant;
use leasehold_model::{JobId, Outcome, TaskId, TaskState};
use leasehold_record::AttemptRecord;
use leasehold_sim::{Commit, TaskRow};

use crate::world::World;

/// A commit of more tasks than this is told as counts.
const TASKS_NAMED: usize = 8;

fn name(row: &TaskRow) -> String {
    let index = row.record.origin.member.and_then(|member| member.index);
    let index = index.map(|index| format!("[{index}]")).unwrap_or_default();
    format!("{}{index}", row.spec().name.as_deref().unwrap_or_default())
}

fn attempt(attempt: &AttemptRecord) -> String {
    let standing = match (&attempt.end, attempt.stopping) {
        (Some(end), _) => match &end.error {
            Some(error)
                if !matches!(end.outcome, Outcome::Failed | Outcome::Cancelled | Outcome::Superseded) =>
            {
                format!("{} ({})", end.outcome, error.message)
            }
            _ => end.outcome.to_string(),
        },
        (None, Some(_)) => "stopping".into(),
        (None, None) => format!("on {}", attempt.worker),
    };
    format!("#{} {standing}", attempt.number)
}

/// A task's state, and the attempts in which it differs from `before`.
fn task(row: &TaskRow, before: Option<&TaskRow>) -> String {
    let mut text = format!("{} {}", name(row), row.progress.state);
    let never_ran = row.progress.state == TaskState::Skipped || row.attempts().next().is_none();
    if let Some(error) =
        row.progress.error.as_ref().filter(|_| never_ran && row.progress.state != TaskState::Cancelled)
    {
        text += &format!(" ({})", error.message);
    }
    for new in row.attempts().filter(|new| before.and_then(|before| before.attempt(new.number)) != Some(new))
    {
        text += &format!(", {}", attempt(new));
    }
    if before.is_some_and(|before| before.spec() != row.spec()) {
        text += ", revised";
    }
    text
}

fn tasks<'a>(rows: Vec<(&'a TaskRow, Option<&'a TaskRow>)>) -> Vec<String> {
    if rows.len() <= TASKS_NAMED {
        return rows.into_iter().map(|(row, before)| task(row, before)).collect();
    }
    let mut counts = BTreeMap::new();
    rows.iter().for_each(|(row, _)| *counts.entry(row.progress.state).or_insert(0) += 1);
    vec![counts.iter().map(|(state, count)| format!("{count} {state}")).collect::<Vec<_>>().join(", ")]
}

impl World {
    pub fn name_of(&self, id: TaskId) -> String {
        name(self.store.task(id).expect("a stored task"))
    }

    pub fn task_named(&self, wanted: &str) -> Option<TaskId> {
        self.store.tasks.values().find(|row| name(row) == wanted).map(TaskRow::id)
    }

    pub fn job_named(&self, wanted: &str) -> Option<JobId> {
        self.store
            .jobs
            .values()
            .find(|job| job.plan().name.as_deref() == Some(wanted))
            .map(|job| job.record.id)
    }

    /// Puts `<name>` in the place of each id.
    pub fn with_names(&self, line: &str) -> String {
        let named = |word: &str| {
            let job = || self.store.job(word.parse().ok()?)?.plan().name.clone();
            word.parse().ok().and_then(|id| self.store.task(id)).map(name).or_else(job)
        };
        let words = line.split(|c: char| !c.is_alphanumeric() && c != '-');
        words.fold(line.into(), |line, word| match named(word) {
            Some(name) => line.replacen(word, &format!("<{name}>"), 1),
            None => line,
        })
    }

    fn describe_job(&self, seq: u64) -> String {
        let row = &self.store.jobs[&seq];
        let cancelling =
            if row.progress.cancelled && !row.progress.state.is_final() { ", cancelled" } else { "" };
        format!("job {} {}{cancelling}", row.plan().name.as_deref().unwrap_or_default(), row.progress.state)
    }

    pub fn describe_commit(&self, commit: &Commit) -> Vec<String> {
        let rows = commit.tasks.iter().map(|(seq, before)| (&self.store.tasks[seq], before.as_ref()));
        let jobs = commit.jobs.iter().map(|(seq, _)| self.describe_job(*seq));
        tasks(rows.collect()).into_iter().chain(jobs).collect()
    }

    pub fn show(&self, name: &str) -> Option<Vec<String>> {
        let Some(job) = self.job_named(name) else {
            return Some(vec![task(self.store.task(self.task_named(name)?)?, None)]);
        };
        let rows = self.store.members(self.store.job(job)?).map(|row| (row, None));
        Some([self.describe_job(job.seq())].into_iter().chain(tasks(rows.collect())).collect())
    }

    /// A lease, with the item and the outputs that a server would send along.
    pub fn describe_grant(&self, grant: &Grant) -> String {
        let (row, attempt) = self.store.lease(grant.terms.token);
        let mut text = format!("{}#{}", name(row), attempt.number);
        text.extend(row.record.origin.item.iter().map(|item| format!(", item {item}")));
        text.extend(grant.devices.iter().map(|(name, units)| format!(", {name} {}", units.join(" "))));
        for need in grant.needs.iter().flat_map(|needs| needs.iter()) {
            let outputs =
                need.tasks.clone().map(|seq| self.store.tasks[&seq].output.clone().unwrap_or_default());
            let mut outputs: Vec<String> = outputs.map(String::from).collect();
            let outputs = if need.fans_out {
                format!("[{}]", outputs.join(","))
            } else {
                outputs.pop().unwrap_or_else(|| "null".into())
            };
            text += &format!(", {}={}", need.name, outputs);
            text.extend(need.state.map(|state| format!(" ({state})")));
        }
        text
    }
}
