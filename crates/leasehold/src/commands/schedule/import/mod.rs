//! `leasehold schedule import`.

mod known;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use leasehold_client::{ScheduleChanges, SchedulesChanged, TaskSpec};
use leasehold_model::limits::MAP_ENTRIES;
use leasehold_model::{Crontab, read_crontab_with};
use leasehold_record::schedule::Definition;

use self::known::{Known, SOURCE};
use super::Policies;
use crate::connection::Connection;
use crate::exit::Failure;
use crate::task_options::TaskOptions;
use crate::terminal::{Format, Table, note, text, warn};
use crate::work;

#[derive(clap::Args)]
#[command(
    mut_arg("run", |run| run.hide(true).conflicts_with("crontab")),
    mut_arg("kind", |kind| kind.hide(true).conflicts_with("crontab")),
    mut_arg("receive", |receive| receive.hide(true).conflicts_with("crontab")),
    mut_arg("overlap", Policies::overlap_option),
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
    /// Also remove the schedules of this file, or of the given --prefix, whose commands are no longer in it
    #[arg(long)]
    prune: bool,
    #[command(flatten)]
    policies: Policies,
    #[command(flatten)]
    options: TaskOptions,
}

pub async fn run(arguments: Arguments, format: Format, connection: &Connection) -> Result<(), Failure> {
    let Arguments { crontab: path, system, dry_run, prefix, prune, mut policies, mut options } = arguments;
    policies.overlap = options.overlap.take();
    let source = prefix.is_none().then(|| source_of(&path));
    let (mut defaults, prefix) = (options.into_spec(), prefix.unwrap_or_else(|| default_prefix(&path)) + ":");
    // A line of a system's crontab adds an entry of its own.
    if let Some(source) = source.clone().filter(|_| defaults.meta.len() + 1 < MAP_ENTRIES) {
        defaults.meta.insert(SOURCE.into(), source);
    }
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

    let known = async { Known::fetch(&connection.client()?, defaults.tenant.as_deref(), &prefix).await };
    let known = match known.await {
        Err(Failure::NoServer(_)) if dry_run && !prune => {
            note("No server was reached, so this does not show which schedules are there already.");
            None
        }
        known => Some(known?),
    };
    if let Some(known) = &known {
        review(known, &mut changes, source.as_deref(), prune, &prefix)?;
    }
    if dry_run {
        note("Nothing was changed: this is a dry run.");
        let change =
            |name: &String| known.as_ref().map_or("set", |known| known.change(name, &changes.set[name]));
        return format.print(&changes, || table(&crontab, change, &changes.remove, "remove"));
    }
    let changed = connection.client()?.change_schedules(defaults.tenant.as_deref(), changes).await?;
    format.print(&changed, || outcome(&crontab, &changed))
}

/// Decides about the schedules that are there already. Without a `source`, all that have the prefix are this
/// file's, since the user has chosen it.
fn review(
    known: &Known,
    changes: &mut ScheduleChanges,
    source: Option<&str>,
    prune: bool,
    prefix: &str,
) -> Result<(), Failure> {
    let (prefix, mut left) = (text::shell_word(prefix.trim_end_matches(':')), Vec::new());
    for (name, origin) in known.sources() {
        let is_ours =
            source.is_none_or(|source| origin.as_deref().is_some_and(|it| is_same_file(it, source)));
        match (changes.set.get_mut(name), origin) {
            (Some(spec), Some(origin)) if !is_ours => {
                // Both files may have the very same line.
                spec.task = spec.task.take().map(|task| task.meta(SOURCE, &origin));
                if known.change(name, spec) != "unchanged" {
                    return Err(Failure::failed(format!(
                        "{name} came from {origin}, and this file has the same command with other settings\n\
                         Nothing was imported. If that is another crontab, give this one a --prefix of its own. \
                         If this one has moved, add --prefix {prefix}."
                    )));
                }
            }
            (Some(_), _) => {}
            (None, _) if is_ours && prune => changes.remove.push(name.clone()),
            (None, _) if is_ours => {
                warn(format_args!("{name} is no longer in the file, and still fires; --prune removes it"));
            }
            (None, None) => warn(format_args!(
                "{name} is not in this file, and still fires; it is not known which file it came from, so if \
                 that was this one, use `leasehold schedule remove`"
            )),
            (None, Some(origin)) => left.push(origin),
        }
    }
    for origin in BTreeSet::from_iter(left).into_iter().filter(|_| prune) {
        note(format_args!("The schedules that came from {} are left.", text::safe(&origin)));
    }
    Ok(())
}

fn is_same_file(one: &str, other: &str) -> bool {
    let target = |path| std::fs::canonicalize(path).ok();
    one == other || target(one).is_some_and(|one| Some(one) == target(other))
}

/// What tells a file from others of its name. Links are not followed, since a deploy may move their targets.
fn source_of(path: &Path) -> String {
    let whole = std::path::absolute(path).ok().filter(|_| !work::is_stdin(path));
    whole.map_or_else(|| work::shown(path), |whole| whole.to_string_lossy().into_owned())
}

/// Whether a word could be a user's name, and is nothing that a shell on this machine could run.
fn is_no_program(word: &str) -> bool {
    const BUILT_IN: [&str; 19] = [
        "case", "cd", "command", "echo", "eval", "exec", "export", "for", "if", "printf", "set", "source",
        "test", "time", "trap", "ulimit", "umask", "until", "while",
    ];
    let folders = std::env::var_os("PATH").unwrap_or_default();
    word.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
        && !BUILT_IN.contains(&word)
        && !std::env::split_paths(&folders).any(|folder| folder.join(word).is_file())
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
    let crontab = read_crontab_with(&shown, &bytes, system, is_no_program).map_err(|mistakes| {
        let lines: Vec<String> = mistakes.iter().map(ToString::to_string).collect();
        Failure::usage(format!("{}\nNothing was imported.", lines.join("\n")))
    })?;
    for (line, warning) in &crontab.warnings {
        warn(format_args!("{shown}:{line}: {warning}"));
    }
    if crontab.entries.is_empty() {
        warn(format_args!("{shown} has no command to schedule"));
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
        .dispensing_with(&["ZONE", "COMMAND"])
}
