//! A server in this process, and a blocking client that can send it anything.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::LazyLock;
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use futures_util::StreamExt;
use http::{HeaderMap, Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use leasehold_proto::v1;
use leasehold_server::{Config, Server};
use prost::Message;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::Runtime;
use tokio::sync::mpsc;

pub const ADMIN: &str = "the admin's token";
pub const PATIENCE: Duration = Duration::from_secs(120);
const HOUR: Duration = Duration::from_secs(3600);

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

#[track_caller]
pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    RUNTIME.block_on(async { tokio::time::timeout(PATIENCE, work).await }).expect("an end in time")
}

pub struct Rig {
    server: Option<Server>,
    config: Config,
    _dir: TempDir,
}

impl Rig {
    /// With authentication on, and timings that no test outlasts.
    pub fn new() -> Self {
        Self::with(|_| ())
    }

    pub fn with(change: impl FnOnce(&mut Config)) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let mut config = Config::new(dir.path().join("store").to_str().unwrap());
        config.listen = (Ipv4Addr::LOCALHOST, 0).into();
        config.admin_token = Some(ADMIN.into());
        (config.settings.lease_ttl, config.settings.reconnect_grace, config.bounds.patience) =
            (HOUR, HOUR, HOUR);
        config.bounds.unread = HOUR;
        change(&mut config);
        let mut rig = Self { server: None, config, _dir: dir };
        rig.restart();
        rig
    }

    pub fn restart(&mut self) {
        self.server.take().map(|server| block_on(server.shutdown())).unwrap_or_default();
        // The store's lock goes with the last task of the server before.
        let start = || block_on(Server::start(self.config.clone())).ok();
        let server = leasehold_testkit::wait_for("the server to start", start);
        block_on(server.ready());
        self.server = Some(server);
    }

    pub fn address(&self) -> &str {
        self.server.as_ref().unwrap().url().trim_start_matches("http://")
    }

    /// A caller on a connection of its own. An empty token is not sent.
    pub fn caller(&self, token: &str) -> Caller {
        let sender = block_on(async {
            let socket = tokio::net::TcpStream::connect(self.address()).await.unwrap();
            socket.set_nodelay(true).unwrap();
            let (sender, connection) =
                http2::handshake(TokioExecutor::new(), TokioIo::new(socket)).await.unwrap();
            tokio::spawn(connection);
            sender
        });
        let caller = Caller { sender, address: self.address().into(), headers: HeaderMap::new() };
        if token.is_empty() { caller } else { caller.header("authorization", &format!("Bearer {token}")) }
    }

    pub fn admin(&self) -> Caller {
        self.caller(ADMIN)
    }

    /// Creates a token named `ROLE` or `ROLE-TENANT`, and returns its secret.
    pub fn token(&self, role: &str, tenant: Option<&str>) -> String {
        let name = tenant.map_or(role.into(), |tenant| format!("{role}-{tenant}"));
        let created =
            self.admin().post("/v1/tokens", json!({"name": name, "role": role, "tenant": tenant})).ok();
        created["token"].as_str().unwrap().into()
    }

    pub fn as_a(&self, role: &str, tenant: Option<&str>) -> Caller {
        self.caller(&self.token(role, tenant))
    }

    /// A connection on which these bytes have been sent.
    pub fn socket(&self, sent: &str) -> TcpStream {
        let mut socket = TcpStream::connect(self.address()).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.write_all(sent.as_bytes()).unwrap();
        socket
    }
}

/// What arrives until the server closes the connection.
pub fn until_closed(mut socket: TcpStream) -> String {
    let mut bytes = Vec::new();
    if let Err(error) = socket.read_to_end(&mut bytes) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

#[derive(Clone)]
pub struct Caller {
    sender: http2::SendRequest<Body>,
    address: String,
    headers: HeaderMap,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    /// With the trailers.
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Caller {
    pub fn header(&self, name: &'static str, value: &str) -> Self {
        let mut caller = self.clone();
        caller.headers.insert(name, value.parse().unwrap());
        caller
    }

    /// Sends a request. The future waits for the start of its answer.
    pub fn begin(
        &self,
        method: &str,
        path: &str,
        body: Body,
    ) -> impl Future<Output = Response<Incoming>> + use<> {
        let request = Request::builder().method(method).uri(format!("http://{}{path}", self.address));
        let mut request = request.header("content-type", "application/json").body(body).unwrap();
        request.headers_mut().extend(self.headers.clone());
        let sent = self.sender.clone().send_request(request);
        async { sent.await.unwrap() }
    }

    #[track_caller]
    pub fn send(&self, method: &str, path: &str, body: impl Into<Body>) -> Answer {
        Answer::of(self.begin(method, path, body.into()))
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Answer {
        self.send("GET", path, ())
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> Answer {
        self.send("POST", path, body.to_string())
    }

    /// Submits a task, and returns its id.
    #[track_caller]
    pub fn submit(&self, task: Value) -> String {
        self.post("/v1/tasks", task).ok()["id"].as_str().unwrap().into()
    }

    #[track_caller]
    pub fn task(&self, id: &str) -> Value {
        self.get(&format!("/v1/tasks/{id}")).ok()
    }

    #[track_caller]
    pub fn items(&self, path: &str) -> Vec<Value> {
        self.get(path).ok()["items"].as_array().unwrap().clone()
    }

    /// The value of one series of `/metrics`.
    pub fn metric(&self, series: &str) -> Option<f64> {
        self.get("/metrics").text().lines().find_map(|line| line.strip_prefix(series)?.trim().parse().ok())
    }

    /// Takes up to ten leases on tasks of kind `k`.
    #[track_caller]
    pub fn take(&self) -> Vec<Value> {
        let taken = self.post("/v1/leases", json!({"worker": "w", "kinds": ["k"], "max": 10})).ok();
        taken["leases"].as_array().unwrap().clone()
    }

    /// Waits for tasks of kind `k`, and ends all that it gets with `complete` or `fail`. Gives their leases.
    #[track_caller]
    pub fn end_next(&self, verb: &str) -> Vec<Value> {
        let leases = leasehold_testkit::wait_for("a lease", || Some(self.take()).filter(|it| !it.is_empty()));
        for lease in &leases {
            let mut report = json!({"token": lease["token"]});
            if verb == "fail" {
                report["error"] = "it broke".into();
            }
            self.post(&format!("/v1/leases/{verb}"), report).ok();
        }
        leases
    }

    /// One field of each item of a list, as text.
    #[track_caller]
    pub fn column(&self, path: &str, field: &str) -> Vec<String> {
        self.items(path).iter().map(|item| item[field].as_str().unwrap_or_default().into()).collect()
    }

    /// Calls a gRPC method with one message. A bare name is one of the scheduler's.
    #[track_caller]
    pub fn grpc(&self, method: &str, message: &[u8]) -> Answer {
        let path =
            if method.contains('/') { method.into() } else { format!("/leasehold.v1.Scheduler/{method}") };
        self.header("content-type", "application/grpc").send("POST", &path, framed(message))
    }

    /// Opens the session of a worker with ten slots for kind `k`, whose id is this byte over and over.
    pub fn session(&self, id: u8, incarnation: u64) -> Session {
        let (name, queues, kinds) = ("w".into(), vec!["default".into()], vec!["k".into()]);
        let offer = Some(v1::Offer { name, slots: 10, queues, kinds, ..Default::default() });
        let hello = v1::Hello { worker: vec![id; 16], incarnation, dial: 1, offer, ..Default::default() };
        let (outbox, sent) = mpsc::unbounded_channel();
        outbox.send(v1::worker_message::Message::Hello(Box::new(hello))).unwrap();
        let frames = tokio_stream::wrappers::UnboundedReceiverStream::new(sent).map(|message| {
            let messages = vec![v1::WorkerMessage { message: Some(message) }];
            Ok::<_, std::io::Error>(framed(&v1::WorkerMessages { messages, flow: None }.encode_to_vec()))
        });
        let grpc = self.header("content-type", "application/grpc");
        let response =
            block_on(grpc.begin("POST", "/leasehold.v1.Scheduler/Work", Body::from_stream(frames)));
        Session { outbox, body: response.into_body(), unread: Vec::new(), messages: Vec::new() }
    }
}

fn framed(message: &[u8]) -> Vec<u8> {
    [&[0], &(message.len() as u32).to_be_bytes()[..], message].concat()
}

impl Answer {
    #[track_caller]
    pub fn of(response: impl Future<Output = Response<Incoming>>) -> Self {
        let (mut parts, body) = block_on(response).into_parts();
        let body = block_on(body.collect()).unwrap();
        parts.headers.extend(body.trailers().cloned().unwrap_or_default());
        Self { status: parts.status.as_u16(), headers: parts.headers, body: body.to_bytes() }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    #[track_caller]
    pub fn ok(self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text());
        serde_json::from_slice(&self.body).unwrap()
    }

    /// Checks that it is an error in the API's form, with this status and these words.
    #[track_caller]
    pub fn refused(self, status: u16, words: &str) {
        let body: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        let is_error = body["error"]["code"].is_string() && body["error"].to_string().contains(words);
        assert!(self.status == status && is_error, "{} {}", self.status, self.text());
    }

    /// The message of a gRPC call that succeeded.
    #[track_caller]
    pub fn message<T: Message + Default>(self) -> T {
        assert_eq!(self.header("grpc-status"), "0", "{self:?}");
        T::decode(&self.body[5..]).unwrap()
    }
}

pub struct Session {
    pub outbox: mpsc::UnboundedSender<v1::worker_message::Message>,
    body: Incoming,
    unread: Vec<u8>,
    messages: Vec<v1::ServerMessage>,
}

impl Session {
    /// The server's next message, or the code with which it has ended the session.
    pub fn next(&mut self) -> Result<v1::server_message::Message, String> {
        while self.messages.is_empty() {
            let length =
                self.unread.get(1..5).map(|bytes| u32::from_be_bytes(bytes.try_into().unwrap()) as usize);
            if let Some(end) = length.map(|length| length + 5).filter(|end| *end <= self.unread.len()) {
                self.messages = v1::ServerMessages::decode(&self.unread[5..end]).unwrap().messages;
                self.unread.drain(..end);
                continue;
            }
            match block_on(self.body.frame()).ok_or("ended")?.map_err(|error| error.to_string())?.into_data()
            {
                Ok(data) => self.unread.extend(data),
                Err(end) => {
                    return Err(end.trailers_ref().unwrap()["leasehold-code"].to_str().unwrap().into());
                }
            }
        }
        Ok(self.messages.remove(0).message.unwrap())
    }

    /// Whether the last message was the last of those that were sent together.
    pub fn has_read_all(&self) -> bool {
        self.messages.is_empty()
    }

    /// Skips to the next grant.
    pub fn grant(&mut self) -> v1::Grant {
        loop {
            if let v1::server_message::Message::Grant(grant) = self.next().unwrap() {
                return *grant;
            }
        }
    }

    /// Checks that a heartbeat is answered.
    pub fn beat(&mut self) {
        self.outbox.send(v1::worker_message::Message::Heartbeat(7)).unwrap();
        while self.next().unwrap() != v1::server_message::Message::HeartbeatAck(7) {}
    }
}
