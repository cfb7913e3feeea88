//! This version beside the released one. `.ci/compatibility` builds that, and runs these tests.

mod programs;
mod server;
mod upgrade;

use std::path::PathBuf;

/// A file of the release's folder, which has its programs in `debug` and its files in `source`.
fn released(path: &str) -> PathBuf {
    let folder = std::env::var_os("LEASEHOLD_TEST_RELEASED").expect("to be run by .ci/compatibility");
    PathBuf::from(folder).join(path)
}
