//! A `leasehold` process that runs in the background.

use std::fs::File;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::Signal;

use crate::{Pid, wait_for};

/// A process that can be stopped and started again. It is killed when this is dropped, with its descendants,
/// and also if the thread that started it ends.
pub struct Process {
    command: Command,
    child: Child,
    pid: Pid,
    log: PathBuf,
    /// Where the present run's part of the log begins.
    log_start: usize,
    /// The descendants of runs that were killed. They should end by themselves, but a test may find not.
    orphans: Vec<Pid>,
}

impl Process {
    pub(crate) fn start(mut command: Command, log: PathBuf) -> Self {
        let file = File::options().create(true).append(true).open(&log).expect("a log file");
        command.stdin(Stdio::null()).stdout(file.try_clone().expect("a log file")).stderr(file);
        end_with_this_thread(&mut command);
        let child = command.spawn().expect("the program to start");
        let pid = Pid::of(child.id().cast_signed());
        Self { command, child, pid, log, log_start: 0, orphans: Vec::new() }
    }

    /// The present run.
    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) {
        self.pid.signal(signal);
    }

    /// `kill -9` of this process alone. Returns when it has ended.
    pub fn kill(&mut self) {
        self.orphans.extend(self.pid.descendants());
        self.signal(Signal::KILL);
        self.wait();
    }

    /// `kill -9` of this process and of its descendants down to `depth`, such that none has time to react.
    pub fn kill_with_descendants(&mut self, depth: usize) {
        self.orphans.extend(self.pid.descendants());
        let mut victims = Vec::new();
        let mut generation = vec![self.pid];
        for _ in 0..=depth {
            generation.iter().for_each(|process| process.freeze());
            victims.extend(&generation);
            generation = generation.iter().flat_map(|process| process.children()).collect();
        }
        // Children first: a parent's death can wake the frozen processes that it orphans.
        victims.iter().rev().for_each(|victim: &Pid| victim.signal(Signal::KILL));
        victims.iter().for_each(|victim| victim.wait_until_gone());
        self.wait();
    }

    /// Sends SIGTERM, and waits for it to exit.
    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait()
    }

    /// How it ended, if it has.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("a child")
    }

    /// Waits for it to exit.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for("a process to exit", || self.status())
    }

    /// Runs the same command line again. The last run must have ended.
    #[track_caller]
    pub fn start_again(&mut self) {
        assert!(self.status().is_some(), "the process is still running");
        self.log_start = self.whole_log().len();
        self.child = self.command.spawn().expect("the program to start");
        self.pid = Pid::of(self.child.id().cast_signed());
    }

    /// What the present run has written to stdout and stderr.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&self.whole_log()[self.log_start..]).into_owned()
    }

    /// Waits until the present run has written `text`.
    #[track_caller]
    pub fn wait_for_log(&mut self, text: &str) {
        let status = wait_for(&format!("{text:?} in a log"), || {
            let status = self.status();
            if self.log().contains(text) { Some(None) } else { status.map(Some) }
        });
        assert!(status.is_none(), "the process exited ({status:?}) without writing {text:?}");
    }

    fn whole_log(&self) -> Vec<u8> {
        std::fs::read(&self.log).expect("a log file")
    }
}

/// A test that is interrupted drops nothing, and Ctrl-C does not reach a worker's own process group.
#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "only the child itself can ask for a signal at its parent's death")]
fn end_with_this_thread(command: &mut Command) {
    let ask = || Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?);
    // SAFETY: it makes one system call, and neither allocates nor locks.
    unsafe { std::os::unix::process::CommandExt::pre_exec(command, ask) };
}

#[cfg(not(target_os = "linux"))]
fn end_with_this_thread(_: &mut Command) {}

impl Drop for Process {
    fn drop(&mut self) {
        // Each is stopped before its children are listed, so that none is forked unseen.
        let mut victims = vec![self.pid];
        victims.append(&mut self.orphans);
        let mut next = 0;
        while let Some(&victim) = victims.get(next) {
            victim.signal(Signal::STOP);
            victims.extend(victim.children());
            next += 1;
        }
        victims.iter().rev().for_each(|victim| victim.signal(Signal::KILL));
        let _ = self.child.wait();
    }
}
