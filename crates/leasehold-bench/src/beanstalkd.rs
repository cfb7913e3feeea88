//! The `latency` workload on beanstalkd, with a binlog that is synced at every write.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use leasehold_testkit::{Cluster, Port, wait_for};

use crate::Result;
use crate::figures::median;

const WARM_UP: usize = 500;
const TASKS: usize = 1000;
const IDLE: Duration = Duration::from_millis(5);

struct Connection(BufReader<TcpStream>);

impl Connection {
    fn open(address: SocketAddr) -> std::io::Result<Self> {
        let socket = wait_for("beanstalkd to listen", || TcpStream::connect(address).ok());
        socket.set_nodelay(true)?;
        Ok(Self(BufReader::new(socket)))
    }

    fn line(&mut self) -> std::io::Result<String> {
        let mut line = String::new();
        self.0.read_line(&mut line)?;
        Ok(line)
    }

    /// Sends a command, and returns the word that follows the expected one in the answer.
    fn ask(&mut self, command: &str, expected: &str) -> std::io::Result<String> {
        self.0.get_mut().write_all(format!("{command}\r\n").as_bytes())?;
        let line = self.line()?;
        let rest = line
            .strip_prefix(expected)
            .ok_or_else(|| std::io::Error::other(format!("beanstalkd said {line:?}")))?;
        Ok(rest.split_whitespace().next().unwrap_or_default().to_owned())
    }
}

pub fn median_latency_ms() -> Result<f64> {
    Command::new("beanstalkd").arg("-v").output().map_err(|_| "beanstalkd is not installed")?;
    let (cluster, port) = (Cluster::on_sqlite("beanstalkd"), Port::reserve());
    let number = port.address().port().to_string();
    let _server =
        cluster.spawn("beanstalkd", cluster.command(&["-l", "127.0.0.1", "-p", &number, "-b", ".", "-f0"]));
    let (mut producer, mut consumer) = (Connection::open(port.address())?, Connection::open(port.address())?);

    let (started, starts) = mpsc::channel();
    std::thread::spawn(move || {
        (0..WARM_UP + TASKS).try_for_each(|_| {
            let id = consumer.ask("reserve", "RESERVED")?;
            consumer.line()?;
            let _ = started.send(Instant::now());
            consumer.ask(&format!("delete {id}"), "DELETED").map(drop)
        })
    });
    let mut samples = Vec::new();
    for number in 0..WARM_UP + TASKS {
        std::thread::sleep(if number < WARM_UP { Duration::ZERO } else { IDLE });
        let began = Instant::now();
        producer.ask(&format!("put 0 0 60 64\r\n{}", "x".repeat(64)), "INSERTED")?;
        samples.push((starts.recv()? - began).as_secs_f64() * 1000.0);
    }
    Ok(median(samples.split_off(WARM_UP)))
}
