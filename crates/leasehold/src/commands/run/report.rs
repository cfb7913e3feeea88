//! What a run says when its job has ended.

use std::process::ExitCode;

use console::style;
use leasehold_client::{Client, Error, Job, JobId, JobState, Task, TaskState, code};

use super::Run;
use crate::exit::Exit;
use crate::job_tasks::Results;
use crate::sweep;
use crate::terminal::{note, text};

/// How much is shown of an output or a log.
const SHOWN_LINES: usize = 20;
const SHOWN_BYTES: usize = 4096;
const HIDDEN: &str = "<hidden>";

/// `can_repeat` says whether this command line would read the same job again, as it would not from a pipe.
pub async fn print(run: &Run, job: &Job, results: &Results, can_repeat: bool) -> Exit {
    if !run.format.json {
        note("");
    }
    let output = match results
        .last_success()
        .filter(|_| job.state == JobState::Succeeded && !run.format.json && !sweep::is_one(job))
    {
        Some(id) => output(&run.client.task(id).await?),
        None => String::new(),
    };
    let table = if run.format.json {
        String::new()
    } else {
        results.table(&run.client, job, &run.options_to_repeat).await?
    };
    run.format.print(job, || {
        let name = job.name.as_deref().map(|name| format!(" ({})", text::safe(name))).unwrap_or_default();
        let time = text::elapsed(job.submitted_at, job.finished_at);
        let (state, counts) = (text::state(job.state), results.counts(&job.counts));
        format!("{table}{output}\nJob {}{name} {state} after {time}: {counts}", job.id)
    })?;
    if results.has_kept && !run.format.json {
        note(format_args!(
            "The files that its tasks have kept: leasehold get {} DIR{}",
            job.id, run.options_to_repeat
        ));
    }
    if job.state == JobState::Succeeded {
        if let failed @ 1.. = job.counts[TaskState::Failed] {
            let (tasks, id, options) = (text::plural(failed, "task"), job.id, &run.options_to_repeat);
            note(format_args!(
                "{tasks} failed, as `may_fail` allows: leasehold list --job {id} --state failed{options}"
            ));
        }
        return Ok(ExitCode::SUCCESS);
    }
    if job.state == JobState::Unknown {
        note(text::ended_unknown(job.id));
    }
    if let Some(error) = &job.error {
        note(format_args!("Job {} {}: {}", job.id, job.state, text::headline(error)));
    }
    for task in &results.failures {
        explain(run, task).await?;
    }
    let unexplained = job.counts[TaskState::Failed].saturating_sub(results.failures.len() as u64);
    if unexplained > 0 {
        let (id, options) = (job.id, &run.options_to_repeat);
        note(format_args!("\n{unexplained} more failed: leasehold list --job {id} --state failed{options}"));
    }
    // A task that failed with no attempt, and in time, stands for a list that was unusable. A resume would keep that.
    let was_late = |task: &Task| task.error.as_ref().is_some_and(|error| error.code == code::DEADLINE);
    let is_outdated =
        job.error.as_ref().is_some_and(|error| [code::REPLACED, code::OVERLAP].contains(&&*error.code));
    let may_do_better = results.failures.is_empty()
        || results.failures.iter().any(|task| !task.attempts.is_empty() || was_late(task));
    if may_do_better && !is_outdated {
        let words = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
        let command = match can_repeat {
            true => resume_command(words, job.id),
            false => format!("leasehold run --resume {}{}", job.id, run.options_to_repeat),
        };
        if !can_repeat && !sweep::is_one(job) {
            note(
                "\nThe command below runs the tasks as they are stored. After you have edited the job's file, name that after `run`.",
            );
        }
        note(format_args!("\nTo continue, keeping what succeeded:\n  {command}"));
    }
    Ok(ExitCode::FAILURE)
}

/// The start of a task's output, with a string shown as the text that it holds.
fn output(task: &Task) -> String {
    let Some(json) = task.output.as_ref().filter(|json| json.as_str() != "null") else {
        return String::new();
    };
    let whole = json.parse::<String>().unwrap_or_else(|_| json.to_string());
    let start: String =
        whole.split_inclusive('\n').take(SHOWN_LINES).flat_map(str::chars).take(SHOWN_BYTES).collect();
    let more = if start.len() < whole.len() {
        format!("\n  ... leasehold show {} --json", task.id)
    } else {
        String::new()
    };
    format!("\nOutput of {}:\n{}{more}\n", text::label(task), text::safe_lines(&start, "  "))
}

/// Says how a task has failed, with the end of its log.
pub async fn explain(run: &Run, task: &Task) -> Result<(), Error> {
    let tail = tail(&run.client, task).await?;
    let child = if task.parent.is_some() { "The child " } else { "" };
    let title = style(format!("{child}{} failed", text::label(task))).for_stderr().red().bold();
    let headline = task.error.as_ref().map(|error| text::safe_lines(&error.headline(), ""));
    run.screen.note(format_args!(
        "\n{}: {}",
        text::with_circumstances(title, task),
        headline.unwrap_or_default()
    ));
    // The rest of a command's error is the end of its stderr, which the log has too.
    if !tail.trim().is_empty() {
        note(text::safe_lines(&tail, "  | "));
        note(format_args!("  The whole log: leasehold logs {}{}", task.id, run.options_to_repeat));
    } else if let Some(error) = task.error.as_ref().filter(|error| error.message.contains('\n')) {
        note(text::safe_lines(&error.message, "  | "));
    }
    Ok(())
}

/// The last lines of the last attempt's log.
async fn tail(client: &Client, task: &Task) -> Result<String, Error> {
    let mut tail = Vec::new();
    let mut log = client.logs(task.id).stream();
    while let Some(chunk) = log.next().await {
        tail.extend(chunk?.data);
        tail.drain(..tail.len().saturating_sub(SHOWN_BYTES));
    }
    let tail = String::from_utf8_lossy(&tail);
    // A progress bar redraws its line with carriage returns, and only the last drawing was seen.
    let lines: Vec<_> = tail.trim_end().lines().filter_map(|line| line.rsplit('\r').next()).collect();
    Ok(lines[lines.len().saturating_sub(SHOWN_LINES)..].join("\n"))
}

/// This command line with `--resume JOB`. It ends up in CI logs, so what looks like a secret is left out. The job
/// keeps its variables.
fn resume_command(words: impl Iterator<Item = String>, job: JobId) -> String {
    let (mut words, mut shown) = (words.peekable(), Vec::<String>::new());
    while let Some(word) = words.next() {
        let (option, value) = word.split_once('=').unwrap_or((&word, ""));
        match option {
            "--resume" if value.is_empty() => _ = words.next_if(|next| next.parse::<JobId>().is_ok()),
            "--resume" => {}
            "-e" | "--env" if value.is_empty() && words.next_if(|next| is_secret(next)).is_some() => {}
            "--env" if is_secret(value) => {}
            _ if word.starts_with("-e") && is_secret(&word) => {}
            _ if shown.last().is_some_and(|last| last == "--token") || has_password(&word) => {
                shown.push(HIDDEN.into())
            }
            _ if is_secret(&word) => shown.push(format!("{}={HIDDEN}", text::shell_word(option))),
            _ => shown.push(text::shell_word(&word)),
        }
    }
    text::safe(&format!("{} --resume {job}", shown.join(" ")))
}

/// Whether a `NAME=VALUE` looks as if it held a secret.
fn is_secret(pair: &str) -> bool {
    const MARKS: [&str; 5] = ["TOKEN", "SECRET", "PASS", "_KEY", "CREDENTIAL"];
    let mut names = pair.match_indices('=').take(2).map(|(at, _)| pair[..at].to_uppercase());
    names.any(|name| MARKS.iter().any(|mark| name.contains(mark))) || has_password(pair)
}

fn has_password(url: &str) -> bool {
    url.split_once("://")
        .and_then(|(_, rest)| rest.rsplit_once('@'))
        .is_some_and(|(user, _)| user.contains(':'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_command_that_resumes_can_be_pasted_and_shows_no_secret() {
        let job = JobId::new(7, 1);
        let line =
            format!("lh,run,a b.yaml,--resume,{job},-e,N=1,--env=API_KEY=x=y,-e,DB=pg://u:p@h,--token,z");
        assert_eq!(
            resume_command(line.split(',').map(String::from), job),
            format!("lh run 'a b.yaml' -e N=1 --token <hidden> --resume {job}")
        );
    }
}
