//! Reads a crontab as Debian's cron does, and says what a fleet cannot do with it.

use std::collections::{BTreeMap, HashMap};

use sha2::{Digest, Sha256};

use super::{FileError, text};
use crate::cron::{BadCron, Cron, Zone};
use crate::limits::{BATCH_SCHEDULES, REQUEST_BYTES};
use crate::mistake::{Mistake, excerpt, quote};
use crate::{ScheduleSpec, TaskSpec, check};

/// Reading stops here, so that a file of another kind does not get a message for every line.
const MOST_MISTAKES: usize = 20;
/// Users that often have a line in a system's crontab, and that no line is likely to run as a program.
const USERS: [&str; 8] = ["root", "www-data", "nobody", "daemon", "apache", "nginx", "postgres", "ubuntu"];
const BLANKS: [char; 2] = [' ', '\t'];

/// The schedules of a crontab.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Crontab {
    /// In the order written.
    pub entries: Vec<CrontabEntry>,
    /// What is left out, or will not behave as under cron, each with its line.
    pub warnings: Vec<(usize, String)>,
}

/// One command of a crontab.
#[derive(Clone, Debug, PartialEq)]
pub struct CrontabEntry {
    /// Its line, from 1.
    pub line: usize,
    /// Unique in its file. It comes from the user and the command, so it outlasts other edits.
    pub name: String,
    /// The command as it was written.
    pub command: String,
    /// Its expression and task, and its zone if a `CRON_TZ` came before it.
    pub spec: ScheduleSpec,
}

/// Reads a crontab, or returns its first mistakes. A `system` one has a user before each command.
pub fn read_crontab(path: &str, bytes: &[u8], system: bool) -> Result<Crontab, Vec<FileError>> {
    read_crontab_with(path, bytes, system, |_| false)
}

/// Like [`read_crontab`], with a test of whether a command's first word could rather be a user's name.
pub fn read_crontab_with(
    path: &str,
    bytes: &[u8],
    system: bool,
    is_no_program: fn(&str) -> bool,
) -> Result<Crontab, Vec<FileError>> {
    let text = text::decode_around_comments(bytes).map_err(|located| vec![located.in_file(path)])?;
    let (line, env, zone, names, weight, crontab) = Default::default();
    let mut reader = Reader { system, is_no_program, line, env, zone, names, weight, crontab };
    let mut mistakes = Vec::new();
    for (line, text) in (1..).zip(text.lines()) {
        reader.line = line;
        if let Err(mistake) = reader.read(text.trim_start_matches(BLANKS)) {
            mistakes.push(FileError { path: path.into(), line, column: None, refusal: mistake.into() });
        }
        if mistakes.len() == MOST_MISTAKES || reader.is_full() {
            break;
        }
    }
    if mistakes.is_empty() { Ok(reader.crontab) } else { Err(mistakes) }
}

struct Reader {
    system: bool,
    is_no_program: fn(&str) -> bool,
    line: usize,
    env: BTreeMap<String, String>,
    zone: Option<String>,
    /// How often each name has come up.
    names: HashMap<String, usize>,
    /// Every task has its own copy of the variables, so this can grow much faster than the file.
    weight: usize,
    crontab: Crontab,
}

fn first_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_once(BLANKS).unwrap_or((text, ""));
    (word, rest.trim_start_matches(BLANKS))
}

fn unquoted(text: &str) -> &str {
    let text = text.trim_matches(BLANKS);
    ['"', '\''].iter().find_map(|&mark| text.strip_prefix(mark)?.strip_suffix(mark)).unwrap_or(text)
}

impl Reader {
    fn is_full(&self) -> bool {
        self.crontab.entries.len().max(self.crontab.warnings.len() / 3) > BATCH_SCHEDULES
            || self.weight > REQUEST_BYTES
    }

    fn warn(&mut self, warning: impl Into<String>) {
        self.crontab.warnings.push((self.line, warning.into()));
    }

    fn read(&mut self, text: &str) -> Result<(), Mistake> {
        if text.trim().is_empty() || text.starts_with('#') {
            return Ok(());
        }
        match text.split_once('=').map(|(name, value)| (unquoted(name), unquoted(value))) {
            Some((name, value)) if !name.contains(BLANKS) => self.set(name, value)?,
            Some((name, _)) if name.starts_with("export ") => {
                return Err(Mistake::invalid("cron does not know `export`; write NAME=value"));
            }
            _ => self.add(text)?,
        }
        if self.is_full() {
            return Err(Mistake::too_large(format!(
                "here the crontab passes the limit of {BATCH_SCHEDULES} commands, or of {} MiB with the \
                 variables counted for each; split it",
                REQUEST_BYTES >> 20
            )));
        }
        Ok(())
    }

    fn set(&mut self, name: &str, value: &str) -> Result<(), Mistake> {
        match name {
            "CRON_TZ" if value.is_empty() => self.zone = None,
            "CRON_TZ" => self.zone = Some(value.parse::<Zone>().map_err(Mistake::invalid)?.name().into()),
            "MAILTO" | "MAILFROM" if !value.is_empty() => {
                self.warn(format!(
                    "{name} is not honoured: no mail is sent, and output goes to the run's log. To hear of failures, \
                     import with --on-failure 'mail -s failed ADDRESS < $LEASEHOLD_INPUT', or use `leasehold hook add`"
                ));
            }
            "RANDOM_DELAY" | "START_HOURS_RANGE" => self.warn(format!("{name} is not honoured")),
            "TZ" => self.warn("TZ is passed to the commands, but does not move their times; CRON_TZ does"),
            "PATH" if value.contains('$') => self.warn("as under cron, the $ in PATH is not expanded"),
            _ => {}
        }
        let variable = BTreeMap::from([(name.into(), value.into())]);
        check::env(&variable)?;
        self.env.extend(variable);
        Ok(())
    }

    fn add(&mut self, text: &str) -> Result<(), Mistake> {
        // To cronie, a dash before the minute means that the start is not logged.
        let mut rest = text.strip_prefix('-').unwrap_or(text);
        let is_named = rest.starts_with('@');
        let mut take = || {
            let word;
            (word, rest) = first_word(rest);
            word
        };
        let fields: Vec<&str> = (0..if is_named { 1 } else { 5 }).map(|_| take()).collect();
        let (expression, user) = (fields.join(" "), self.system.then(take));
        let command = self.without_options(rest)?;
        let left_out = match expression.parse::<Cron>() {
            _ if expression.eq_ignore_ascii_case("@reboot") => Some("a fleet has no @reboot"),
            Err(BadCron::Never) => Some("its day never comes"),
            Err(bad) => return Err(Mistake::invalid(bad.to_string())),
            Ok(_) => None,
        };
        self.check_columns(user, command)?;
        if let Some(cause) = left_out {
            self.warn(format!("{} is left out: {cause}", quote(command)));
            return Ok(());
        }

        let mut task = self.task(command)?;
        if let Some(user) = user {
            self.warn(format!("it runs as the worker's user, not as {}", excerpt(user)));
            task = task.meta("cron_user", user);
        }
        check::task(&task)?;
        self.weight += task.weight();
        let spec = ScheduleSpec { timezone: self.zone.clone(), ..ScheduleSpec::cron(expression).task(task) };
        let name = self.name(user.unwrap_or_default(), command);
        self.crontab.entries.push(CrontabEntry { line: self.line, name, command: command.into(), spec });
        Ok(())
    }

    /// Takes off the options that cronie and the BSDs allow before a command.
    fn without_options<'a>(&mut self, mut command: &'a str) -> Result<&'a str, Mistake> {
        while let (option, rest) = first_word(command)
            && let Some(letters) = option.strip_prefix('-')
        {
            if letters.is_empty() || !letters.chars().all(|letter| "nqs".contains(letter)) {
                let cause = format!("{} is no option of cron's; expected a command", quote(option));
                return Err(Mistake::invalid(cause));
            }
            self.warn(format!(
                "the option {option} is left out: mail, logs and overlaps are not set by line"
            ));
            command = rest;
        }
        Ok(command)
    }

    /// Catches a line with a column too many or too few, which would otherwise run the wrong command.
    fn check_columns(&mut self, user: Option<&str>, command: &str) -> Result<(), Mistake> {
        let (program, arguments) = first_word(command);
        if user.unwrap_or(program).starts_with(['*', '?']) {
            return Err(Mistake::invalid("a crontab has five time fields, and this line has more"));
        }
        match user {
            Some(user) if command.is_empty() || user.contains('/') => Err(Mistake::invalid(
                "expected a user and then a command; if the file has no user column, leave out --system",
            )),
            None if command.is_empty() => Err(Mistake::invalid("expected a command after the time")),
            None if !arguments.is_empty() && (USERS.contains(&program) || (self.is_no_program)(program)) => {
                let program = excerpt(program);
                self.warn(format!(
                    "the command starts with `{program}`; if that is a user column, use --system"
                ));
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn task(&mut self, command: &str) -> Result<TaskSpec, Mistake> {
        let (script, input) = split_at_percent(command);
        if script.trim().is_empty() {
            return Err(Mistake::invalid("expected a command before the %"));
        }
        let variable = |name| self.env.get(name).filter(|value| !value.is_empty()).cloned();
        let (shell, workdir) = (variable("SHELL").filter(|shell| shell != "/bin/sh"), variable("HOME"));
        let task = match (shell, input) {
            (None, None) => TaskSpec::shell(script),
            (Some(shell), None) => TaskSpec::command([shell, "-c".into(), script]),
            (shell, Some(input)) => {
                self.warn(
                    r"as under cron, the command ends at % and the rest is its input; for a %, write \%",
                );
                let feed = r#"printf %s "$2" | "$0" -c "$1""#;
                TaskSpec::command(["sh", "-c", feed, shell.as_deref().unwrap_or("sh"), &script, &input])
            }
        };
        Ok(TaskSpec { env: self.env.clone(), workdir, ..task })
    }

    fn name(&mut self, user: &str, command: &str) -> String {
        let program = first_word(command).0.rsplit('/').next().unwrap_or_default();
        let mut name: String =
            program.chars().filter(|c| c.is_ascii_alphanumeric() || "._-".contains(*c)).take(24).collect();
        name += if name.is_empty() { "command-" } else { "-" };
        let digest = Sha256::digest(format!("{user}\n{}", command.trim_end()));
        name.extend(digest[..4].iter().map(|byte| format!("{byte:02x}")));
        match self.names.entry(name.clone()).and_modify(|seen| *seen += 1).or_insert(1) {
            1 => name,
            nth => format!("{name}-{nth}"),
        }
    }
}

/// Parts a command from its standard input, in which each further `%` ends a line.
fn split_at_percent(command: &str) -> (String, Option<String>) {
    let (mut script, mut input) = (String::new(), None::<String>);
    let mut chars = command.chars();
    while let Some(c) = chars.next() {
        let in_script = input.is_none();
        let text = input.as_mut().unwrap_or(&mut script);
        match c {
            '\\' => match chars.next() {
                Some('%') => text.push('%'),
                Some('\\') if in_script => text.push('\\'),
                other => text.extend(['\\'].into_iter().chain(other)),
            },
            '%' if in_script => input = Some(String::new()),
            '%' => text.push('\n'),
            _ => text.push(c),
        }
    }
    if let Some(input) = input.as_mut().filter(|input| !input.is_empty() && !input.ends_with('\n')) {
        input.push('\n');
    }
    (script, input)
}
