//! A file system of a test's own, which is small enough to fill.

use std::path::PathBuf;
use std::process::Command;

use crate::programs;

/// In the copy of the test that has the file system, its folder.
const INSIDE: &str = "LEASEHOLD_TESTKIT_SMALL_DISK";

/// The folder of an empty file system of this size. Mounting one takes a namespace, so the calling test is run
/// again in one, and here gets nothing. Where the system gives no such namespace, the test is left out.
pub fn small_disk(mib: u32) -> Option<PathBuf> {
    if let Some(disk) = std::env::var_os(INSIDE) {
        return Some(disk.into());
    }
    let dir = tempfile::tempdir().expect("a temporary folder");
    let mounted = || {
        let mut command = Command::new("unshare");
        let script = format!(r#"mount -t tmpfs -o size={mib}m small "${INSIDE}" && exec "$@""#);
        command.args(["--mount", "--map-root-user", "sh", "-c", &script, "sh"]).env(INSIDE, dir.path());
        command
    };
    if !mounted().arg("true").output().is_ok_and(|output| output.status.success()) {
        programs::leave_out("`unshare --mount --map-root-user mount -t tmpfs` does not work here");
        return None;
    }
    let thread = std::thread::current();
    let test = thread.name().expect("the harness to name a test's thread");
    let mut copy = mounted();
    copy.arg(std::env::current_exe().expect("this program")).args(["--exact", test]);
    let output = copy.output().expect("the test to start again");
    let printed = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && printed.contains("1 passed"), "{printed}");
    None
}
