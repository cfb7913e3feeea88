//! What a run says when its job has ended.

use std::process::ExitCode;

use console::style;
use leasehold_client::{Client, Error, Job, JobState, Task, TaskState};

use super::Run;
use crate::exit::Exit;
use crate::job_tasks::Results;
use crate::terminal::{note, text};

/// How much is shown of an output or a log.
const SHOWN_LINES: usize = 20;
const SHOWN_BYTES: usize = 4096;

pub async fn print(run: &Run, job: &Job, can_resume: bool) -> Exit {
    let results = Results::fetch(&run.client, job.id).await?;
    if !run.format.json {
        note("");
    }
    let output = match results.last_success().filter(|_| job.state == JobState::Succeeded && !run.format.json)
    {
        Some(id) => output(&run.client.task(id).await?),
        None => String::new(),
    };
    run.format.print(job, || {
        let name = job.name.as_deref().map(|name| format!(" ({})", text::safe(name))).unwrap_or_default();
        let time = text::elapsed(job.submitted_at, job.finished_at);
        let (state, counts) = (text::state(job.state), text::counts(&job.counts));
        format!("{results}{output}\nJob {}{name} {state} after {time}: {counts}", job.id)
    })?;
    if job.state == JobState::Succeeded {
        return Ok(ExitCode::SUCCESS);
    }
    if job.state == JobState::Unknown {
        note(text::ended_unknown(job.id));
    }
    for task in &results.failures {
        explain(&run.client, task).await?;
    }
    let unexplained = job.counts[TaskState::Failed].saturating_sub(results.failures.len() as u64);
    if unexplained > 0 {
        note(format_args!("\n{unexplained} more failed: leasehold list --job {} --state failed", job.id));
    }
    if can_resume {
        let words = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
        note(format_args!("\nTo continue, keeping what succeeded:\n  {}", resume_command(words)));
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

async fn explain(client: &Client, task: &Task) -> Result<(), Error> {
    let message = task.error.as_ref().map_or("", |error| &error.message);
    let tail = tail(client, task).await?;
    // The lines of a command's error after the first are the end of its stderr, which the log has too.
    let (headline, rest) = message.split_once('\n').unwrap_or((message, ""));
    let title = style(format!("{} failed", text::label(task))).for_stderr().red().bold();
    note(format_args!("\n{title}: {}", text::safe_lines(headline, "")));
    if !tail.trim().is_empty() {
        note(text::safe_lines(&tail, "  | "));
        note(format_args!("  The whole log: leasehold logs {}", task.id));
    } else if !rest.is_empty() {
        note(text::safe_lines(rest, "  | "));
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

/// This command line with `--resume`. It ends up in CI logs, so what looks like a secret is left out.
fn resume_command(words: impl Iterator<Item = String>) -> String {
    const SECRET: [&str; 5] = ["TOKEN", "SECRET", "PASS", "_KEY", "CREDENTIAL"];
    let mut shown: Vec<String> = Vec::new();
    for word in words.filter(|word| word != "--resume") {
        let named = word.match_indices('=').take(2).map(|(at, _)| &word[..=at]);
        let secret =
            named.into_iter().find(|name| SECRET.iter().any(|mark| name.to_uppercase().contains(mark)));
        shown.push(match secret {
            _ if shown.last().is_some_and(|flag| flag == "--token") => "<hidden>".into(),
            Some(name) => format!("{}<hidden>", text::shell_word(name)),
            None => text::shell_word(&word),
        });
    }
    text::safe(&format!("{} --resume", shown.join(" ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_command_that_resumes_can_be_pasted_and_shows_no_secret() {
        let words = ["lh", "run", "a b.yaml", "--resume", "-e", "N=1", "--env=API_KEY=x=y", "--token", "z"];
        assert_eq!(
            resume_command(words.into_iter().map(String::from)),
            "lh run 'a b.yaml' -e N=1 --env=API_KEY=<hidden> --token <hidden> --resume"
        );
    }
}
