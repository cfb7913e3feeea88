//! `leasehold schedule import`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use leasehold_client::{ScheduleChanges, SchedulesChanged, TaskSpec};
use leasehold_model::{Crontab, read_crontab};
use leasehold_record::schedule::Definition;

use super::{Policies, warn};
use crate::connection::Connection;
use crate::exit::Failure;
use crate::task_options::TaskOptions;
use crate::terminal::{Format, Table, note, text};
use crate::work;

#[derive(clap::Args)]
#[command(
    mut_arg("run", |run| run.hide(true).conflicts_with("crontab")),
    mut_arg("kind", |kind| kind.hide(true).conflicts_with("crontab")),
    mut_arg("at", |at| at.hide(true)),
    mut_arg("key", |key| key.hide(true)),
    mut_arg("delay", |delay| delay.help("Start each run this long after its instant")),
)]
pub struct Arguments {
    /// The file; - reads stdin, as in `crontab -l | leasehold schedule import -`
    crontab: PathBuf,
    /// It has a user before each command, as /etc/crontab has
    #[arg(long)]
    system: bool,
    /// Show what would be imported, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// What the schedules' names start with, before a colon [default: the file's name]
    #[arg(long)]
    prefix: Option<String>,
    /// Also remove the schedules with this prefix whose commands are no longer in the file
    #[arg(long)]
    prune: bool,
    #[command(flatten)]
    policies: Policies,
    #[command(flatten)]
    options: TaskOptions,
}

pub async fn run(arguments: Arguments, format: Format, connection: &Connection) -> Result<(), Failure> {
    let Arguments { crontab: path, system, dry_run, prefix, prune, policies, options } = arguments;
    let (defaults, prefix) = (options.into_spec(), prefix.unwrap_or_else(|| default_prefix(&path)) + ":");
    let tenant = defaults.tenant_or_default();
    let mut crontab = read(&path, system, prune)?;
    if crontab.entries.iter().any(|entry| entry.spec.timezone.is_none()) {
        policies.note_default_zone();
    }
    let mut changes = ScheduleChanges::default();
    for entry in &mut crontab.entries {
        entry.name.insert_str(0, &prefix);
        entry.spec.task = entry.spec.task.take().map(|task| task.or_defaults(&defaults));
        policies.apply_to(&mut entry.spec);
        let at_line = |refusal| Failure::usage(format!("{}:{}: {refusal}", work::shown(&path), entry.line));
        Definition::new(entry.spec.clone(), tenant, &entry.name).map_err(at_line)?;
        changes.set.insert(entry.name.clone(), entry.spec.clone());
    }
    let has_no_folder = |task: &TaskSpec| task.workdir.is_none();
    if changes.set.values().flat_map(|spec| &spec.task).any(has_no_folder) {
        note("Commands start in the worker's folder, not in a home folder. To choose one, add --workdir.");
    }

    let client = connection.client()?;
    if prune || !dry_run {
        let names = super::all(&client, Some(tenant)).await?.into_iter().map(|schedule| schedule.name);
        let gone = names.filter(|name| name.starts_with(&prefix) && !changes.set.contains_key(name));
        if prune {
            changes.remove.extend(gone);
        } else {
            gone.for_each(|name| {
                warn(&format!("{name} is no longer in the file, and still fires; --prune removes it"))
            });
        }
    }
    if dry_run {
        note("Nothing was changed: this is a dry run.");
        return format.print(&changes, || table(&crontab, |_| "set", &changes.remove, "remove"));
    }
    let changed = client.change_schedules(Some(tenant), changes).await?;
    format.print(&changed, || outcome(&crontab, &changed))
}

fn default_prefix(path: &Path) -> String {
    let name = path.file_name().filter(|_| !work::is_stdin(path));
    name.map_or("crontab".into(), |name| name.to_string_lossy().into_owned())
}

fn read(path: &Path, system: bool, prune: bool) -> Result<Crontab, Failure> {
    let (shown, bytes) = (work::shown(path), work::read_file(path, "")?);
    // This is what a failed `crontab -l` leaves in a pipe.
    if prune && bytes.is_empty() {
        let remedy = "to remove all its schedules, import a file that has only a comment";
        return Err(Failure::usage(format!("{shown} is empty, so nothing was pruned; {remedy}")));
    }
    let crontab = read_crontab(&shown, &bytes, system).map_err(|mistakes| {
        let lines: Vec<String> = mistakes.iter().map(ToString::to_string).collect();
        Failure::usage(format!("{}\nNothing was imported.", lines.join("\n")))
    })?;
    for (line, warning) in &crontab.warnings {
        warn(&format!("{shown}:{line}: {warning}"));
    }
    if crontab.entries.is_empty() {
        warn(&format!("{shown} has no command to schedule"));
    }
    Ok(crontab)
}

fn outcome(crontab: &Crontab, changed: &SchedulesChanged) -> Table<6> {
    let [added, updated] = [&changed.added, &changed.updated].map(BTreeSet::from_iter);
    let change = |name: &String| match (added.contains(name), updated.contains(name)) {
        (true, _) => "added",
        (_, true) => "updated",
        _ => "unchanged",
    };
    table(crontab, change, &changed.removed, "removed")
}

fn table(
    crontab: &Crontab,
    change: impl Fn(&String) -> &'static str,
    gone: &[String],
    removal: &str,
) -> Table<6> {
    let entries = crontab.entries.iter().map(|entry| {
        [
            text::safe(&entry.name),
            change(&entry.name).into(),
            entry.line.to_string(),
            text::safe(entry.spec.cron.as_deref().unwrap_or_default()),
            entry.spec.timezone.clone().unwrap_or("UTC".into()),
            text::clipped(&entry.command, 80),
        ]
    });
    let removals =
        gone.iter().map(|name| [&*text::safe(name), removal, "-", "-", "-", "-"].map(String::from));
    Table::new(["SCHEDULE", "CHANGE", "LINE", "WHEN", "ZONE", "COMMAND"], entries.chain(removals))
}
