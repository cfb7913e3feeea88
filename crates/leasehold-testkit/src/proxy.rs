//! A TCP proxy that can do to connections what a bad network does.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, Weak, mpsc};
use std::thread;
use std::time::{Duration, Instant};

/// Forwards connections to one address until it is dropped.
pub struct Proxy {
    address: SocketAddr,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    cut: bool,
    /// Whether new connections are closed at once.
    away: bool,
    closed: bool,
    /// Bytes a second, in each direction.
    rate: Option<u32>,
    /// When the link will have carried all that it has been given, towards the target and back.
    free_at: [Option<Instant>; 2],
    accepted: usize,
    connections: Vec<Weak<Connection>>,
}

struct Connection {
    sockets: [TcpStream; 2],
    reset: AtomicBool,
}

impl Proxy {
    /// Listens on a free loopback port.
    pub fn to(target: SocketAddr) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a free port");
        let proxy = Self { address: listener.local_addr().expect("a bound socket"), shared: Arc::default() };
        let shared = proxy.shared.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !shared.state().closed) {
                if !shared.state().away
                    && let Ok(server) = TcpStream::connect(target)
                {
                    shared.join([client, server]);
                }
            }
        });
        proxy
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The same as a URL.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// How many connections it has forwarded.
    pub fn connections(&self) -> usize {
        self.shared.state().accepted
    }

    /// Resets every connection, towards both its ends. New ones work.
    pub fn reset(&self) {
        for connection in self.shared.state().connections.drain(..).filter_map(|weak| weak.upgrade()) {
            connection.reset.store(true, SeqCst);
            for socket in &connection.sockets {
                let _ = rustix::net::sockopt::set_socket_linger(socket, Some(Duration::ZERO));
                // This wakes the threads without a word to the peer. The reset goes out as they let go.
                let _ = socket.shutdown(Shutdown::Read);
            }
        }
        self.shared.changed.notify_all();
    }

    /// From now on nothing gets through, on old connections or new, not even their closing.
    pub fn cut(&self) {
        self.shared.state().cut = true;
    }

    /// Resets every connection, and closes new ones at once, as a proxy does that is being restarted.
    pub fn go_away(&self) {
        self.shared.state().away = true;
        self.reset();
    }

    /// From now on all connections share one link of this speed each way, with a buffer that never fills.
    pub fn throttle(&self, bytes_per_second: u32) {
        self.shared.state().rate = Some(bytes_per_second);
    }

    /// Ends a cut or an absence. What was held up arrives late, as TCP's retransmissions would.
    pub fn heal(&self) {
        let mut state = self.shared.state();
        (state.cut, state.away) = (false, false);
        self.shared.changed.notify_all();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.shared.state().closed = true;
        self.reset();
        // Wakes the listening thread.
        let _ = TcpStream::connect(self.address);
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no panic under the lock")
    }

    fn join(self: &Arc<Self>, sockets: [TcpStream; 2]) {
        let connection = Arc::new(Connection { sockets, reset: AtomicBool::new(false) });
        let mut state = self.state();
        state.accepted += 1;
        state.connections.push(Arc::downgrade(&connection));
        for from in 0..2 {
            let (shared, read, (buffer, buffered)) = (self.clone(), connection.clone(), mpsc::channel());
            thread::spawn(move || shared.take_in(&read, from, &buffer));
            let (shared, written) = (self.clone(), connection.clone());
            thread::spawn(move || shared.hand_on(&written, 1 - from, buffered));
        }
    }

    /// Reads, and notes when each packet will have crossed the link.
    fn take_in(&self, connection: &Connection, from: usize, buffer: &mpsc::Sender<(Instant, Vec<u8>)>) {
        let mut bytes = vec![0; 64 << 10];
        while let Ok(count @ 1..) = (&connection.sockets[from]).read(&mut bytes) {
            let mut state = self.state();
            for packet in bytes[..count].chunks(if state.rate.is_some() { 1500 } else { count }) {
                let crossing = state.rate.map(|rate| Duration::from_secs(packet.len() as u64) / rate);
                let now = Instant::now();
                let crossed_at =
                    state.free_at[from].map_or(now, |at| at.max(now)) + crossing.unwrap_or_default();
                state.free_at[from] = Some(crossed_at);
                if buffer.send((crossed_at, packet.to_vec())).is_err() {
                    return;
                }
            }
        }
    }

    fn hand_on(&self, connection: &Connection, to: usize, buffered: mpsc::Receiver<(Instant, Vec<u8>)>) {
        let mut sink = &connection.sockets[to];
        let _ = sink.set_nodelay(true);
        let is_reset = || connection.reset.load(SeqCst);
        loop {
            let packet = buffered.recv().ok();
            if let Some((crossed_at, _)) = packet {
                thread::sleep(crossed_at.saturating_duration_since(Instant::now()));
            }
            drop(self.changed.wait_while(self.state(), |state| state.cut && !is_reset()));
            if is_reset() {
                return;
            }
            if packet.is_none_or(|(_, bytes)| sink.write_all(&bytes).is_err()) {
                let _ = sink.shutdown(Shutdown::Write);
                return;
            }
        }
    }
}
