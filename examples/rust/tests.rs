//! Runs each Rust example against a real server. The job files are run by the tests of the binary.

use std::net::Ipv4Addr;
use std::time::Duration;

use leasehold_client::{Client, Task, TaskSpec, TaskState};
use leasehold_server::{Config, Server};
use serde_json::json;
use tempfile::TempDir;
use tokio::process::Command;
use tokio::time::timeout;

const PATIENCE: Duration = Duration::from_secs(90);

async fn serve() -> (Server, TempDir) {
    let dir = tempfile::tempdir().unwrap();
    let mut config = Config::new(dir.path().join("store").to_str().unwrap());
    config.listen = (Ipv4Addr::LOCALHOST, 0).into();
    (Server::start(config).await.unwrap(), dir)
}

fn command(program: &str, server: &Server) -> Command {
    let mut command = Command::new(program);
    command.env("LEASEHOLD_SERVER", server.url()).kill_on_drop(true);
    command
}

async fn stdout_of(program: &str) -> String {
    let (server, _dir) = serve().await;
    let output = timeout(PATIENCE, command(program, &server).output()).await.unwrap().unwrap();
    assert!(output.status.success(), "{output:?}");
    server.shutdown().await;
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test]
async fn the_program_in_the_readme_greets() {
    assert!(include_str!("../../README.md").contains(&format!("```rust\n{}```", include_str!("hello.rs"))));
    assert_eq!(stdout_of(env!("CARGO_BIN_EXE_hello")).await, "Hello, world!\n");
}

#[tokio::test]
async fn the_typed_job_counts_primes() {
    assert_eq!(stdout_of(env!("CARGO_BIN_EXE_typed-job")).await, "78498 primes\n");
}

#[tokio::test]
async fn the_file_worker_measures_a_file_and_does_not_retry_a_missing_one() {
    let (server, dir) = serve().await;
    std::fs::write(dir.path().join("text"), "one two\nthree\n").unwrap();
    let _worker = command(env!("CARGO_BIN_EXE_file-worker"), &server).current_dir(&dir).spawn().unwrap();
    let client = Client::new(server.url()).unwrap();
    let measure = async |path: &str| -> Task {
        let task = TaskSpec::handler("measure-file").input(&json!({"path": path})).unwrap().retries(3);
        timeout(PATIENCE, client.wait(client.submit(task).await.unwrap().id)).await.unwrap().unwrap()
    };

    assert_eq!(measure("text").await.output.unwrap().as_str(), r#"{"lines":2,"words":3}"#);
    let missing = measure("missing").await;
    assert_eq!((missing.state, missing.attempts.len()), (TaskState::Failed, 1));
    server.shutdown().await;
}

#[tokio::test]
async fn the_agent_pays_for_each_step_once() {
    let report = r#""Sailing: notes on tides, notes on winds""#;
    let expected = format!("paying for: a plan\npaying for: a draft\napproving: {report}\n{report}\n");
    assert_eq!(stdout_of(env!("CARGO_BIN_EXE_agent")).await, expected);
}
