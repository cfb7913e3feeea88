//! Telling the user what the work's tasks wait for, how far they are, and how their children do.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::io::IsTerminal;
use std::sync::Arc;
use std::time::{Duration, Instant};

use leasehold_client::{Error, Task, TaskId, TaskState, WaitReason};

use super::questions::{self, WaitId};
use super::stall::Stall;
use super::{Run, progress, report};
use crate::id::Id;
use crate::sending;
use crate::sight::{Lookout, Sight};
use crate::terminal::{Screen, Table, text};

const LOOK: Duration = Duration::from_millis(250);
/// A look at many tasks is costly, so it is followed by a rest this many times as long, up to a bound.
const REST: u32 = 20;
const LONGEST_REST: Duration = Duration::from_secs(30);
/// Without a terminal, progress gets a line no more often than this.
const PROGRESS_EVERY: Duration = Duration::from_secs(2);
/// How many failed children are shown with the end of their logs.
const FAILURES: usize = 5;

pub struct Attendant<'a> {
    run: &'a Run,
    id: Id,
    lookout: Lookout<'a>,
    /// Whether a live part shows what would otherwise be said in lines.
    is_live: bool,
    told_waits: HashSet<WaitId>,
    told_failures: HashSet<TaskId>,
    told_progress: HashMap<TaskId, (Instant, String)>,
    stall: Stall,
}

impl<'a> Attendant<'a> {
    pub fn new(run: &'a Run, id: Id) -> Self {
        // One command's output may reach the terminal through a pipe, at any moment and into the live part.
        let knows_the_cursor = matches!(id, Id::Job(_)) || run.format.json || std::io::stdout().is_terminal();
        Self {
            run,
            id,
            lookout: Lookout::new(&run.client, id),
            is_live: run.screen.is_live() && knows_the_cursor,
            told_waits: HashSet::new(),
            told_failures: HashSet::new(),
            told_progress: HashMap::new(),
            stall: Stall::new(),
        }
    }

    /// Attends to the work for as long as `watch` takes.
    pub async fn during<T, E: From<Error>>(
        &mut self,
        watch: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let run = self.run;
        let ended = tokio::select! {
            ended = watch => ended,
            Err(error) = self.keep_looking() => Err(error.into()),
            Err(error) = questions::keep_asking(run) => Err(error.into()),
        };
        run.screen.clear();
        ended
    }

    async fn keep_looking(&mut self) -> Result<Infallible, Error> {
        let mut rest = LOOK;
        loop {
            tokio::time::sleep(rest).await;
            let began = Instant::now();
            let sight = self.look().await?;
            rest = (began.elapsed() * REST).clamp(LOOK, LONGEST_REST);
            // A job's watcher draws these lines among its own.
            if self.is_live && matches!(self.id, Id::Task(_)) {
                self.run.screen.draw(&live_lines(&sight, self.id));
            }
        }
    }

    /// Deals with the children that outlive the work. A server's workers go on with them, unless the user has
    /// interrupted the run. With no server nobody would, so the run stays.
    pub async fn see_children_out(&mut self, parents: &[TaskId]) -> Result<(), Error> {
        let Some(first) = parents.first() else { return Ok(()) };
        let run = self.run;
        self.lookout.include(parents);
        let sight = tokio::select! {
            sight = self.outlast_children() => sight?,
            Err(error) = questions::keep_asking(run) => return Err(error),
        };
        let (counts, options) = (text::counts(&sight.children), &run.options_to_repeat);
        let whose = if parents.len() > 1 { "For those of one task" } else { "To list them" };
        let left = if sight.live_children.is_empty() { "" } else { " The unfinished go on, on the server." };
        run.screen.note(format_args!(
            "Children: {counts}.{left} {whose}: leasehold list --parent {first}{options}"
        ));
        Ok(())
    }

    async fn outlast_children(&mut self) -> Result<Arc<Sight>, Error> {
        let (run, mut has_said, mut cancelled) = (self.run, false, HashSet::new());
        loop {
            let began = Instant::now();
            let sight = self.look().await?;
            let (rest, is_interrupted) =
                ((began.elapsed() * 4).clamp(LOOK, LONGEST_REST), run.interrupted.get().is_some());
            if sight.live_children.is_empty() || (run.embedded.is_none() && !is_interrupted) {
                return Ok(sight);
            }
            if is_interrupted {
                // A cancel does not pass down through a parent that has succeeded.
                for &child in sight.live_children.iter().filter(|child| cancelled.insert(**child)) {
                    run.client.cancel(child).await?;
                }
            } else if sight.children.unfinished() > 0 && !std::mem::replace(&mut has_said, true) {
                run.screen.note("The work has ended before its children, so this run stays for them. Ctrl-C cancels them.");
            }
            if self.is_live {
                run.screen.draw(&live_lines(&sight, self.id));
            }
            tokio::time::sleep(rest).await;
        }
    }

    async fn look(&mut self) -> Result<Arc<Sight>, Error> {
        let sight = Arc::new(self.lookout.look().await?);
        if sight.children != self.run.sight().children {
            self.stall.moved();
        }
        self.tell_waits(&sight);
        self.run.sight.send_replace(sight.clone());
        if !self.is_live {
            self.tell_progress(&sight);
        }
        for child in sight.failed_children.iter() {
            if self.told_failures.len() < FAILURES && !self.told_failures.contains(&child.id) {
                report::explain(self.run, child).await?;
                self.told_failures.insert(child.id);
            }
        }
        if let Some(child) = sight.ready_children.iter().next().filter(|_| self.stall.is_due()) {
            let why = self.run.client.why(child.id).await?;
            if why.reason != WaitReason::NoCapacity.as_str() {
                self.stall.tell(self.run, &name(child, self.id), &why);
            }
        }
        Ok(sight)
    }

    fn tell_waits(&mut self, sight: &Sight) {
        let Self { run, told_waits, .. } = self;
        for task in sight.receiving.iter().filter(|task| told_waits.insert(questions::wait_id(task))) {
            if questions::can_ask_for(task) {
                run.screen.note(format_args!(
                    "{} ({}) {}.",
                    text::label(task),
                    task.id,
                    text::wait(task).unwrap_or_default()
                ));
            } else {
                run.screen.note(sending::instructions(task, &run.options_from_anywhere()));
            }
        }
        for task in sight.suspended.iter().filter(|_| !self.is_live) {
            if let Some(wait) = text::wait(task).filter(|_| told_waits.insert(questions::wait_id(task))) {
                run.screen.note(format_args!("{} {wait}", name(task, self.id)));
            }
        }
    }

    fn tell_progress(&mut self, sight: &Sight) {
        self.told_progress.retain(|id, _| sight.advancing.iter().any(|task| task.id == *id));
        for task in sight.advancing.iter() {
            let (progress, told) =
                (text::progress(task).unwrap_or_default(), self.told_progress.get(&task.id));
            if told.is_none_or(|(at, told)| *told != progress && at.elapsed() >= PROGRESS_EVERY) {
                self.run.screen.note(format_args!("{} is at {progress}", name(task, self.id)));
                self.told_progress.insert(task.id, (Instant::now(), progress));
            }
        }
    }
}

fn name(task: &Task, watched: Id) -> String {
    match task.parent {
        _ if Id::Task(task.id) == watched => "The task".into(),
        Some(_) => format!("The child {} ({})", text::label(task), task.id),
        None => text::label(task),
    }
}

/// For the live part: the progress of a task that is run by itself, what is waited for, and the children that run.
pub fn live_lines(sight: &Sight, watched: Id) -> String {
    let mut lines = String::new();
    if let Some(task) = sight.advancing.iter().find(|task| Id::Task(task.id) == watched) {
        let percent = task.progress.as_ref().map_or(0.0, |progress| progress.fraction * 100.0);
        lines +=
            &format!("{} {}\n", Screen::bar(percent as u64, 100), text::progress(task).unwrap_or_default());
    }
    let waiting: Vec<_> = sight.receiving.iter().chain(sight.suspended.iter()).collect();
    for task in &waiting {
        lines += &format!("  {} {}\n", name(task, watched), text::wait(task).unwrap_or_default());
    }
    if let more @ 1.. = sight.receiving.count + sight.suspended.count - waiting.len() as u64 {
        lines += &format!("  and {more} more are waiting\n");
    }
    if sight.children.unfinished() + sight.children[TaskState::Failed] > 0 {
        lines += &format!("  Children: {}\n", text::counts(&sight.children));
        lines += &Table::bare(sight.running_children.iter().filter_map(progress::running_row)).to_string();
    }
    lines
}
