//! Carries a command's stdout and stderr to its log.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;

use leasehold_client::internal::{LogWriter, Masking};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;

use crate::Descriptor;

/// What a pipe holds on Linux unless it was enlarged.
const READ_BYTES: usize = 64 << 10;
/// The most that a pipe can be enlarged to without privilege. It bounds the last reads, because a writer
/// outside the attempt, to which the command passed its stdout, could feed them for ever.
const PIPE_BYTES: usize = 1 << 20;
/// How much of the end of stderr goes into a failure's message.
const TAIL_BYTES: usize = 2000;
const TAIL_LINES: usize = 20;

pub struct Stream {
    /// `None` after its end.
    pipe: Option<Receiver>,
    chunk: Vec<u8>,
}

impl Stream {
    pub fn open() -> io::Result<(Self, OwnedFd)> {
        let (reader, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&reader, true)?;
        let pipe = Some(Receiver::from_owned_fd_unchecked(reader.into())?);
        Ok((Self { pipe, chunk: Vec::with_capacity(READ_BYTES) }, writer.into()))
    }

    /// Nothing, if it has ended.
    pub fn carry(&self) -> io::Result<Option<Descriptor>> {
        self.pipe.as_ref().map(Descriptor::of).transpose()
    }

    pub fn take_over(pipe: Option<Descriptor>) -> io::Result<Self> {
        let pipe = pipe.map(|pipe| Receiver::from_owned_fd_unchecked(pipe.0)).transpose()?;
        Ok(Self { pipe, chunk: Vec::with_capacity(READ_BYTES) })
    }

    /// Waits for ever once the stream has ended. Loses nothing if it is cancelled.
    pub async fn read(&mut self) -> &[u8] {
        let Some(pipe) = &mut self.pipe else { return std::future::pending().await };
        self.chunk.clear();
        if pipe.read_buf(&mut self.chunk).await.unwrap_or(0) == 0 {
            self.pipe = None;
        }
        &self.chunk
    }

    /// Asks the pipe itself, since the runtime may not yet have heard that it is readable.
    pub fn drain(&mut self, mut take: impl FnMut(&[u8])) {
        let Some(pipe) = self.pipe.take() else { return };
        for _ in 0..=PIPE_BYTES / READ_BYTES {
            self.chunk.clear();
            if rustix::io::read(&pipe, rustix::buffer::spare_capacity(&mut self.chunk)).unwrap_or(0) == 0 {
                return;
            }
            take(&self.chunk);
        }
    }
}

pub struct Capture {
    stdout: Stream,
    stderr: Stream,
    /// One for each of those, since a secret's two halves may have a part of the other between them in the log.
    maskings: [Masking; 2],
    tail: Tail,
    log: LogWriter,
}

#[derive(Serialize, Deserialize)]
pub struct CarriedCapture {
    stdout: Option<Descriptor>,
    stderr: Option<Descriptor>,
    maskings: [Masking; 2],
    tail: Tail,
}

impl Capture {
    /// Also gives the command's ends of its stdout and stderr.
    pub fn open(log: LogWriter) -> io::Result<(Self, [OwnedFd; 2])> {
        let (stdout, stdout_writer) = Stream::open()?;
        let (stderr, stderr_writer) = Stream::open()?;
        let maskings = [log.masking(), log.masking()];
        Ok((Self { stdout, stderr, maskings, tail: Tail::default(), log }, [stdout_writer, stderr_writer]))
    }

    pub fn carry(&self) -> io::Result<CarriedCapture> {
        let (maskings, tail) = (self.maskings.clone(), self.tail.clone());
        Ok(CarriedCapture { stdout: self.stdout.carry()?, stderr: self.stderr.carry()?, maskings, tail })
    }

    pub fn take_over(
        CarriedCapture { stdout, stderr, maskings, tail }: CarriedCapture,
        log: LogWriter,
    ) -> io::Result<Self> {
        Ok(Self {
            stdout: Stream::take_over(stdout)?,
            stderr: Stream::take_over(stderr)?,
            maskings,
            tail,
            log,
        })
    }

    /// Never ends. Loses nothing if it is cancelled.
    pub async fn copy(&mut self) -> std::convert::Infallible {
        let [of_stdout, of_stderr] = &mut self.maskings;
        loop {
            // When both have something, a complaint most likely came after the output that it is about.
            let complaint = tokio::select! {
                biased;
                bytes = self.stdout.read() => {
                    self.log.write(&of_stdout.pass(bytes));
                    // A flood on stdout must not starve stderr.
                    futures_util::FutureExt::now_or_never(self.stderr.read()).unwrap_or_default()
                }
                bytes = self.stderr.read() => bytes,
            };
            let complaint = of_stderr.pass(complaint);
            self.tail.push(&complaint);
            self.log.write(&complaint);
        }
    }

    /// Logs what is still in the pipes, and returns the end of stderr.
    pub fn finish(self) -> String {
        let Self { mut stdout, mut stderr, maskings: [mut of_stdout, mut of_stderr], mut tail, log } = self;
        stdout.drain(|bytes| log.write(&of_stdout.pass(bytes)));
        log.write(&of_stdout.finish());
        let mut complain = |bytes: &[u8]| {
            tail.push(bytes);
            log.write(bytes);
        };
        stderr.drain(|bytes| complain(&of_stderr.pass(bytes)));
        complain(&of_stderr.finish());
        tail.into_text()
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Tail {
    bytes: VecDeque<u8>,
    /// Whether a carriage return came last.
    has_returned: bool,
}

impl Tail {
    /// A progress bar redraws its line after a carriage return. Only its last frame is kept, or the frames
    /// would push out the lines that say what went wrong.
    pub fn push(&mut self, bytes: &[u8]) {
        for (position, piece) in bytes.split(|byte| *byte == b'\r').enumerate() {
            self.has_returned |= position > 0;
            let Some(first) = piece.first() else { continue };
            if std::mem::take(&mut self.has_returned) && *first != b'\n' {
                self.bytes
                    .truncate(self.bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1));
            }
            self.bytes.extend(&piece[piece.len().saturating_sub(TAIL_BYTES)..]);
            self.bytes.drain(..self.bytes.len().saturating_sub(TAIL_BYTES));
        }
    }

    /// The last lines as plain text: colours are dropped, and other control characters are replaced.
    pub fn into_text(mut self) -> String {
        let raw = String::from_utf8_lossy(self.bytes.make_contiguous());
        let mut text = String::new();
        let mut characters = raw.chars().peekable();
        while let Some(character) = characters.next() {
            match character {
                '\x1b' if characters.next_if_eq(&'[').is_some() => {
                    characters.find(|last| !matches!(last, ' '..='?'));
                }
                '\n' => text.push('\n'),
                _ if character.is_control() && character != '\t' => text.push(char::REPLACEMENT_CHARACTER),
                _ => text.push(character),
            }
        }
        let lines: Vec<&str> = text.trim().lines().collect();
        lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_end_of_stderr_is_short_plain_text() {
        let mut tail = Tail::default();
        tail.push("early\n".repeat(1000).as_bytes());
        tail.push(b"\x1b[1;31merror\x1b[0m: a\0b\xff\r\n\n");
        let text = tail.into_text();
        assert!(text.ends_with("early\nerror: a\u{fffd}b\u{fffd}"), "{text:?}");
        assert_eq!(text.lines().count(), TAIL_LINES);
    }

    #[test]
    fn only_the_last_frame_of_a_progress_bar_is_kept() {
        let mut tail = Tail::default();
        tail.push(b"warning\r\n");
        for percent in 0..1000 {
            tail.push(format!("\r{percent}%").as_bytes());
        }
        for piece in ["\r", "\nout of memory\r", "\r"] {
            tail.push(piece.as_bytes());
        }
        assert_eq!(tail.into_text(), "warning\n999%\nout of memory");
    }
}
