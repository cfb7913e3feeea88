//! A network of a test's own, in which a fixed port such as the default one is nobody else's.

use std::process::Command;

use crate::programs;

/// Set in the copy of the test that is in its own network.
const INSIDE: &str = "LEASEHOLD_TESTKIT_OWN_NETWORK";

/// Runs the calling test again in a new network namespace, which has only loopback, and runs `body` there.
/// Where the system gives no such namespace, the test is left out.
pub fn in_own_network(body: impl FnOnce()) {
    if std::env::var_os(INSIDE).is_some() {
        return body();
    }
    let unshare = || {
        let mut command = Command::new("unshare");
        let script = r#"PATH="$PATH:/usr/sbin" ip link set lo up && exec "$@""#;
        command.args(["--net", "--map-root-user", "sh", "-c", script, "sh"]);
        command
    };
    if !unshare().arg("true").output().is_ok_and(|output| output.status.success()) {
        return programs::leave_out("`unshare --net --map-root-user ip link set lo up` does not work here");
    }
    let thread = std::thread::current();
    let test = thread.name().expect("the harness to name a test's thread");
    let mut copy = unshare();
    copy.arg(std::env::current_exe().expect("this program")).args(["--exact", test]).env(INSIDE, "1");
    let output = copy.output().expect("the test to start again");
    let printed = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && printed.contains("1 passed"), "{printed}");
}
