//! Makes a signal to `ctx step` act as if it had been sent to the step's command.
//!
//! When an attempt is stopped, its reaper signals every process itself. That signal is not passed on, since many
//! programs take a second SIGTERM as an order to skip their cleanup. The reaper is the leader of the session.

use std::io;
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};

use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, c_int};

const INTERRUPTIONS: [c_int; 4] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];

/// The command's pid, while it has one.
static COMMAND: AtomicI32 = AtomicI32::new(0);
/// The last of the [`INTERRUPTIONS`] that came.
static INTERRUPTION: AtomicI32 = AtomicI32::new(0);

/// While this lives, these signals do not end the process.
pub struct Forwarding(Vec<c_int>);

#[expect(unsafe_code, reason = "no safe handler is told who sent a signal")]
extern "C" fn forward(signal: c_int, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    if INTERRUPTIONS.contains(&signal) {
        INTERRUPTION.store(signal, SeqCst);
    }
    // SAFETY: the kernel passes a valid `info` to a handler with SA_SIGINFO, and `getsid` touches no memory.
    if unsafe { (*info).si_pid() != libc::getsid(0) } {
        signal_command(signal);
    }
}

#[expect(unsafe_code, reason = "the signal is known only by its number")]
fn signal_command(signal: c_int) {
    if let pid @ 1.. = COMMAND.load(SeqCst) {
        // SAFETY: it touches no memory, and may be called in a handler.
        unsafe { libc::kill(pid, signal) };
    }
}

/// Sets what a signal does, unless it is ignored: the command must inherit that, as under `nohup`.
#[expect(unsafe_code, reason = "no safe handler is told who sent a signal")]
fn set_handler(signal: c_int, handler: libc::sighandler_t) {
    // SAFETY: all zeroes are a valid `sigaction`, and `forward` uses only atomics and calls that a handler may make.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        if action.sa_sigaction != libc::SIG_IGN {
            (action.sa_sigaction, action.sa_flags) = (handler, libc::SA_SIGINFO | libc::SA_RESTART);
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
    }
}

impl Forwarding {
    pub fn begin() -> Self {
        let signals: Vec<_> = INTERRUPTIONS.into_iter().chain([SIGUSR1, SIGUSR2]).collect();
        signals.iter().for_each(|&signal| set_handler(signal, forward as *const () as libc::sighandler_t));
        Self(signals)
    }

    pub fn spawn(&self, mut command: Command) -> io::Result<Child> {
        end_with_this_process(&mut command);
        let child = command.spawn()?;
        COMMAND.store(child.id().cast_signed(), SeqCst);
        // It came too early for the command to get it.
        if let Some(signal) = self.interruption() {
            signal_command(signal);
        }
        Ok(child)
    }

    pub fn try_wait(&self, child: &mut Child) -> io::Result<Option<ExitStatus>> {
        let status = child.try_wait()?;
        if status.is_some() {
            COMMAND.store(0, SeqCst);
        }
        Ok(status)
    }

    pub fn wait(&self, child: &mut Child) -> io::Result<ExitStatus> {
        child.wait().inspect(|_| COMMAND.store(0, SeqCst))
    }

    /// The signal by which this process was asked to end, if it was.
    pub fn interruption(&self) -> Option<c_int> {
        Some(INTERRUPTION.load(SeqCst)).filter(|&signal| signal != 0)
    }
}

impl Drop for Forwarding {
    fn drop(&mut self) {
        self.0.iter().for_each(|&signal| set_handler(signal, libc::SIG_DFL));
    }
}

/// SIGKILL cannot be caught and passed on. Without this, the command would run beside the step's next try.
#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "the request has to be made between fork and exec")]
fn end_with_this_process(command: &mut Command) {
    use std::os::unix::process::CommandExt;

    use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};

    let parent = getpid();
    let bind = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        if getppid() == Some(parent) { Ok(()) } else { Err(io::ErrorKind::Interrupted.into()) }
    };
    // SAFETY: the closure is two system calls, with no allocation and no lock.
    unsafe { command.pre_exec(bind) };
}

#[cfg(not(target_os = "linux"))]
fn end_with_this_process(_: &mut Command) {}
