//! A job's tasks as a table, which stays short however many there are.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::fmt;

use leasehold_client::{
    Client, Counts, Error, Job, JobId, JobStep, Task, TaskId, TaskQuery, TaskState, Timestamp,
};
use leasehold_model::wording;

use crate::sight::{self, Oldest};
use crate::terminal::{Table, text};
use crate::{items, pages, sweep};

/// A fan-out with more tasks than this is one row, and one for each of its first failures.
const FAN_OUT_ROWS: u64 = 12;
/// A longer table lists only what needs attention.
const ROWS: usize = 200;
/// How many failed tasks are kept whole, for a closer look.
const FAILURES: usize = 5;

/// Shows `see` each task of a job, the newest first.
pub async fn visit(client: &Client, job: JobId, see: impl FnMut(Task)) -> Result<(), Error> {
    pages::visit_tasks(client, TaskQuery::default().job(job), see).await
}

/// Where each task of a job stands.
#[derive(Default)]
pub struct Results {
    /// In the order in which they started, and then those that have not.
    steps: Vec<Step>,
    /// The fan-outs that have no task.
    taskless: Vec<JobStep>,
    /// The first few tasks that failed, in order.
    pub failures: Vec<Task>,
    /// Those that wait for a message.
    pub receiving: Oldest,
    /// Those that have children.
    pub parents: Vec<TaskId>,
    /// How many have their result from the cache.
    cached: u64,
    /// Whether any has kept files.
    pub has_kept: bool,
}

/// The tasks that one entry of the job file stands for.
#[derive(Default)]
struct Step {
    name: String,
    counts: Counts,
    last: Option<TaskId>,
    /// When its first attempt started, and when its last one ended.
    span: Option<(Timestamp, Timestamp)>,
    /// Some of its tasks, the last first.
    rows: Vec<Row>,
    /// The first few of those that failed, the last first.
    failed: VecDeque<Row>,
}

#[derive(Clone)]
struct Row {
    needs_attention: bool,
    cells: [String; 5],
}

impl Results {
    pub async fn fetch(client: &Client, job: JobId) -> Result<Self, Error> {
        let mut results = Self::default();
        let mut positions = HashMap::new();
        visit(client, job, |task| results.add(task, &mut positions)).await?;
        // Ids do not give the order, since a fan-out over an output gets its own late.
        results.steps.sort_by_key(|step| (step.span.is_none(), step.span.map(|span| span.0), step.last));
        results.taskless = match client.job_steps(job).await {
            Ok(steps) => steps,
            Err(error @ Error::Unreachable(_)) => return Err(error),
            // The job is too large for that, or its server is of the first release.
            Err(_) => Vec::new(),
        };
        results.taskless.retain(|step| step.fans_out && !positions.contains_key(&step.name));
        Ok(results)
    }

    /// Its rows, or for a sweep its items with their outputs.
    pub async fn table(&self, client: &Client, job: &Job, options: &str) -> Result<String, Error> {
        Ok(match sweep::is_one(job) {
            true if job.counts.total() <= items::ROWS => {
                items::table(&items::fetch(client, job.id).await?).to_string()
            }
            true => format!("{self}Every item with its output: leasehold show {} --items{options}\n", job.id),
            false => self.to_string(),
        })
    }

    /// The job's counts, with the fan-outs that they miss for having no task.
    pub fn counts(&self, tasks: &Counts) -> String {
        let mut fan_outs = BTreeMap::<&str, u64>::new();
        for step in &self.taskless {
            let word = if step.state == TaskState::Succeeded { "empty" } else { step.state.as_str() };
            *fan_outs.entry(word).or_default() += 1;
        }
        let fan_outs =
            fan_outs.into_iter().map(|(word, count)| format!(", {} {word}", text::plural(count, "fan-out")));
        let cached = (self.cached > 0).then(|| format!(" ({} cached)", self.cached));
        text::counts(tasks) + &fan_outs.chain(cached).collect::<String>()
    }

    /// The last task that succeeded, unless it is one of a fan-out. Its output stands for the job's.
    pub fn last_success(&self) -> Option<TaskId> {
        let step = self.steps.iter().rfind(|step| step.counts[TaskState::Succeeded] > 0)?;
        step.last.filter(|_| step.counts.total() == 1)
    }

    fn add(&mut self, task: Task, positions: &mut HashMap<String, usize>) {
        let name = step_name(task.name.as_deref().unwrap_or_default());
        let position = positions.get(name).copied().unwrap_or_else(|| {
            self.steps.push(Step { name: name.to_owned(), ..Step::default() });
            positions.insert(name.to_owned(), self.steps.len() - 1);
            self.steps.len() - 1
        });
        let step = &mut self.steps[position];
        step.counts[task.state] += 1;
        step.last.get_or_insert(task.id);
        let ran = task.attempts.last().map(|it| (it.started_at, it.ended_at.unwrap_or_else(Timestamp::now)));
        if let Some((start, end)) = task.finished_at.filter(|_| task.cached).map(|at| (at, at)).or(ran) {
            step.span = Some(step.span.map_or((start, end), |span| (span.0.min(start), span.1.max(end))));
        }
        if step.counts.total() <= FAN_OUT_ROWS {
            step.rows.push(Row::of(&task));
        }
        self.cached += u64::from(task.cached);
        self.has_kept |= task.kept.is_some();
        if task.has_children {
            self.parents.push(task.id);
        }
        if sight::is_receiving(&task) {
            self.receiving.add(task);
        } else if task.state == TaskState::Failed {
            step.failed.push_back(Row::of(&task));
            step.failed.drain(..step.failed.len().saturating_sub(FAILURES));
            self.failures.insert(0, task);
            self.failures.truncate(FAILURES);
        }
    }
}

/// `transform` for `transform[7]`.
pub fn step_name(name: &str) -> &str {
    let split = name.strip_suffix(']').and_then(|rest| rest.rsplit_once('['));
    split.filter(|(_, index)| index.parse::<u32>().is_ok()).map_or(name, |(step, _)| step)
}

fn is_notable(state: TaskState) -> bool {
    matches!(state, TaskState::Failed | TaskState::Running)
}

impl Row {
    fn of(task: &Task) -> Self {
        let attempts = (wording::tries(task) > 1).then(|| format!("attempt {}", text::attempt_count(task)));
        let waits =
            (task.suspensions > 0 && task.is_final()).then(|| text::plural(task.suspensions.into(), "wait"));
        let notes = attempts.into_iter().chain(waits).chain([text::remark(task)]);
        let notes: Vec<_> = notes.filter(|it| !it.is_empty()).collect();
        let time = text::or_dash(text::task_time(task));
        let state = text::state(task.state).to_string();
        Self {
            needs_attention: is_notable(task.state) || task.waits_for.is_some(),
            cells: [text::label(task), state, time, task.id.to_string(), notes.join(", ")],
        }
    }

    fn without_tasks(step: &JobStep) -> Self {
        let note = match step.state {
            TaskState::Succeeded => "its list was empty",
            TaskState::Waiting => "it has no tasks yet",
            _ => "it got no tasks",
        };
        let (name, state) = (text::clipped(&step.name, 60), text::state(step.state).to_string());
        Self {
            needs_attention: is_notable(step.state),
            cells: [name, state, "-".into(), "-".into(), note.into()],
        }
    }

    fn summing_up(step: &Step) -> Self {
        use TaskState::{Cancelled, Failed, Ready, Running, Skipped, Succeeded, Unknown, Waiting};
        let by_weight = [Running, Ready, Waiting, Failed, Cancelled, Skipped, Unknown];
        let state = by_weight.into_iter().find(|&state| step.counts[state] > 0).unwrap_or(Succeeded);
        let name = format!("{}[0..{}]", text::clipped(&step.name, 60), step.counts.total() - 1);
        let time = text::or_dash(step.span.map(|(start, end)| text::elapsed(start, Some(end))));
        Self {
            needs_attention: is_notable(state),
            cells: [name, text::state(state).to_string(), time, "-".into(), text::counts(&step.counts)],
        }
    }
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rows = Vec::new();
        for step in &self.steps {
            if step.counts.total() > FAN_OUT_ROWS {
                rows.push(Row::summing_up(step));
                rows.extend(step.failed.iter().rev().cloned());
            } else {
                rows.extend(step.rows.iter().rev().cloned());
            }
        }
        rows.extend(self.taskless.iter().map(Row::without_tasks));
        let all = rows.len();
        if all > ROWS {
            rows.retain(|row| row.needs_attention);
            rows.truncate(ROWS);
        }
        let left_out = all - rows.len();
        if !rows.is_empty() {
            Table::new(["TASK", "STATE", "TIME", "ID", ""], rows.into_iter().map(|row| row.cells))
                .dispensing_with(&["TIME"])
                .fmt(f)?;
        }
        if left_out > 0 {
            writeln!(f, "{left_out} rows are left out: `leasehold list --job` shows them all.")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_index_marks_a_task_of_a_fan_out() {
        assert_eq!(
            ["a[12]", "a[b]", "a[]", "a", "a[1][2]"].map(step_name),
            ["a", "a[b]", "a[]", "a", "a[1]"]
        );
    }
}
