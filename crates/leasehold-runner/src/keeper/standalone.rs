//! Makes a keeper or a reaper independent of how the worker was started, and of signals meant for it.

use std::ffi::CStr;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ};

use crate::channel::Channel;

/// A process that has its own session, adopts its orphaned descendants, and ends only when it chooses or by
/// SIGKILL. What it starts has default signal handling and no descriptors but the standard three.
pub struct Standalone {
    signalled: UnixStream,
}

impl Standalone {
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
    pub fn become_one(name: &CStr) -> io::Result<Self> {
        // Ctrl-C, a hang-up and a kill of the worker's process group then reach the worker alone.
        rustix::process::setsid()?;
        forget_inherited_state();
        let (signalled, wake) = UnixStream::pair()?;
        signalled.set_nonblocking(true)?;
        // They are caught, not ignored, because a command would inherit the ignoring.
        for signal in [SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ] {
            signal_hook::low_level::pipe::register(signal, wake.try_clone()?)?;
        }
        #[cfg(target_os = "linux")]
        {
            // It would otherwise be "exe", after the link that it was started through.
            rustix::thread::set_name(name)?;
            rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        }
        Ok(Self { signalled })
    }

    /// Sleeps until the worker has sent something or is gone, a child may have ended, or the time is up.
    pub fn wait(&mut self, channel: &Channel, timeout: Option<Duration>) -> io::Result<()> {
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        let sources = [channel.as_fd(), self.signalled.as_fd()];
        let mut sources = sources.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN));
        match rustix::event::poll(&mut sources, timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        // Which signals came does not matter, nor whether any did: the caller looks for itself.
        let _ = self.signalled.read(&mut [0; 256]);
        Ok(())
    }
}

/// Undoes what `nohup`, a shell's `&` or a careless parent left to the worker, lest commands inherit it.
#[expect(
    unsafe_code,
    reason = "no safe call acts on a signal or a descriptor that the process did not set up"
)]
fn forget_inherited_state() {
    /// The highest on Linux. A number that is no signal here is refused, harmlessly.
    const LAST_SIGNAL: i32 = 64;
    // Rust ignores SIGPIPE in this process, and restores it in each child.
    for signal in (1..=LAST_SIGNAL).filter(|&signal| signal != libc::SIGPIPE) {
        // SAFETY: the default action runs none of this program's code.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    let mut none = std::mem::MaybeUninit::uninit();
    // SAFETY: `sigemptyset` fills in the set before `sigprocmask` reads it.
    unsafe {
        libc::sigemptyset(none.as_mut_ptr());
        libc::sigprocmask(libc::SIG_SETMASK, none.as_ptr(), std::ptr::null_mut());
    }
    let listing = if crate::processes::LISTED { "/proc/self/fd" } else { "/dev/fd" };
    let entries = std::fs::read_dir(listing).into_iter().flatten();
    let descriptors = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse::<i32>().ok());
    for descriptor in descriptors.filter(|&descriptor| descriptor > libc::STDERR_FILENO) {
        // SAFETY: it touches no memory, and the descriptor stays open for whoever owns it.
        unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
}
