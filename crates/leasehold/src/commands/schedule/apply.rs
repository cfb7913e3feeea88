//! `leasehold schedule apply`.
//!
//! Each schedule records the group that it came with, so that `--prune` removes none of another folder's.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Component, Path, PathBuf};

use console::style;
use leasehold_client::internal::Consignment;
use leasehold_client::{JobSpec, Schedule, ScheduleChanges, ScheduleSpec, TaskSpec, Timestamp};
use leasehold_model::DEFAULT_NAME;
use leasehold_record::schedule::Definition;
use serde::Serialize;

use super::difference::{self, Difference};
use super::{in_full, report};
use crate::connection::Connection;
use crate::exit::Failure;
use crate::job_options::JobOptions;
use crate::terminal::{Format, note, text, warn};
use crate::{transfer, work};

/// In the `meta` of a schedule's job.
const GROUP: &str = "leasehold.group";
const SHOWN_DIFFERENCES: usize = 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// A folder of job files. Each that has `schedule` is one, under its `name` or else the file's
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Also remove the group's schedules that are no longer in the folder
    #[arg(long)]
    prune: bool,
    /// Show the difference, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// What tells this folder's schedules from others; give it if the path varies [default: the full path]
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// Whose they are [default: what the files say, or else default]
    #[arg(long)]
    tenant: Option<String>,
}

/// A schedule as its file has it.
struct Wanted {
    file: PathBuf,
    spec: ScheduleSpec,
}

#[derive(Default, Serialize)]
struct Outcome {
    /// Each with when it fires.
    added: BTreeMap<String, String>,
    updated: BTreeMap<String, Vec<Difference>>,
    removed: Vec<String>,
    unchanged: Vec<String>,
    dry_run: bool,
}

pub async fn run(arguments: Arguments, format: Format, connection: &Connection) -> Result<(), Failure> {
    let Arguments { folder, prune, dry_run, group, tenant } = arguments;
    let group = match group {
        Some(group) => group,
        None => full_path(&folder)?,
    };
    let wanted = read_folder(&folder, &group, tenant.clone())?;
    let tenant = tenant_of(&wanted, tenant)?;
    let client = connection.client()?;
    let mut known = in_full(&client, tenant.as_deref(), "").await?;
    let owner = known
        .values()
        .next()
        .map_or(tenant.as_deref().unwrap_or(DEFAULT_NAME), |known| &known.tenant)
        .to_owned();
    let (mut changes, mut outcome) = (ScheduleChanges::default(), Outcome { dry_run, ..Outcome::default() });
    let mut consignment = Consignment::default();
    for (name, Wanted { file, mut spec }) in wanted {
        let added = spec.job.as_mut().map_or(Ok(()), |job| consignment.add_job(job, &folder));
        added.map_err(|mistake| transfer::in_job_file(&file, mistake))?;
        let view = define(&file, spec.clone(), &owner, &name)?.view(Timestamp::now());
        view.warnings.iter().for_each(|warning| warn(format_args!("{name}: {warning}")));
        known.get(&name).map_or(Ok(()), |before| check_group(before, &group))?;
        match known.remove(&name).map(|before| difference::between(&before, &view)) {
            None => _ = outcome.added.insert(name.clone(), report::timing(&view)),
            Some(differences) if differences.is_empty() => outcome.unchanged.push(name.clone()),
            Some(differences) => _ = outcome.updated.insert(name.clone(), differences),
        }
        changes.set.insert(name, spec);
    }
    for (name, schedule) in known {
        match group_of(&schedule) {
            Some(own) if own == group && prune => outcome.removed.push(name),
            Some(own) if own == group => {
                warn(format_args!("{name} is no longer in the folder, and still fires; --prune removes it"))
            }
            Some(other) if prune => note(text::safe(&format!("{name} is left, since its group is {other}."))),
            _ => {}
        }
    }
    changes.remove.clone_from(&outcome.removed);
    if dry_run {
        note("Nothing was changed: this is a dry run.");
    } else {
        transfer::send(&client, consignment).await?;
        client.change_schedules(tenant.as_deref(), changes).await?;
    }
    format.print(&outcome, || outcome.lines().join("\n"))
}

/// Links are not followed, since a deploy may move their targets.
fn full_path(folder: &Path) -> Result<String, Failure> {
    let path = std::path::absolute(folder)
        .map_err(|error| Failure::usage(format!("cannot read {folder:?}: {error}")))?;
    let mut plain = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => _ = plain.pop(),
            other => plain.push(other),
        }
    }
    Ok(plain.to_string_lossy().into_owned())
}

/// Two folders that have a file of one name must not take turns at overwriting its schedule.
fn check_group(schedule: &Schedule, group: &str) -> Result<(), Failure> {
    let name = &schedule.name;
    match group_of(schedule) {
        Some(other) if other != group => Err(Failure::failed(text::safe(&format!(
            "the schedule {name} came with the group {other}, so nothing was changed. If this folder is that one, \
             give that as --group. If not, rename the job, or remove the schedule."
        )))),
        Some(_) => Ok(()),
        None => {
            warn(format_args!("{name} was not made by `apply`, and this folder's file replaces it"));
            Ok(())
        }
    }
}

fn group_of(schedule: &Schedule) -> Option<String> {
    #[derive(serde::Deserialize)]
    struct Marked {
        meta: BTreeMap<String, String>,
    }
    schedule.job.as_ref()?.parse::<Marked>().ok()?.meta.remove(GROUP)
}

fn job_files(folder: &Path) -> Result<Vec<PathBuf>, Failure> {
    let unreadable = |error| Failure::usage(format!("cannot read the folder {folder:?}: {error}"));
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?;
        let (name, path) = (entry.file_name().to_string_lossy().to_lowercase(), entry.path());
        if !name.starts_with('.')
            && [".yaml", ".yml", ".json"].iter().any(|end| name.ends_with(end))
            && !path.is_dir()
        {
            files.push(path);
        }
    }
    // A checkout that has failed must not remove every schedule.
    if files.is_empty() {
        return Err(Failure::usage(format!(
            "{folder:?} has no .yaml, .yml or .json file, so nothing was changed"
        )));
    }
    files.sort();
    Ok(files)
}

/// By name. Every mistake is reported, and any of them keeps all from being applied.
fn read_folder(
    folder: &Path,
    group: &str,
    tenant: Option<String>,
) -> Result<BTreeMap<String, Wanted>, Failure> {
    let (mut wanted, mut mistakes, mut options) = (BTreeMap::new(), 0, TaskSpec::default());
    options.tenant = tenant;
    for file in job_files(folder)? {
        let added = work::read_job(&file, &options, &JobOptions::default())
            .and_then(|job| add(&mut wanted, file, job, group));
        if let Err(failure) = added {
            let _ = failure.report();
            mistakes += 1;
        }
    }
    if mistakes > 0 {
        return Err(Failure::usage(format!(
            "nothing was changed, because of {}",
            text::plural(mistakes, "file")
        )));
    }
    Ok(wanted)
}

/// The name and the schedule that a job file makes, if it has `schedule`.
fn scheduled(file: &Path, mut job: JobSpec) -> Result<Option<(String, ScheduleSpec)>, Failure> {
    let Some(timetable) = job.schedule.take() else { return Ok(None) };
    let shown = text::safe(&work::shown(file));
    if let Some((name, _)) = job.params.iter().find(|(_, value)| value.is_none()) {
        return Err(Failure::usage(format!(
            "{shown}: params.{name}: a scheduled run needs a value for it; give it a default"
        )));
    }
    let name = job
        .name
        .clone()
        .unwrap_or_else(|| file.file_stem().unwrap_or_default().to_string_lossy().into_owned());
    Ok(Some((name, ScheduleSpec::from(timetable).job(job))))
}

fn define(file: &Path, spec: ScheduleSpec, tenant: &str, name: &str) -> Result<Definition, Failure> {
    Definition::new(spec, tenant, name)
        .map_err(|refusal| Failure::usage(format!("{}: {refusal}", text::safe(&work::shown(file)))))
}

/// Finds what would keep a file's `schedule` from being applied, as far as that needs no server.
pub fn check_schedule(file: &Path, job: JobSpec) -> Result<(), Failure> {
    let Some((name, spec)) = scheduled(file, job)? else { return Ok(()) };
    let tenant = spec.tenant_or(None).to_owned();
    define(file, spec, &tenant, &name).map(drop)
}

fn add(
    wanted: &mut BTreeMap<String, Wanted>,
    file: PathBuf,
    mut job: JobSpec,
    group: &str,
) -> Result<(), Failure> {
    let shown = text::safe(&work::shown(&file));
    job.meta.insert(GROUP.into(), group.into());
    let Some((name, spec)) = scheduled(&file, job)? else {
        note(format_args!("{shown} has no `schedule`, and is passed over."));
        return Ok(());
    };
    if let Some(other) = wanted.get(&name) {
        let other = text::safe(&work::shown(&other.file));
        return Err(Failure::usage(format!(
            "{shown}: {other} makes a schedule named {name:?} too; give one another `name`"
        )));
    }
    wanted.insert(name, Wanted { file, spec });
    Ok(())
}

/// One request changes the schedules of one tenant.
fn tenant_of(wanted: &BTreeMap<String, Wanted>, given: Option<String>) -> Result<Option<String>, Failure> {
    let mut tenants = wanted.values().map(|wanted| wanted.spec.tenant_or(None));
    let Some(first) = tenants.next() else { return Ok(given) };
    match tenants.find(|other| *other != first) {
        Some(other) => Err(Failure::usage(format!(
            "the files are of the tenants {first:?} and {other:?}: give each a folder of its own"
        ))),
        // With none named, the server takes that of the token.
        None => Ok(given.or_else(|| (first != DEFAULT_NAME).then(|| first.into()))),
    }
}

impl Outcome {
    fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        lines.extend(
            self.added
                .iter()
                .map(|(name, when)| format!("{} {}  {when}", style("+").green(), text::safe(name))),
        );
        for (name, differences) in &self.updated {
            lines.push(format!("{} {}", style("~").yellow(), text::safe(name)));
            let line = |it: &Difference| format!("    {}", it.line());
            lines.extend(differences.iter().take(SHOWN_DIFFERENCES).map(line));
            let more = differences.len().saturating_sub(SHOWN_DIFFERENCES);
            lines.extend((more > 0).then(|| format!("    and {more} more, which --json shows")));
        }
        lines.extend(self.removed.iter().map(|name| format!("{} {}", style("-").red(), text::safe(name))));
        let counts = [self.added.len(), self.updated.len(), self.removed.len()];
        let words =
            if self.dry_run { ["to add", "to update", "to remove"] } else { ["added", "updated", "removed"] };
        let counts = Vec::from_iter(counts.iter().zip(words).map(|(count, word)| format!("{count} {word}")));
        lines.push(format!("{}, {} unchanged", counts.join(", "), self.unchanged.len()));
        lines
    }
}
