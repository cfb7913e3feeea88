//! Reading settings as people write them, in a shell, a unit's file or a container's definition.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;
use leasehold_client::{BadDuration, parse_duration};

use crate::terminal::warn;

/// If one of these is empty, something has failed to fill it in, and its default would lose a store or a guard.
const NEVER_EMPTY: [&str; 6] = [
    "LEASEHOLD_STORE",
    "LEASEHOLD_ADMIN_TOKEN",
    "LEASEHOLD_ADMIN_TOKEN_FILE",
    "LEASEHOLD_TLS_CERT",
    "LEASEHOLD_TLS_KEY",
    "LEASEHOLD_NO_COMMANDS",
];

/// Trims the variables that hold settings, and removes those that are empty. Call it before any thread starts.
#[expect(unsafe_code, reason = "clap reads its variables from the environment, and from nowhere else")]
pub fn tidy_variables(command: fn() -> clap::Command) {
    let is_untidy = |(name, value): &(String, String)| {
        name.starts_with("LEASEHOLD_") && (value.is_empty() || value.trim() != value || is_quoted(value))
    };
    let texts =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let untidy: Vec<_> = texts.filter(is_untidy).collect();
    if untidy.is_empty() {
        return;
    }
    let settings = variables_of(&command());
    for (name, value) in untidy.iter().filter(|(name, _)| settings.contains(name)) {
        if is_quoted(value.trim()) {
            warn(format_args!("the quotes around the value of {name} are taken as a part of it"));
        }
        if value.trim().is_empty() && !NEVER_EMPTY.contains(&name.as_str()) {
            // SAFETY: no other thread exists that could read the environment meanwhile.
            unsafe { std::env::remove_var(name) };
        } else {
            // SAFETY: likewise.
            unsafe { std::env::set_var(name, value.trim()) };
        }
    }
}

/// Docker's files of variables keep the quotes that a shell would take off.
fn is_quoted(value: &str) -> bool {
    ['"', '\''].into_iter().any(|mark| value.len() > 1 && value.starts_with(mark) && value.ends_with(mark))
}

fn variables_of(command: &clap::Command) -> BTreeSet<String> {
    let own = command.get_arguments().filter_map(|argument| argument.get_env()?.to_str().map(String::from));
    own.chain(command.get_subcommands().flat_map(variables_of)).collect()
}

/// An element of a list, which may have a space after its comma.
pub fn word(text: &str) -> Result<String, Infallible> {
    Ok(text.trim().into())
}

/// A path in which `~` is the home folder, though no shell has expanded it.
pub fn path(text: &str) -> Result<PathBuf, String> {
    let text = text.trim_end_matches(['\r', '\n']);
    let Ok(rest) = Path::new(text).strip_prefix("~") else { return Ok(text.into()) };
    // An earlier release took it as it stands, and what it stored there must not be left behind.
    if Path::new(text).exists() {
        warn(format_args!("using ./{text}, which exists, and not the home folder"));
        return Ok(text.into());
    }
    let home = std::env::home_dir().filter(|home| home.is_absolute());
    Ok(home.ok_or("there is no home folder for its ~: write the whole path")?.join(rest))
}

/// A database's URL, or a folder as for [`path`].
pub fn store(text: &str) -> Result<String, String> {
    if text.contains("://") {
        return Ok(text.trim().into());
    }
    path(text)?.into_os_string().into_string().map_err(|_| "the home folder's path is not UTF-8".into())
}

pub fn size(text: &str) -> Result<u64, &'static str> {
    if text.trim().parse::<u32>().is_ok_and(|number| (1..1 << 16).contains(&number)) {
        warn(format_args!("a size of {text} is {text} bytes; write a unit, as in 512MiB or 4GiB"));
    }
    let size = text.parse::<ByteSize>().ok().filter(|size| size.0 > 0);
    size.map(|size| size.0).ok_or("write a size above 0, like 512MiB or 2GB")
}

/// How long history is kept. Whoever writes 30 seldom means seconds.
pub fn retention(text: &str) -> Result<Duration, BadDuration> {
    if text.trim().parse::<u32>().is_ok_and(|number| (1..3600).contains(&number)) {
        warn(format_args!("a time of {text} is {text} seconds; for days, write {text}d"));
    }
    parse_duration(text)
}

/// The most that is kept of one attempt's log.
pub fn log_limit(text: &str) -> Result<u64, &'static str> {
    Some(size(text)?).filter(|bytes| *bytes >= 64 << 10).ok_or("it is at least 64KiB")
}
