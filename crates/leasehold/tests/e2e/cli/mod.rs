//! The commands, as a user or a script meets them.

mod advice;
mod autoscale;
mod bad_workers;
mod drains;
mod events;
mod examples;
mod file_faults;
mod file_routes;
mod file_storage;
mod files;
mod fleet;
mod later_server;
mod limit_patterns;
mod looking;
mod pipelines;
mod reports;
mod resuming;
mod run;
mod schedule_files;
mod schedules;
mod secrets;
mod settings;
mod steps;
mod submitting;
mod usage;
mod waits;

use std::fs::{self, File};
use std::io::Read;
use std::os::fd::OwnedFd;
use std::process::{Command, Stdio};

use leasehold_testkit::{Cluster, Process, Server};
use serde_json::Value;

/// A command that has ended.
#[derive(Debug)]
struct Ended {
    status: i32,
    stdout: String,
    stderr: String,
}

impl Ended {
    #[track_caller]
    fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    fn prints(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "no {text:?} in\n{}", self.stdout);
        self
    }

    #[track_caller]
    fn says(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no {text:?} in\n{}", self.stderr);
        self
    }

    #[track_caller]
    fn never_says(self, text: &str) -> Self {
        assert!(!self.stderr.contains(text), "{text:?} in\n{}", self.stderr);
        self
    }

    /// The arguments of the command that it suggests for going on.
    #[track_caller]
    fn hint(&self) -> Vec<&str> {
        let (_, command) = self.stderr.split_once("To continue, keeping what succeeded:\n").expect("a hint");
        command.split_whitespace().skip(1).collect()
    }

    #[track_caller]
    fn json(self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }

    /// The words after the first, in the line of stdout that starts with this one.
    #[track_caller]
    fn row(&self, first: &str) -> Vec<&str> {
        let mut rows = self.stdout.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
        let row = rows.find(|words| words.first() == Some(&first));
        row.unwrap_or_else(|| panic!("no row {first:?} in\n{}", self.stdout)).split_off(1)
    }
}

/// A shell in a folder of its own, in which `LEASEHOLD_SERVER` may be set.
struct User {
    cluster: Cluster,
    server: Option<String>,
}

impl User {
    fn alone() -> Self {
        Self { cluster: crate::cluster(), server: None }
    }

    fn with_server() -> (Self, Server) {
        Self::served(crate::cluster(), &[])
    }

    /// With a server that has a place for files, whatever its store.
    fn with_files(options: &[&str]) -> (Self, Server) {
        Self::served(crate::cluster(), &[&["--blobs", "blobs"], options].concat())
    }

    fn served(cluster: Cluster, options: &[&str]) -> (Self, Server) {
        let server = cluster.server(&crate::patient(options));
        (Self { cluster, server: Some(server.url()) }, server)
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.cluster.command(arguments);
        command.envs(self.server.iter().map(|url| ("LEASEHOLD_SERVER", url)));
        command
    }

    #[track_caller]
    fn run(&self, arguments: &[&str]) -> Ended {
        finish(self.command(arguments).stdin(Stdio::null()))
    }

    fn start(&self, arguments: &[&str]) -> Process {
        self.cluster.spawn(arguments[0], self.command(arguments))
    }

    #[track_caller]
    fn submit(&self, arguments: &[&str]) -> String {
        self.run(&[&["submit"], arguments].concat()).exits(0).stdout.trim().to_owned()
    }

    #[track_caller]
    fn show(&self, id: &str) -> Value {
        self.run(&["show", id, "--json"]).exits(0).json()
    }

    fn write(&self, name: &str, text: impl ToString) {
        let path = self.cluster.dir().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text.to_string()).unwrap();
    }

    /// Runs a script in its folder, which must succeed, and gives what that prints.
    #[track_caller]
    fn shell(&self, script: &str) -> String {
        finish(Command::new("sh").args(["-ec", script]).current_dir(self.cluster.dir())).exits(0).stdout
    }

    /// Empty if there is no such file.
    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.cluster.dir().join(name)).unwrap_or_default()
    }
}

/// A process that does not outlive its test.
struct Killed(std::process::Child);

impl Drop for Killed {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Runs a command to its end. One that hangs is killed, and fails the test.
#[track_caller]
fn finish(command: &mut Command) -> Ended {
    let files = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
    let [stdout, stderr] = files.each_ref().map(|file| File::create(file).unwrap());
    let mut child = Killed(command.stdout(stdout).stderr(stderr).spawn().unwrap());
    let status = leasehold_testkit::wait_for(&format!("{command:?} to end"), || child.0.try_wait().unwrap());
    let [stdout, stderr] = files.map(|file| String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned());
    Ended { status: status.code().expect("an exit status"), stdout, stderr }
}

/// The user's end of a terminal of this width, and the program's.
fn terminal(columns: u16) -> (OwnedFd, OwnedFd) {
    use rustix::{pty, termios};
    let flags = pty::OpenptFlags::RDWR | pty::OpenptFlags::NOCTTY | pty::OpenptFlags::CLOEXEC;
    let screen = pty::openpt(flags).unwrap();
    pty::unlockpt(&screen).unwrap();
    let size = termios::Winsize { ws_row: 24, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
    termios::tcsetwinsize(&screen, size).unwrap();
    let terminal = pty::ioctl_tiocgptpeer(&screen, flags).unwrap();
    (screen, terminal)
}

/// What a command prints on a terminal of this width. That must fit the terminal's buffer.
fn on_terminal(mut command: Command, columns: u16) -> String {
    let (screen, terminal) = terminal(columns);
    assert!(command.env("NO_COLOR", "1").stdout(terminal).status().unwrap().success());
    drop(command);
    let mut shown = Vec::new();
    // The end of a terminal's output is an error.
    let _ = File::from(screen).read_to_end(&mut shown);
    String::from_utf8(shown).unwrap()
}

/// A pipe whose reader has left.
fn closed_pipe() -> std::io::PipeWriter {
    std::io::pipe().unwrap().1
}
