//! Messages over a Unix socket: a length, then JSON, with file descriptors alongside.

use std::collections::VecDeque;
use std::io::{self, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::io::{Errno, FdFlags};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};

const LENGTH_BYTES: usize = size_of::<u32>();
const READ_BYTES: usize = 16 << 10;
/// Room for the most descriptors that come with one message.
const DESCRIPTOR_BYTES: usize = rustix::cmsg_space!(ScmRights(2));

pub fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; LENGTH_BYTES];
    serde_json::to_writer(&mut frame, message)?;
    let length = u32::try_from(frame.len() - LENGTH_BYTES).map_err(io::Error::other)?;
    frame[..LENGTH_BYTES].copy_from_slice(&length.to_be_bytes());
    Ok(frame)
}

/// Takes the first message out of `received`, if all of it is there.
fn decode<T: DeserializeOwned>(received: &mut Vec<u8>) -> io::Result<Option<T>> {
    let Some((length, rest)) = received.split_first_chunk() else { return Ok(None) };
    let Some(body) = rest.get(..u32::from_be_bytes(*length) as usize) else { return Ok(None) };
    let message = serde_json::from_slice(body)?;
    received.drain(..LENGTH_BYTES + body.len());
    received.shrink_to(2 * READ_BYTES);
    Ok(Some(message))
}

/// Whether the other end is gone.
pub fn is_hang_up(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof)
}

/// A [`Link`], as it passes to the worker's next build.
#[derive(Serialize, serde::Deserialize)]
pub struct CarriedLink {
    pub socket: crate::Descriptor,
    #[serde(with = "leasehold_client::internal::as_base64")]
    pub received: Vec<u8>,
}

/// The worker's end.
pub struct Link {
    socket: tokio::net::UnixStream,
    received: Vec<u8>,
}

impl Link {
    /// A link, and the socket that the other process must get as its stdin.
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        let (near, far) = UnixStream::pair()?;
        near.set_nonblocking(true)?;
        Ok((Self::over(tokio::net::UnixStream::from_std(near)?), far.into()))
    }

    pub fn over(socket: tokio::net::UnixStream) -> Self {
        Self { socket, received: Vec::new() }
    }

    pub fn carry(&self) -> io::Result<CarriedLink> {
        Ok(CarriedLink { socket: crate::Descriptor::of(&self.socket)?, received: self.received.clone() })
    }

    pub fn take_over(CarriedLink { socket, received }: CarriedLink) -> io::Result<Self> {
        Ok(Self { socket: tokio::net::UnixStream::from_std(socket.0.into())?, received })
    }

    pub async fn send(&mut self, message: &impl Serialize, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        let frame = encode(message)?;
        let send = || {
            let mut space = [MaybeUninit::uninit(); DESCRIPTOR_BYTES];
            let mut control = SendAncillaryBuffer::new(&mut space);
            if !descriptors.is_empty() {
                control.push(SendAncillaryMessage::ScmRights(descriptors));
            }
            Ok(rustix::net::sendmsg(&self.socket, &[IoSlice::new(&frame)], &mut control, SendFlags::empty())?)
        };
        let sent = self.socket.async_io(Interest::WRITABLE, send).await?;
        self.socket.write_all(&frame[sent..]).await
    }

    /// Says no more, and waits until the other end has closed too.
    pub async fn hang_up(&mut self) -> io::Result<()> {
        self.socket.shutdown().await?;
        tokio::io::copy(&mut self.socket, &mut tokio::io::sink()).await.map(drop)
    }

    /// Loses nothing if it is cancelled.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        self.receive_at_most(usize::MAX).await
    }

    /// The same, from a process that may send anything.
    pub async fn receive_at_most<T: DeserializeOwned>(&mut self, bytes: usize) -> io::Result<T> {
        loop {
            if self.received.first_chunk().is_some_and(|length| u32::from_be_bytes(*length) as usize > bytes)
            {
                return Err(io::ErrorKind::InvalidData.into());
            }
            if let Some(message) = decode(&mut self.received)? {
                return Ok(message);
            }
            self.received.reserve(READ_BYTES);
            if self.socket.read_buf(&mut self.received).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
    }
}

/// The end that a keeper, a reaper or a command has. Any error from it means that the worker is gone.
pub struct Channel {
    socket: UnixStream,
    received: Vec<u8>,
    descriptors: VecDeque<OwnedFd>,
}

impl Channel {
    pub fn from_stdin() -> io::Result<Self> {
        let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        socket.local_addr().map_err(|_| io::Error::other("only `leasehold worker` starts this command"))?;
        Ok(Self::over(socket))
    }

    pub fn over(socket: UnixStream) -> Self {
        Self { socket, received: Vec::new(), descriptors: VecDeque::new() }
    }

    pub fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        self.send_frame(&encode(message)?)
    }

    pub fn send_frame(&mut self, frame: &[u8]) -> io::Result<()> {
        self.socket.write_all(frame)
    }

    /// Waits for the next message.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        loop {
            if let Some(message) = decode(&mut self.received)? {
                return Ok(message);
            }
            self.read(RecvFlags::empty())?;
        }
    }

    /// Never waits, not even for the rest of a message from a worker that froze while sending it.
    pub fn try_receive<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        loop {
            let message = decode(&mut self.received)?;
            if message.is_some() || !self.read(RecvFlags::DONTWAIT)? {
                return Ok(message);
            }
        }
    }

    /// The next of the descriptors that came with the messages so far.
    pub fn take_descriptor(&mut self) -> io::Result<OwnedFd> {
        self.descriptors.pop_front().ok_or_else(|| Errno::MFILE.into())
    }

    /// Returns false if nothing was there.
    fn read(&mut self, flags: RecvFlags) -> io::Result<bool> {
        let mut bytes = [0; READ_BYTES];
        let mut space = [MaybeUninit::uninit(); DESCRIPTOR_BYTES];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let receive =
            || rustix::net::recvmsg(&self.socket, &mut [IoSliceMut::new(&mut bytes)], &mut control, flags);
        let count = match rustix::io::retry_on_intr(receive) {
            Err(Errno::AGAIN) => return Ok(false),
            result => result?.bytes,
        };
        for message in control.drain() {
            let RecvAncillaryMessage::ScmRights(descriptors) = message else { continue };
            for descriptor in descriptors {
                // The process has one thread, so nothing is spawned before the flag is set.
                rustix::io::fcntl_setfd(&descriptor, FdFlags::CLOEXEC)?;
                self.descriptors.push_back(descriptor);
            }
        }
        self.received.extend_from_slice(&bytes[..count]);
        if count == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(true) }
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_a_message_does_not_block_the_reader() {
        let (mut worker, socket) = UnixStream::pair().unwrap();
        let mut channel = Channel::over(socket);
        let frames = [encode(&"one").unwrap(), encode(&"two").unwrap()].concat();
        let (early, late) = frames.split_at(frames.len() - 2);

        worker.write_all(early).unwrap();
        assert_eq!(channel.try_receive::<String>().unwrap().as_deref(), Some("one"));
        assert_eq!(channel.try_receive::<String>().unwrap(), None);
        worker.write_all(late).unwrap();
        drop(worker);
        assert_eq!(channel.receive::<String>().unwrap(), "two");
        assert!(channel.try_receive::<String>().is_err());
    }
}
