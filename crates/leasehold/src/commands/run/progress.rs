//! Watching a job. A look costs the same however large the job is.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use leasehold_client::{Counts, Error, Job, Task, TaskId, TaskQuery, TaskState};
use leasehold_model::wording;

use super::stall::{self, Stall};
use super::{Run, attendant};
use crate::id::Id;
use crate::pages;
use crate::sight::SMALL_JOB;
use crate::terminal::{Screen, Table, text};

const LOOK: Duration = Duration::from_millis(200);
/// A job that has stood still is looked at less often, down to this.
const SLOWEST_LOOK: Duration = Duration::from_millis(500);
/// Without a terminal, a small job gets a line for each change of a task, and a larger one a line of counts this often.
const COUNTS_EVERY: Duration = Duration::from_secs(2);
const RUNNING_ROWS: u32 = 10;

/// Shows how the job goes, and gives it once it is final.
pub async fn watch(run: &Run, job: Job) -> Result<Job, Error> {
    if job.is_final() {
        return Ok(job);
    }
    let id = job.id;
    let now = Instant::now();
    let mut watcher = Watcher {
        run,
        job,
        began: now,
        stall: Stall::new(),
        why: None,
        seen: HashMap::new(),
        counted: (now, Counts::default()),
    };
    let job = tokio::select! {
        job = run.client.wait_job(id) => job,
        Err(error) = watcher.keep_looking() => Err(error),
    };
    run.screen.clear();
    watcher.job = job?;
    if !run.screen.is_live() && watcher.is_small() {
        watcher.print_changes().await?;
    }
    Ok(watcher.job)
}

struct Watcher<'a> {
    run: &'a Run,
    job: Job,
    began: Instant,
    stall: Stall,
    /// The reason for the present wait, for the live part of the screen.
    why: Option<String>,
    /// The state and the number of attempts that each task of a small job was last seen with.
    seen: HashMap<TaskId, (TaskState, u32)>,
    /// When a large job's counts were last printed, and what they were.
    counted: (Instant, Counts),
}

impl Watcher<'_> {
    async fn keep_looking(&mut self) -> Result<Infallible, Error> {
        let mut pause = LOOK;
        loop {
            let looked = Instant::now();
            if self.stall.is_due() {
                self.ask_why().await?;
            }
            if self.run.screen.is_live() {
                self.draw().await?;
            } else if self.is_small() {
                self.print_changes().await?;
            } else {
                self.print_counts();
            }
            // Watching must not add much to the load of a server that is slow to answer.
            tokio::time::sleep(pause.max(looked.elapsed() * 4).min(stall::QUIET)).await;
            pause = pause.mul_f32(1.05).min(SLOWEST_LOOK);
            let job = self.run.client.job(self.job.id).await?;
            if job.counts != self.job.counts {
                self.stall.moved();
                (self.why, pause) = (None, LOOK);
            }
            self.job = job;
        }
    }

    fn is_small(&self) -> bool {
        self.job.counts.total() <= SMALL_JOB.into()
    }

    async fn tasks(&self, query: TaskQuery, count: u32) -> Result<Vec<Task>, Error> {
        let mut tasks = pages::tasks(&self.run.client, query.job(self.job.id), count).await?.items;
        tasks.reverse();
        Ok(tasks)
    }

    async fn ask_why(&mut self) -> Result<(), Error> {
        // While some tasks run, the job's own answer would hide a task that no worker takes.
        let ready = self.tasks(TaskQuery::default().state(TaskState::Ready), 1).await?;
        let (who, why) = match ready.first() {
            Some(task) => (text::label(task), self.run.client.why(task.id).await?),
            None => ("The job".into(), self.run.client.why_job(self.job.id).await?),
        };
        if self.run.screen.is_live() {
            self.why = stall::describe(self.run, &who, &why);
        } else {
            self.stall.tell(self.run, &who, &why);
        }
        Ok(())
    }

    fn done_of_total(&self) -> (u64, u64) {
        let total = self.job.counts.total();
        (total - self.job.counts.unfinished(), total)
    }

    async fn draw(&self) -> Result<(), Error> {
        let running = self.tasks(TaskQuery::default().state(TaskState::Running), RUNNING_ROWS).await?;
        let more = self.job.counts[TaskState::Running].saturating_sub(RUNNING_ROWS.into());
        let mut lines = Table::bare(running.iter().filter_map(running_row)).to_string();
        if more > 0 {
            lines += &format!("  and {more} more\n");
        }
        lines += &attendant::live_lines(&self.run.sight(), Id::Job(self.job.id));
        if let Some(why) = &self.why {
            lines += &self.run.screen.wrap(why);
        }
        let (done, total) = self.done_of_total();
        let time = leasehold_model::format_duration(Duration::from_secs(self.began.elapsed().as_secs()));
        let caption = format!("{done}/{total}  {time}  {}", text::counts(&self.job.counts));
        self.run.screen.draw(&format!("{} {caption}\n{lines}", Screen::bar(done, total)));
        Ok(())
    }

    fn print_counts(&mut self) {
        if self.counted.0.elapsed() >= COUNTS_EVERY && self.counted.1 != self.job.counts {
            let (done, total) = self.done_of_total();
            self.run.screen.note(format_args!("{done}/{total}: {}", text::counts(&self.job.counts)));
            self.counted = (Instant::now(), self.job.counts);
        }
    }

    async fn print_changes(&mut self) -> Result<(), Error> {
        let mut tasks = self.tasks(TaskQuery::default(), SMALL_JOB).await?;
        let latest = |task: &Task| task.attempts.last().map(|it| it.ended_at.unwrap_or(it.started_at));
        tasks.sort_by_key(|task| (task.finished_at.or(latest(task)), !task.is_final()));
        for task in tasks {
            let now = (task.state, text::attempt_count(&task));
            if self.seen.insert(task.id, now) != Some(now)
                && let Some(news) = news(&task)
            {
                self.run.screen.note(format_args!("{} {news}", text::label(&task)));
            }
        }
        Ok(())
    }
}

pub fn running_row(task: &Task) -> Option<[String; 6]> {
    let attempt = task.attempts.last()?;
    let again = if wording::tries(task) > 1 { format!("attempt {}", attempt.number) } else { String::new() };
    let worker = console::style(text::clipped(&attempt.worker, 30)).for_stderr().dim().to_string();
    let item = text::clipped(&task.item_in_brief().unwrap_or_default(), 60);
    Some([
        format!("  {}", text::label(task)),
        text::attempt_time(attempt),
        worker,
        again,
        item,
        text::progress(task).unwrap_or_default(),
    ])
}

fn news(task: &Task) -> Option<String> {
    let is_cleanup = task.name.as_deref() == Some("cleanup");
    let attempt = task.attempts.last();
    let cause = || attempt?.error.as_ref().map(text::headline);
    Some(match task.state {
        TaskState::Running => match attempt?.number {
            1 => "started".into(),
            number if wording::follows_a_wait(task, number) => "goes on after its wait".into(),
            number => format!("started, attempt {number}"),
        },
        TaskState::Succeeded if task.spec.receive.is_some() => "was approved".into(),
        // A cleanup that is not called for after a resume ends again, on the strength of its old attempt.
        TaskState::Succeeded if is_cleanup && attempt?.ended_at != task.finished_at => return None,
        TaskState::Succeeded => format!("succeeded in {}", text::task_time(task)?),
        TaskState::Failed => {
            format!("{}: {}", text::with_circumstances("failed", task), text::headline(task.error.as_ref()?))
        }
        TaskState::Waiting | TaskState::Ready if wording::is_suspension(attempt?) => return None,
        TaskState::Waiting | TaskState::Ready => format!("will run again; its last attempt: {}", cause()?),
        state if wording::has_telling_error(task) => {
            format!("{state}: {}", text::headline(task.error.as_ref()?))
        }
        state => state.to_string(),
    })
}
