//! What tests of TLS share: the manual's own commands, and a client, since the plain one has no TLS.

use std::process::Command;

use leasehold_client::{Client, ClientBuilder, Task, TaskId};
use leasehold_testkit::{Cluster, Server};
use serde_json::Value;
use tokio::runtime::Runtime;

use crate::patient;

pub const ADMIN: &str = "admin-s3cret";
pub const TLS: [&str; 4] = ["--tls-cert", "cert.pem", "--tls-key", "key.pem"];

#[track_caller]
pub fn shell(cluster: &Cluster, script: &str) {
    let output = Command::new("sh").args(["-ec", script]).current_dir(cluster.dir()).output().unwrap();
    assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
}

/// Runs the one block of docs/security.md that has these words in it.
#[track_caller]
pub fn follow_manual(cluster: &Cluster, words: &str) {
    let blocks = include_str!("../../../../docs/security.md").split("```sh\n").skip(1);
    let found: Vec<_> =
        blocks.filter_map(|rest| rest.split("```").next()).filter(|it| it.contains(words)).collect();
    assert_eq!(found.len(), 1, "{words}");
    shell(cluster, found[0]);
}

/// Makes `cert.pem`, `key.pem` and `trusted.pem`.
pub fn make_certificate(cluster: &Cluster) {
    follow_manual(cluster, "-keyout key.pem");
}

/// Starts a patient server with authentication, and waits until it knows its role.
pub fn start(cluster: &Cluster, options: &[&str]) -> Server {
    let mut server =
        cluster.spawn_server(cluster.store(), &patient(&[options, &["--admin-token", ADMIN]].concat()));
    server.wait_for_log("this server is");
    server
}

pub fn https(server: &Server) -> String {
    format!("https://{}", server.address())
}

/// The Rust client, for a test that is not async.
pub struct Caller {
    pub client: Client,
    runtime: Runtime,
}

impl Caller {
    pub fn new(builder: ClientBuilder) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        Self { client: builder.build().unwrap(), runtime: runtime.unwrap() }
    }

    /// The admin, who trusts `trusted.pem`.
    pub fn admin(cluster: &Cluster, url: &str) -> Self {
        Self::new(Client::builder(url).token(ADMIN).tls_ca_file(cluster.dir().join("trusted.pem")))
    }

    #[track_caller]
    pub fn run<T>(&self, call: impl Future<Output = T>) -> T {
        let bounded = async { tokio::time::timeout(std::time::Duration::from_secs(90), call).await };
        self.runtime.block_on(bounded).expect("the call to end")
    }

    #[track_caller]
    pub fn submit(&self, task: Value) -> TaskId {
        let task: leasehold_client::TaskSpec = serde_json::from_str(&task.to_string()).unwrap();
        self.run(self.client.submit(task)).unwrap().id
    }

    #[track_caller]
    pub fn task(&self, id: TaskId) -> Task {
        self.run(self.client.task(id)).unwrap()
    }

    #[track_caller]
    pub fn finished(&self, id: TaskId) -> Task {
        self.run(self.client.wait(id)).unwrap()
    }
}
