//! A descriptor that stays open while the worker becomes its next build.

use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd};

use rustix::io::{FdFlags, fcntl_setfd};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A copy of a descriptor. To write it gives its number and keeps it open through an `exec`, and to read that number in the
/// new program takes it over. If no `exec` follows, dropping it leaves all as it was.
pub struct Descriptor(pub OwnedFd);

impl Descriptor {
    /// Copies one.
    pub fn of(original: impl AsFd) -> io::Result<Self> {
        original.as_fd().try_clone_to_owned().map(Self)
    }

    /// Keeps it open through an `exec`, and gives its number.
    pub fn leave_open(&self) -> io::Result<RawFd> {
        fcntl_setfd(&self.0, FdFlags::empty())?;
        Ok(self.0.as_raw_fd())
    }

    /// Takes over the descriptor that the last build has left open under this number. It fails for any that this build
    /// has opened or has taken over already, since those are all to be closed at an `exec`.
    #[expect(unsafe_code, reason = "nothing but a number can name a descriptor across an exec")]
    pub fn take_over(number: RawFd) -> io::Result<Self> {
        // SAFETY: it touches no memory, and only asks about the descriptor.
        if number <= libc::STDERR_FILENO || unsafe { libc::fcntl(number, libc::F_GETFD) } != 0 {
            return Err(io::Error::other(format!("the descriptor {number} was not left open")));
        }
        // SAFETY: it is open, and by the check above nothing in this program owns it.
        let descriptor = unsafe { OwnedFd::from_raw_fd(number) };
        fcntl_setfd(&descriptor, FdFlags::CLOEXEC)?;
        Ok(Self(descriptor))
    }
}

impl Serialize for Descriptor {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.leave_open().map_err(serde::ser::Error::custom)?.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Descriptor {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::take_over(RawFd::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}
