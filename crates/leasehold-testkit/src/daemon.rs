//! A folder, a port and a process that do not outlive us.
//!
//! A shell watches over each through a pipe, which closes however this process ends.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;

/// Generous, since tests must pass on a machine that is overloaded.
const PATIENCE: Duration = Duration::from_secs(120);

/// The user and group `nobody`, if we are root, as whom neither server will run.
fn stand_in() -> Option<u32> {
    rustix::process::geteuid().is_root().then_some(65534)
}

pub(crate) fn wait_until(what: &str, mut done: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !done() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Runs a command to its end, and returns what it printed.
pub(crate) fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim_end().to_owned()
}

/// The folder and the port of one server.
pub(crate) struct Home {
    dir: TempDir,
    janitor: Child,
    /// Tests agree not to take a TCP port whose UDP twin is bound, so it stays ours while the server
    /// is down.
    reservation: UdpSocket,
}

impl Home {
    pub fn new() -> Self {
        let dir = tempfile::Builder::new().prefix("leasehold-test-").tempdir().expect("a temporary folder");
        chown(dir.path(), stand_in(), stand_in()).expect("handing the folder over");
        let janitor = Command::new("sh")
            .args(["-c", r#"read -r _; sleep 3; rm -rf "$0""#])
            .arg(dir.path())
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .expect("a shell");
        // These lie below the ports that the system hands to outgoing connections.
        let reservation =
            std::iter::repeat_with(|| (Ipv4Addr::LOCALHOST, rand::random_range(22_000..32_000)))
                .take(1000)
                .find_map(|address| {
                    UdpSocket::bind(address).ok().filter(|_| TcpListener::bind(address).is_ok())
                })
                .expect("a free port");
        Self { dir, janitor, reservation }
    }

    pub fn port(&self) -> u16 {
        self.reservation.local_addr().expect("a bound socket").port()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).expect("writing a file");
        chown(self.path(name), stand_in(), stand_in()).expect("handing a file over");
    }

    /// A command that runs in the folder, as its owner, and without the caller's `PG*` settings.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.dir).env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        command.env("LC_ALL", "C");
        if let Some(id) = stand_in() {
            command.uid(id).gid(id);
        }
        command
    }
}

impl Drop for Home {
    fn drop(&mut self) {
        let _ = self.janitor.kill();
        let _ = self.janitor.wait();
    }
}

/// A running server.
pub(crate) struct Daemon {
    shell: Child,
}

impl Daemon {
    /// Starts a program and waits until it has printed `ready`. When it is dropped, or we die, it gets
    /// the signal `kill`.
    pub fn start(home: &Home, program: &Path, arguments: &[&str], kill: &str, ready: &str) -> Self {
        const SCRIPT: &str = r#"exec 3<&0; "$@" 3<&- & server=$!
            { read -r signal <&3; kill -s "${signal:-$0}" $server; } & watcher=$!
            wait $server; kill $watcher 2>/dev/null"#;
        let log = home.path("log");
        let file = File::create(&log).expect("a log file");
        let mut command = home.command("sh");
        command.args(["-c", SCRIPT, kill]).arg(program).args(arguments).process_group(0);
        command.stdin(Stdio::piped()).stdout(file.try_clone().expect("a descriptor")).stderr(file);
        let mut daemon = Self { shell: command.spawn().expect("a shell") };
        wait_until("the server is ready", || {
            let printed = String::from_utf8_lossy(&fs::read(&log).unwrap_or_default()).into_owned();
            assert!(
                matches!(daemon.shell.try_wait(), Ok(None)),
                "{} has ended:\n{printed}",
                program.display()
            );
            printed.contains(ready)
        });
        daemon
    }

    /// Sends this signal instead, and waits for the end.
    pub fn end(mut self, signal: &str) {
        if let Some(pipe) = &mut self.shell.stdin {
            let _ = writeln!(pipe, "{signal}");
        }
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        // This closes the pipe first.
        let _ = self.shell.wait();
    }
}
