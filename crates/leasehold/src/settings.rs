//! Reading settings as people write them, in a shell, a unit's file or a container's definition.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::path::{Path, PathBuf};

use bytesize::ByteSize;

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
        name.starts_with("LEASEHOLD_") && (value.is_empty() || value.trim() != value)
    };
    let texts =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let untidy: Vec<_> = texts.filter(is_untidy).collect();
    if untidy.is_empty() {
        return;
    }
    let settings = variables_of(&command());
    for (name, value) in untidy.iter().filter(|(name, _)| settings.contains(name)) {
        if value.trim().is_empty() && !NEVER_EMPTY.contains(&name.as_str()) {
            // SAFETY: no other thread exists that could read the environment meanwhile.
            unsafe { std::env::remove_var(name) };
        } else {
            // SAFETY: likewise.
            unsafe { std::env::set_var(name, value.trim()) };
        }
    }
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
    let size = text.parse::<ByteSize>().ok().filter(|size| size.0 > 0);
    size.map(|size| size.0).ok_or("write a size above 0, like 512MiB or 2GB")
}

/// The most that is kept of one attempt's log.
pub fn log_limit(text: &str) -> Result<u64, &'static str> {
    Some(size(text)?).filter(|bytes| *bytes >= 64 << 10).ok_or("it is at least 64KiB")
}
