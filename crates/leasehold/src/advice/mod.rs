//! Warnings about work that is valid, and has to stay so, but seldom does what its author means.

mod script;

use std::collections::BTreeMap;

use leasehold_client::{Amount, Cache, Each, JobSpec, Overlap, Run, TaskSpec, When};

use crate::terminal::warn;

/// How many places a warning names.
const NAMED: usize = 3;

/// Each warning, with the places that it is about.
#[derive(Default)]
pub struct Advice(BTreeMap<String, Vec<String>>);

impl Advice {
    pub fn on_task(task: &TaskSpec) -> Self {
        Self::on_tasks([task])
    }

    pub fn on_tasks<'a>(tasks: impl IntoIterator<Item = &'a TaskSpec>) -> Self {
        let mut advice = Self::default();
        tasks.into_iter().for_each(|task| advice.look_at("", task, &TaskSpec::default()));
        advice
    }

    /// `given` has the variables of the command line, which have gone into the job's `env`.
    pub fn on_job(job: &JobSpec, given: &BTreeMap<String, String>) -> Self {
        let mut advice = Self::default();
        advice.look_at_variables("env", &job.env);
        advice.look_at("defaults", &job.defaults, &TaskSpec::default());
        let steps = job.tasks.iter().map(|(name, step)| (format!("tasks.{name}"), &step.task));
        let ends = [("commit", &job.commit), ("cleanup", &job.cleanup)];
        let ends = ends.into_iter().filter_map(|(name, task)| Some((name.to_owned(), task.as_ref()?)));
        for (place, task) in steps.chain(ends) {
            advice.look_at(&place, task, &job.defaults);
            for (name, _) in
                task.env.iter().filter(|(name, own)| given.get(*name).is_some_and(|it| it != *own))
            {
                let remedy = "to let -e set it, move it to the job's `env`";
                advice.add(
                    &place,
                    format!("its own `env` sets {name}, so -e {name} does not reach it; {remedy}"),
                );
            }
        }
        for (name, step) in job.tasks.iter().filter(|(_, step)| step.when == When::Always) {
            if let Some(Each::From(source)) = &step.each
                && step.needs.iter().all(|need| need == source)
            {
                let warning =
                    "`when: always` changes nothing here: without the list of its `each`, it is skipped";
                advice.add(&format!("tasks.{name}"), warning);
            }
        }
        advice.look_at_overlap(job);
        advice
    }

    /// Looks at what a worker offers.
    pub fn on_resources<'a>(resources: impl IntoIterator<Item = (&'a String, &'a Amount)>) -> Self {
        let mut advice = Self::default();
        advice.look_at_resources("", resources);
        advice
    }

    fn add(&mut self, place: &str, warning: impl Into<String>) {
        let places = self.0.entry(warning.into()).or_default();
        if !place.is_empty() {
            places.push(place.into());
        }
    }

    fn look_at(&mut self, place: &str, task: &TaskSpec, defaults: &TaskSpec) {
        self.look_at_variables(place, &task.env);
        self.look_at_resources(place, &task.resources);
        if task.workdir.as_deref().is_some_and(|workdir| expects_a_shell("workdir", workdir)) {
            self.add(
                place,
                "`workdir` is taken as it stands, with no $ or ~ expanded; write it out, or `cd` in `run`",
            );
        }
        if task.limits.iter().any(|name| name.starts_with("cpu=") || name.starts_with("memory=")) {
            self.add(
                place,
                "`limits` names fleet-wide limits; amounts of cpu and memory go under `resources`",
            );
        }
        if task.receive.is_some() && place != "defaults" {
            self.look_at_approval(place, task);
        }
        let has_files = !(task.files.is_empty() && defaults.files.is_empty());
        if place.is_empty() && task.cache == Some(Cache::On) && task.run.is_some() && !has_files {
            self.add(place, "the cache sees no file that the command reads, unless `files` names it");
        }
        self.look_at_deadline(place, task, defaults);
        match (&task.run, &task.kind) {
            (Some(Run::Shell(text)), _) => {
                let shell = task.shell.as_deref().or(defaults.shell.as_deref());
                if script::needs_bash(text, shell) {
                    self.add(place, "`sh` may not know `pipefail`, `source` or `[[`; set `shell: bash`");
                }
                if script::goes_on_after_a_failure(text, shell) {
                    let warning = "a script of several lines goes on after one fails, and only the last decides \
                        whether it succeeds; begin it with `set -e`, or set `shell: bash -euo pipefail`";
                    self.add(place, warning);
                }
            }
            (Some(Run::Args(_)), _) | (_, Some(_)) if task.shell.is_some() && place != "defaults" => {
                self.add(place, "`shell` changes nothing here, since it runs only a `run` that is a string");
            }
            _ => {}
        }
    }

    fn look_at_approval(&mut self, place: &str, task: &TaskSpec) {
        let about_attempts = [
            ("shell", task.shell.is_some()),
            ("workdir", task.workdir.is_some()),
            ("retries", task.retries.is_some()),
            ("hedge_after", task.hedge_after.is_some()),
            ("resources", !task.resources.is_empty()),
            ("labels", !task.labels.is_empty()),
            ("limits", !task.limits.is_empty()),
        ];
        for (field, _) in about_attempts.into_iter().filter(|(_, is_set)| *is_set) {
            self.add(place, format!("`{field}` changes nothing here, since an approval runs on no worker"));
        }
    }

    fn look_at_deadline(&mut self, place: &str, task: &TaskSpec, defaults: &TaskSpec) {
        if let (Some(delay), Some(deadline)) =
            (task.delay.or(defaults.delay), task.deadline.or(defaults.deadline))
            && (task.delay.is_some() || task.deadline.is_some())
            && deadline <= delay
        {
            self.add(
                place,
                "`deadline` counts from the submission, so it passes before `delay` does; make it longer",
            );
        }
    }

    /// Tasks of one job that share a `serial` value are each other's rivals, and a job cannot spare any of them.
    fn look_at_overlap(&mut self, job: &JobSpec) {
        for (name, step) in job.tasks.iter().filter(|(_, step)| step.each.is_some()) {
            if let Some(overlap @ (Overlap::Replace | Overlap::Skip)) =
                step.task.overlap.or(job.defaults.overlap)
            {
                let warning = format!(
                    "the tasks of an `each` share their `serial` value, so with `overlap: {overlap}` only one of them runs"
                );
                self.add(&format!("tasks.{name}"), warning);
            }
        }
    }

    /// A value may be a secret, so none is shown.
    fn look_at_variables(&mut self, place: &str, env: &BTreeMap<String, String>) {
        for (name, _) in env.iter().filter(|(name, value)| expects_a_shell(name, value)) {
            let remedy = format!("to have a shell do that, write `export {name}=...` in `run`");
            self.add(
                place,
                format!("the value of {name} is passed as it stands, with no $ or ~ expanded; {remedy}"),
            );
        }
    }

    fn look_at_resources<'a>(
        &mut self,
        place: &str,
        resources: impl IntoIterator<Item = (&'a String, &'a Amount)>,
    ) {
        for (name, amount) in resources {
            if name == "cpu" && *amount >= Amount::from(1_000_000) {
                self.add(place, format!("cpu={amount} is that many processors; half of one is 0.5, or 500m"));
            }
            if name == "memory" && (1..Amount::from(1 << 20).thousandths()).contains(&amount.thousandths()) {
                self.add(place, format!("memory={amount} is {amount} bytes; write it like 512MiB or 4GiB"));
            }
        }
    }

    fn lines(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(warning, places)| match places.len() {
            0 => warning.clone(),
            1..=NAMED => format!("{}: {warning}", places.join(", ")),
            count => format!("{} and {} more: {warning}", places[..NAMED].join(", "), count - NAMED),
        })
    }

    pub fn give(&self) {
        const MOST: usize = 10;
        self.lines().take(MOST).for_each(warn);
        if self.0.len() > MOST {
            warn(format_args!("and {} more", self.0.len() - MOST));
        }
    }
}

/// Whether a value has `~/`, `${`, `$(`, or `$NAME` for its own name or one in capitals.
fn expects_a_shell(name: &str, value: &str) -> bool {
    let is_reference = |after: &str| {
        let word = after.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next().unwrap_or_default();
        let is_capitals = word.len() > 2 && word.chars().all(|c| c.is_ascii_uppercase() || c == '_');
        after.starts_with(['{', '(']) || word == name || is_capitals
    };
    value == "~"
        || value.starts_with("~/")
        || value.contains(":~/")
        || value.split('$').skip(1).any(is_reference)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reference_is_told_from_a_password() {
        for value in ["/opt/x:$PATH", "${HOME}/bin", "$(date)", "~/bin", "/bin:~/bin", "$own"] {
            assert!(expects_a_shell("own", value), "{value}");
        }
        for value in ["$2b$12$Kx9aQ", "pa$$word", "5$", "^a.*$", "~x", "a~/b"] {
            assert!(!expects_a_shell("own", value), "{value}");
        }
    }
}
