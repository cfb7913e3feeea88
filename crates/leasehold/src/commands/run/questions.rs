//! Asking the user at a terminal for the approvals and messages that the work waits for.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use leasehold_client::{Error, Json, Task, TaskId, TaskState};
use rustix::termios::{self, QueueSelector};

use super::Run;
use crate::sending;
use crate::terminal::text;

/// The terminal is looked at, and not read until it has a line: a blocked read could not be called off.
const LOOK: Duration = Duration::from_millis(50);
/// A terminal passes on no longer line.
const LINE_BYTES: usize = 4096;

/// One wait of one task, which is told from its next by the count of suspensions.
pub type WaitId = (TaskId, u32);

pub fn wait_id(task: &Task) -> WaitId {
    (task.id, task.suspensions)
}

/// Whether the user can be asked for this task's message just now.
pub fn can_ask_for(task: &Task) -> bool {
    topic(task).is_some() && has_terminal()
}

/// With several topics, an answer would not say which it is for.
fn topic(task: &Task) -> Option<&str> {
    match &task.waits_for.as_ref()?.topics[..] {
        [topic] => Some(topic),
        _ => None,
    }
}

/// A process in the background that touched its terminal would be stopped, and with it the run's server.
fn has_terminal() -> bool {
    let is_in_front =
        || termios::tcgetpgrp(io::stdin()).map_or(true, |front| front == rustix::process::getpgrp());
    io::stdin().is_terminal() && io::stderr().is_terminal() && is_in_front()
}

fn typed_line() -> Option<String> {
    rustix::io::ioctl_fionread(io::stdin()).ok().filter(|bytes| *bytes > 0)?;
    let mut line = [0; LINE_BYTES];
    let length = rustix::io::read(io::stdin(), &mut line).ok()?;
    Some(String::from_utf8_lossy(&line[..length]).trim().into())
}

#[derive(Debug, PartialEq)]
enum Answer {
    Send(Json),
    /// Any message would approve, so an approval is declined by cancelling it.
    Decline,
    Later,
    Unclear,
}

impl Answer {
    fn of(line: &str, is_approval: bool) -> Self {
        match line.to_lowercase().as_str() {
            "" => Self::Later,
            "y" | "yes" => Self::Send(sending::value("true")),
            "n" | "no" if is_approval => Self::Decline,
            "n" | "no" => Self::Send(sending::value("false")),
            _ if is_approval => Self::Unclear,
            _ => Self::Send(sending::value(line)),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    Unasked,
    PutOff(Instant),
    Answered,
}

/// Asks one question at a time, and takes it back if its wait ends in another way.
pub async fn keep_asking(run: &Run) -> Result<Infallible, Error> {
    if !io::stdin().is_terminal() {
        return std::future::pending().await;
    }
    let (mut turns, mut asked) = (HashMap::<WaitId, Turn>::new(), None::<Task>);
    loop {
        tokio::time::sleep(LOOK).await;
        let sight = run.sight();
        let is_open = |task: &Task| run.interrupted.get().is_none() && can_ask_for(task);
        if let Some(task) = asked.take() {
            if !is_open(&task) || !sight.receiving.iter().any(|seen| wait_id(seen) == wait_id(&task)) {
                run.screen.clear();
            } else if let Some(line) = typed_line() {
                run.screen.answered();
                turns.insert(wait_id(&task), act(run, &task, &line).await?);
            } else if run.screen.is_asking() {
                asked = Some(task);
                continue;
            }
        }
        let turn = |task: &Task| turns.get(&wait_id(task)).copied().unwrap_or(Turn::Unasked);
        let open = sight.receiving.iter().filter(|task| turn(task) != Turn::Answered && is_open(task));
        asked = open.min_by_key(|task| (turn(task), task.spec.receive.is_none())).cloned();
        if let Some(task) = &asked {
            // What was typed before the question was shown is no answer to it.
            let _ = termios::tcflush(io::stdin(), QueueSelector::IFlush);
            run.screen.ask(&question(task));
        }
    }
}

fn question(task: &Task) -> String {
    let topic = text::clipped(topic(task).unwrap_or_default(), 40);
    match task.spec.receive {
        Some(_) => format!("Approve {topic} ({})? [y/n]", task.id),
        None => format!("Send {topic} to {}: [y/n, or a value]", task.id),
    }
}

async fn act(run: &Run, task: &Task, line: &str) -> Result<Turn, Error> {
    let done = match Answer::of(line, task.spec.receive.is_some()) {
        Answer::Later => return Ok(Turn::PutOff(Instant::now())),
        Answer::Unclear => {
            run.screen
                .note("Say y to approve, or n to decline, which cancels the task and skips what needs it.");
            return Ok(Turn::Unasked);
        }
        Answer::Decline => run.client.cancel(task.id).await.map(|task| {
            run.screen.note(match task.state {
                TaskState::Cancelled => format!("Declined, so {} is cancelled.", task.id),
                state => format!("Too late to decline: {} has already {state}.", task.id),
            });
        }),
        Answer::Send(value) => {
            run.client.send(task.id, topic(task).unwrap_or_default(), &value).await.map(drop)
        }
    };
    match done {
        // The work goes on, and someone else may yet send the message.
        Err(error) if error.code().is_some() => {
            run.screen.note(format_args!("Refused: {}", text::safe(&error.to_string())));
        }
        done => done?,
    }
    Ok(Turn::Answered)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_yes_approves() {
        let send = |json: &str| Answer::Send(Json::from_text(json.into()).unwrap());
        let typed = ["Y", "no", "nope", "42", ""];
        let to_an_approval = [send("true"), Answer::Decline, Answer::Unclear, Answer::Unclear, Answer::Later];
        assert_eq!(typed.map(|line| Answer::of(line, true)), to_an_approval);
        let to_a_task = [send("true"), send("false"), send("\"nope\""), send("42"), Answer::Later];
        assert_eq!(typed.map(|line| Answer::of(line, false)), to_a_task);
    }
}
