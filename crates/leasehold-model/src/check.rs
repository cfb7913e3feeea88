//! The rules that names, values and tasks must keep.
//!
//! Every submitted task passes through here, so nothing allocates on success.

use std::collections::BTreeMap;

use crate::limits::{
    MAP_ENTRIES, META_VALUE_BYTES, NAME_BYTES, NESTING, ON_FAILURE_BYTES, PARAMS, PARAMS_BYTES, VALUE_BYTES,
};
use crate::mistake::{Mistake, Within, nearest, quote};
use crate::time::MAX_DURATION;
use crate::{Json, Overlap, Refusal, Run, TaskSpec};

/// The verdict of a rule.
pub type Checked = Result<(), Mistake>;

/// Checks that a name has 1 to 255 bytes and no control character. The message starts with `what`.
pub fn check_name(what: &str, text: &str) -> Result<(), Refusal> {
    name(text).map_err(|mistake| about(what, mistake))
}

fn about(what: &str, mistake: Mistake) -> Refusal {
    Mistake { cause: format!("{what}: {}", mistake.cause), ..mistake }.into()
}

impl Json {
    /// Checks the size and the nesting of an input or an output. The message starts with `what`.
    #[doc(hidden)]
    pub fn check(&self, what: &str) -> Result<(), Refusal> {
        value(self).map_err(|mistake| about(what, mistake))
    }
}

impl TaskSpec {
    /// Checks every rule and limit of a task.
    #[doc(hidden)]
    pub fn validate(&self) -> Result<(), Refusal> {
        if self.receive.is_some() && self.timeout.is_some() {
            return Err(approval_with_timeout().into());
        }
        Ok(outside_jobs(self).and_then(|()| task(self))?)
    }
}

/// Refuses what only a task of a job may have.
pub fn outside_jobs(task: &TaskSpec) -> Checked {
    let cause = "it is for a task of a job; for one by itself, put the test in its command";
    task.condition.as_ref().map_or(Ok(()), |_| Err(Mistake::invalid(cause).within("if")))
}

/// Checks every rule and limit of a task.
pub fn task(task: &TaskSpec) -> Checked {
    task_fields(task)?;
    if task.run.is_none() && task.kind.is_none() && task.receive.is_none() {
        return Err(Mistake::invalid(
            "a task needs `run` (a command) or `kind` (the name of a handler), or `receive` if it is an approval",
        ));
    }
    if task.condition.is_some() && task.run.is_none() {
        let cause =
            "it is a command that runs before `run`, which this task lacks; a handler can test for itself";
        return Err(Mistake::invalid(cause).within("if"));
    }
    if task.serial.is_none() && task.overlap.is_some_and(|overlap| overlap != Overlap::Queue) {
        return Err(Mistake::invalid(
            "it is about the tasks with the same `serial` value, so give this one `serial`",
        )
        .within("overlap"));
    }
    Ok(())
}

/// An approval passes over a `timeout` in its job's defaults, but one of its own is a mistake.
pub(crate) fn approval_with_timeout() -> Mistake {
    Mistake::invalid("an approval has no attempt to time out: use `deadline`").within("timeout")
}

/// The rules that also hold for a part of a task, such as a job's `defaults`.
pub(crate) fn task_fields(task: &TaskSpec) -> Checked {
    task.run.as_ref().map_or(Ok(()), command).within("run")?;
    task.input.as_ref().map_or(Ok(()), value).within("input")?;
    task.workdir.as_deref().map_or(Ok(()), filled).within("workdir")?;
    task.shell.as_deref().map_or(Ok(()), filled).within("shell")?;
    task.condition.as_deref().map_or(Ok(()), filled).within("if")?;
    for (field, text) in [
        ("shell", &task.shell),
        ("kind", &task.kind),
        ("receive", &task.receive),
        ("name", &task.name),
        ("queue", &task.queue),
        ("tenant", &task.tenant),
        ("key", &task.key),
        ("serial", &task.serial),
    ] {
        text.as_deref().map_or(Ok(()), name).within(field)?;
    }
    env(&task.env).within("env")?;
    meta(&task.meta).within("meta")?;
    labels(&task.labels, MAP_ENTRIES).within("labels")?;
    keys(&task.resources, MAP_ENTRIES).within("resources")?;
    distinct_names(&task.limits, MAP_ENTRIES).within("limits")?;
    secrets(&task.secrets, MAP_ENTRIES).within("secrets")?;
    if let Some(twice) = task.secrets.iter().find(|name| task.env.contains_key(*name)) {
        return Err(
            Mistake::invalid(format!("{twice} is in `env` too: remove one of the two")).within("secrets")
        );
    }
    durations(task)?;
    crate::files::check_fields(task)?;
    task.on_failure.as_deref().map_or(Ok(()), on_failure).within("on_failure")?;
    conflicts(task)
}

/// Checks the names of at most `most` secrets, which become those of variables.
pub fn secrets(names: &[String], most: usize) -> Checked {
    distinct_names(names, most)?;
    for (position, name) in names.iter().enumerate() {
        let is_variable = !name.starts_with(|first: char| first.is_ascii_digit())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        // It is not quoted, since it may be a value that was put here by mistake.
        let cause = match is_variable {
            false => {
                "give only the secret's name, such as API_KEY, in letters, digits and `_`; its value stays on the worker"
            }
            true if name.starts_with("LEASEHOLD_") => {
                "the variables that start with LEASEHOLD_ are the worker's own"
            }
            true => continue,
        };
        return Err(Mistake::invalid(cause).within(position));
    }
    Ok(())
}

/// Checks a task that is to be made by a failure. Nothing may be able to refuse it then.
pub(crate) fn on_failure(spec: &TaskSpec) -> Checked {
    let ruled_out = [
        ("on_failure", spec.on_failure.is_some(), "its own failure is an event, which a hook can report"),
        ("input", spec.input.is_some(), "its input is the error; pass your own values in `env` or `meta`"),
        ("tenant", spec.tenant.is_some(), "it has the tenant of the work that has failed"),
        (
            "key",
            spec.key.is_some(),
            "each failure makes a task; to hold back repeats, use `serial` and `overlap`",
        ),
        ("at", spec.at.is_some(), "nobody knows when the failure comes; use `delay`"),
        ("files", !spec.files.is_empty(), "it takes no files; write its script in `run`"),
        ("keep", !spec.keep.is_empty(), "it keeps no files"),
        ("cache", spec.cache.is_some(), "it runs for each failure"),
    ];
    if let Some((field, _, cause)) = ruled_out.into_iter().find(|&(_, is_set, _)| is_set) {
        return Err(Mistake::invalid(format!("remove this field: {cause}")).within(field));
    }
    if spec.weight() > ON_FAILURE_BYTES {
        let most = ON_FAILURE_BYTES >> 10;
        return Err(Mistake::too_large(format!(
            "it is past the limit of {most} KiB; have it call a script on the worker"
        )));
    }
    outside_jobs(spec).and_then(|()| task(spec))
}

pub(crate) fn retain(span: Option<std::time::Duration>) -> Checked {
    match span {
        Some(span) if span > MAX_DURATION => Err(Mistake::invalid("a duration is at most 100 years")),
        Some(span) if span.as_secs() == 0 => {
            Err(Mistake::invalid("must be at least 1s, so that whoever waits can read the result"))
        }
        _ => Ok(()),
    }
}

fn durations(task: &TaskSpec) -> Checked {
    for (field, duration) in [
        ("delay", task.delay),
        ("timeout", task.timeout),
        ("stop_grace", task.stop_grace),
        ("idle_timeout", task.idle_timeout),
        ("backoff", task.backoff),
        ("hedge_after", task.hedge_after),
    ] {
        if duration.is_some_and(|duration| duration > MAX_DURATION) {
            return Err(Mistake::invalid("a duration is at most 100 years").within(field));
        }
    }
    if task.timeout.is_some_and(|timeout| timeout.as_millis() == 0) {
        return Err(Mistake::invalid("must be at least 1ms; for no timeout, leave it out").within("timeout"));
    }
    if task.idle_timeout.is_some_and(|timeout| timeout.as_millis() == 0) {
        return Err(
            Mistake::invalid("must be at least 1ms; for no timeout, leave it out").within("idle_timeout")
        );
    }
    retain(task.retain).within("retain")?;
    deadline(task.deadline).within("deadline")
}

pub(crate) fn deadline(deadline: Option<std::time::Duration>) -> Checked {
    match deadline {
        Some(span) if span > MAX_DURATION => Err(Mistake::invalid("a duration is at most 100 years")),
        Some(span) if span.as_millis() == 0 => {
            Err(Mistake::invalid("must be at least 1ms; for no deadline, leave it out"))
        }
        _ => Ok(()),
    }
}

fn conflicts(task: &TaskSpec) -> Checked {
    if task.run.is_some() && task.kind.is_some() {
        return Err(Mistake::invalid("a task has `run` or `kind`, not both").within("kind"));
    }
    if task.receive.is_some() && (task.run.is_some() || task.kind.is_some()) {
        return Err(Mistake::invalid(
            "an approval runs nothing: put `run` or `kind` in a task that needs it",
        )
        .within("receive"));
    }
    if matches!(task.overlap, Some(Overlap::Allow | Overlap::Unknown)) {
        return Err(Mistake::invalid(
            "a task has `queue`, `replace` or `skip`; to let tasks overlap, remove `serial`",
        )
        .within("overlap"));
    }
    if task.delay.is_some() && task.at.is_some() {
        return Err(Mistake::invalid("a task has `delay` or `at`, not both").within("at"));
    }
    let one_at_a_time = [
        ("exclusive", task.exclusive == Some(true)),
        ("limits", !task.limits.is_empty()),
        ("serial", task.serial.is_some()),
        ("lost_retries: 0", task.lost_retries == Some(0)),
    ];
    match one_at_a_time.into_iter().find(|&(_, set)| set && task.hedge_after.is_some()) {
        Some((field, _)) => Err(Mistake::invalid(format!(
            "it runs two attempts at once, which `{field}` rules out; remove one of them"
        ))
        .within("hedge_after")),
        None => Ok(()),
    }
}

/// Checks that a name has 1 to 255 bytes and no control character.
pub fn name(text: &str) -> Checked {
    at_most_bytes(text, NAME_BYTES)?;
    if text.is_empty() {
        return Err(Mistake::invalid("must not be empty"));
    }
    if text.contains(char::is_control) {
        return Err(Mistake::invalid(format!("{} has a control character; remove it", quote(text))));
    }
    Ok(())
}

pub(crate) fn value(json: &Json) -> Checked {
    at_most_bytes(json.as_str(), VALUE_BYTES).map_err(|mut mistake| {
        mistake.cause += "; pass large data as files";
        mistake
    })?;
    too_deep_at(json.as_str()).map_or(Ok(()), |_| Err(too_deep()))
}

pub(crate) fn too_deep() -> Mistake {
    Mistake::too_large(format!("the nesting is past the limit of {NESTING} levels"))
}

/// The offset of the first bracket of a JSON text that opens one level too many.
pub(crate) fn too_deep_at(json: &str) -> Option<usize> {
    // Counting is many times quicker than following the strings, and settles it for most texts.
    let opened = |chunk: &[u8]| chunk.iter().map(|byte| u8::from(matches!(byte, b'[' | b'{'))).sum::<u8>();
    if json.as_bytes().chunks(u8::MAX.into()).map(opened).map(usize::from).sum::<usize>() <= NESTING {
        return None;
    }
    let mut depth = 0_usize;
    let mut in_string = false;
    let mut bytes = json.bytes().enumerate();
    while let Some((offset, byte)) = bytes.next() {
        match (in_string, byte) {
            (_, b'"') => in_string = !in_string,
            (true, b'\\') => drop(bytes.next()),
            (false, b'[' | b'{') if depth == NESTING => return Some(offset),
            (false, b'[' | b'{') => depth += 1,
            (false, b']' | b'}') => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    None
}

pub(crate) fn env(env: &BTreeMap<String, String>) -> Checked {
    env.iter().try_for_each(|(variable, text)| {
        if variable.contains('=') {
            return Err(Mistake::invalid("a variable's name cannot contain `=`").within(variable.as_str()));
        }
        name(variable).and_then(|()| no_nul(text)).within(variable.as_str())
    })
}

/// Checks a name that a shell can read as a variable.
pub(crate) fn variable(text: &str) -> Checked {
    name(text)?;
    if text.starts_with(|c: char| c.is_ascii_digit())
        || text.contains(|c: char| !c.is_ascii_alphanumeric() && c != '_')
    {
        return Err(Mistake::invalid(
            "it names a variable, so use letters, digits and `_`, and no digit first",
        ));
    }
    if text.starts_with("LEASEHOLD_") {
        return Err(Mistake::invalid(
            "the variables that start with LEASEHOLD_ are the worker's own; rename it",
        ));
    }
    Ok(())
}

/// Checks the names and the values of a job's parameters.
pub fn params<'a>(params: impl ExactSizeIterator<Item = (&'a String, &'a str)>) -> Checked {
    at_most_entries(params.len(), PARAMS)?;
    let mut bytes = 0;
    for (name, value) in params {
        variable(name).and_then(|()| no_nul(value)).within(name.as_str())?;
        bytes += name.len() + value.len();
    }
    if bytes > PARAMS_BYTES {
        let most = PARAMS_BYTES >> 10;
        return Err(Mistake::too_large(format!(
            "{bytes} bytes are past the limit of {most} KiB; pass a location instead"
        )));
    }
    Ok(())
}

/// Checks that a job has a parameter of this name.
pub fn declared<V>(name: &str, params: &BTreeMap<String, V>) -> Checked {
    if params.contains_key(name) {
        return Ok(());
    }
    let known = || params.keys().map(String::as_str);
    let remedy = match nearest(name, known()) {
        Some(near) => format!("did you mean {}?", quote(near)),
        None if params.is_empty() => "the job declares none".into(),
        None => format!("the job declares {}", Vec::from_iter(known()).join(", ")),
    };
    Err(Mistake::invalid(format!("unknown parameter {}; {remedy}", quote(name))).within("params"))
}

pub(crate) fn meta(meta: &BTreeMap<String, String>) -> Checked {
    keys(meta, MAP_ENTRIES)?;
    meta.iter().try_for_each(|(key, text)| at_most_bytes(text, META_VALUE_BYTES).within(key.as_str()))
}

/// Checks at most `most` labels, whose values may be empty.
pub fn labels(labels: &BTreeMap<String, String>, most: usize) -> Checked {
    keys(labels, most)?;
    let mut with_text = labels.iter().filter(|(_, text)| !text.is_empty());
    with_text.try_for_each(|(label, text)| name(text).within(label.as_str()))
}

fn command(run: &Run) -> Checked {
    match run {
        Run::Shell(script) => filled(script),
        Run::Args(args) => {
            let program =
                args.first().ok_or_else(|| Mistake::invalid("the list must start with a program"))?;
            filled(program).within(0)?;
            args.iter().enumerate().try_for_each(|(index, arg)| no_nul(arg).within(index))
        }
    }
}

fn filled(text: &str) -> Checked {
    if text.trim_start().is_empty() { Err(Mistake::invalid("must not be empty")) } else { no_nul(text) }
}

pub(crate) fn no_nul(text: &str) -> Checked {
    if text.contains('\0') {
        return Err(Mistake::invalid("has a NUL character, which cannot be passed to a command"));
    }
    Ok(())
}

/// Checks that a map has at most `most` entries, with names as keys.
pub fn keys<V>(map: &BTreeMap<String, V>, most: usize) -> Checked {
    at_most_entries(map.len(), most)?;
    map.keys().try_for_each(|key| name(key).within(key.as_str()))
}

/// Checks a list of at most `most` names.
pub fn names(list: &[String], most: usize) -> Checked {
    at_most_entries(list.len(), most)?;
    list.iter().enumerate().try_for_each(|(index, text)| name(text).within(index))
}

/// Like [`names`], and none may come twice.
pub fn distinct_names(list: &[String], most: usize) -> Checked {
    names(list, most)?;
    match (1..list.len()).find(|&index| list[..index].contains(&list[index])) {
        Some(index) => {
            Err(Mistake::invalid(format!("{} is listed twice", quote(&list[index]))).within(index))
        }
        None => Ok(()),
    }
}

pub(crate) fn at_most_entries(count: usize, most: usize) -> Checked {
    if count > most {
        return Err(Mistake::too_large(format!("{count} entries are past the limit of {most}")));
    }
    Ok(())
}

pub(crate) fn at_most_bytes(text: impl AsRef<[u8]>, most: usize) -> Checked {
    let count = text.as_ref().len();
    if count <= most {
        return Ok(());
    }
    let limit = match most.trailing_zeros() {
        20.. => format!("{} MiB", most >> 20),
        10.. => format!("{} KiB", most >> 10),
        _ => format!("{most} bytes"),
    };
    Err(Mistake::too_large(format!("{count} bytes are past the limit of {limit}")))
}
