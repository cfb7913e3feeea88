//! Finds the programs that the tests need.

use std::io::Write;
use std::path::PathBuf;

const REQUIRE_POSTGRES: &str = "LEASEHOLD_TEST_REQUIRE_POSTGRES";
const REQUIRE_CHROMIUM: &str = "LEASEHOLD_TEST_REQUIRE_CHROMIUM";
const REQUIRE_TOOLS: &str = "LEASEHOLD_TEST_REQUIRE_TOOLS";

fn on_path(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let dirs = std::env::split_paths(&path).chain(["/usr/sbin".into()]);
    dirs.map(|dir| dir.join(name)).find(|program| program.is_file())
}

/// Says that the running test is left out, or fails it.
fn missing<T>(name: &str, require: &str) -> Option<T> {
    let required = std::env::var(require).is_ok_and(|value| value == "1");
    assert!(!required, "{name} is not installed, and {require} is set");
    leave_out(&format!("{name} is not installed"));
    None
}

pub(crate) fn leave_out(cause: &str) {
    let thread = std::thread::current();
    // The test harness would hide `eprintln!` for a test that passes.
    let _ = writeln!(std::io::stderr(), "LEFT OUT, as {cause}: {}", thread.name().unwrap_or("a test"));
}

pub(crate) fn find(name: &str) -> Option<PathBuf> {
    on_path(name).or_else(|| missing(name, REQUIRE_POSTGRES))
}

/// A program on the `PATH`. If it is not there, the running test is said to be left out.
pub fn tool(name: &str) -> Option<PathBuf> {
    on_path(name).or_else(|| missing(name, REQUIRE_TOOLS))
}

pub(crate) fn chromium() -> Option<PathBuf> {
    let installed = || ["chromium", "chromium-browser", "google-chrome"].into_iter().find_map(on_path);
    (std::env::var_os("CHROMIUM").map(PathBuf::from).or_else(installed))
        .filter(|program| program.is_file())
        .or_else(|| missing("Chromium", REQUIRE_CHROMIUM))
}

/// The folder that has `initdb`, `postgres` and `psql`.
pub(crate) fn postgres_dir() -> Option<PathBuf> {
    let debian = || {
        let versions = std::fs::read_dir("/usr/lib/postgresql").ok()?.flatten();
        let servers = versions.filter(|version| version.path().join("bin/initdb").is_file());
        let newest = servers.max_by_key(|version| version.file_name().to_str()?.parse::<u32>().ok())?;
        Some(newest.path().join("bin"))
    };
    let beside_initdb = || Some(on_path("initdb")?.canonicalize().ok()?.parent()?.to_owned());
    (std::env::var_os("PG_BIN").map(PathBuf::from).or_else(debian).or_else(beside_initdb))
        .filter(|dir| dir.join("initdb").is_file())
        .or_else(|| missing("PostgreSQL", REQUIRE_POSTGRES))
}
