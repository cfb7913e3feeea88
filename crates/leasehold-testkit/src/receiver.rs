//! The far end of a hook, or a collector of spans.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use serde_json::Value;

use crate::wait_for;

/// It answers only when a test does, so until then it is a receiver that hangs.
pub struct Receiver(TcpListener);

/// One message. To drop it without an answer is to hang up.
pub struct Delivery {
    socket: TcpStream,
    /// Its `webhook-id`.
    pub id: String,
    /// Its body, if that is JSON.
    pub body: Value,
    /// Its body.
    pub bytes: Vec<u8>,
    /// Its first line and its headers.
    pub head: Vec<String>,
}

impl Receiver {
    /// Listens on a free port of the loopback interface.
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
        listener.set_nonblocking(true).expect("a listener that does not block");
        Self(listener)
    }

    /// What to give a hook.
    pub fn url(&self) -> String {
        format!("http://{}/secret-path", self.0.local_addr().expect("an address"))
    }

    /// The next message, unless none has begun to come or its sender has broken it off.
    pub fn try_delivery(&self) -> Option<Delivery> {
        let (socket, _) = self.0.accept().ok()?;
        socket.set_nonblocking(false).ok()?;
        socket.set_read_timeout(Some(Duration::from_secs(120))).ok()?;
        let mut reader = BufReader::new(&socket);
        let lines = (&mut reader).lines().map_while(Result::ok);
        let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
        let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name));
        let mut body = vec![0; header("content-length: ")?.parse().ok()?];
        reader.read_exact(&mut body).ok()?;
        let id = header("webhook-id: ").unwrap_or_default().into();
        Some(Delivery {
            socket,
            id,
            body: serde_json::from_slice(&body).unwrap_or_default(),
            bytes: body,
            head,
        })
    }

    /// Waits for the next message.
    #[track_caller]
    pub fn delivery(&self) -> Delivery {
        wait_for("a hook's message", || self.try_delivery())
    }
}

impl Delivery {
    /// `head` is a status, and any headers on lines after it. The sender may be gone.
    pub fn answer(mut self, head: &str) -> Self {
        let _ = write!(self.socket, "HTTP/1.1 {head}\r\nconnection: close\r\ncontent-length: 0\r\n\r\n");
        self
    }

    /// The names in its events.
    pub fn names(&self) -> Vec<&str> {
        let events = self.body["data"].as_array().expect("a list of events");
        events.iter().map(|event| event["name"].as_str().unwrap_or_default()).collect()
    }
}
