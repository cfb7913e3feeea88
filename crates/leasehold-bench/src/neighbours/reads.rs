//! Questions that are costly to answer, or whose answers are never read.

use std::io::Write;
use std::net::TcpStream;
use std::time::Duration;

use serde_json::{Value, json};

use super::loud::{MB, UNSERVED, text};
use super::stage::Stage;
use crate::Result;

/// How long requests are left open.
const HOLD: Duration = Duration::from_secs(4);

/// Asks why the last task of a long line waits.
pub fn why(stage: &mut Stage) -> Result<()> {
    const BUSY: leasehold_client::Kind<(), ()> = leasehold_client::Kind::new("busy");
    let loud = &stage.loud;
    // With a worker that is merely busy, the answer has the task's place in the line.
    let _worker = loud.work(|worker| worker.slots(1).handle(BUSY, |_, ()| std::future::pending()))?;
    loud.fill(stage.scaled(500_000), |_| json!({"kind": BUSY.name()}))?;
    let last = loud.newest_task()?.ok_or("no task was accepted")?;
    loud.read(&format!("/v1/tasks/{last}/why"), stage.scaled(1000), 64)
}

/// Lists that match nothing, though each of their filters matches half of all tasks. Meanwhile retention is
/// deleting the quiet tenant's tasks.
pub fn lists(stage: &mut Stage) -> Result<()> {
    stage.loud.fill(stage.scaled(100_000), |number| match number % 2 {
        0 => json!({"kind": UNSERVED, "queue": "now"}),
        _ => json!({"kind": UNSERVED, "queue": "later", "delay": "1d"}),
    })?;
    stage.loud.read("/v1/tasks?queue=now&state=waiting", stage.scaled(200), stage.scaled(200).min(200))
}

/// Sends a request on each of many connections, and reads nothing.
fn leave_open(stage: &Stage, path: &str, count: usize) -> Result<Vec<TcpStream>> {
    let (address, token) = (stage.front().address(), &stage.loud.token);
    let request = format!("GET {path} HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer {token}\r\n\r\n");
    let open = |_| {
        let mut stream = TcpStream::connect(address)?;
        stream.write_all(request.as_bytes())?;
        Ok(stream)
    };
    let streams = (0..count).map(open).collect::<Result<Vec<_>>>()?;
    stage.loud.note(format!("requests left open: {count}"));
    std::thread::sleep(HOLD);
    Ok(streams)
}

fn submit(stage: &Stage, task: &Value) -> Result<String> {
    Ok(text(&stage.loud.insist("POST", "/v1/tasks", Some(task))?, "id").into())
}

/// Many waits for a large task that does not end.
pub fn waits(stage: &mut Stage) -> Result<()> {
    let id = submit(stage, &json!({"kind": UNSERVED, "input": "x".repeat(MB)}))?;
    leave_open(stage, &format!("/v1/tasks/{id}?wait=1m"), stage.scaled(90)).map(drop)
}

/// Replies that are too large for a socket's buffers and are never read, before and after their token is revoked.
pub fn unread(stage: &mut Stage) -> Result<()> {
    let id = submit(stage, &json!({"run": "x".repeat(10 * MB), "queue": UNSERVED}))?;
    let _streams = leave_open(stage, &format!("/v1/tasks/{id}"), stage.scaled(50))?;
    stage.admin.request("DELETE", "/v1/tokens/loud", &[], None)?.parse::<Value>();
    std::thread::sleep(HOLD);
    Ok(())
}
