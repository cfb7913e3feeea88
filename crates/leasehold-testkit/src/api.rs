//! A blocking client of the HTTP API, which shares no code with the product's own client.

use leasehold_model::{Page, Server, ServerRole, Task, TaskId, Worker};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::wait::{PATIENCE, wait_or_explain};

/// Calls one server. Methods that return no `Result` panic unless the answer is 200.
#[derive(Clone)]
pub struct Api {
    url: String,
    agent: ureq::Agent,
    authorization: Option<String>,
}

/// A server's answer.
#[derive(Debug)]
pub struct Reply {
    /// The HTTP status.
    pub status: u16,
    /// Its headers.
    pub headers: ureq::http::HeaderMap,
    /// The body, as it came.
    pub body: Vec<u8>,
}

impl Reply {
    /// The body, with any bytes that are not UTF-8 replaced.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    /// The body of a successful answer.
    #[track_caller]
    pub fn parse<T: DeserializeOwned>(&self) -> T {
        assert_eq!(self.status, 200, "{}", self.text());
        serde_json::from_slice(&self.body).unwrap_or_else(|error| panic!("{error} in {}", self.text()))
    }
}

impl Api {
    /// It does not connect yet.
    pub fn new(url: &str) -> Self {
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        // A kept connection might be to a server that has since been killed.
        let config = config.max_idle_connections(0).timeout_global(Some(PATIENCE));
        Self { url: url.to_owned(), agent: config.build().into(), authorization: None }
    }

    /// The same client, which sends this token with every request.
    #[must_use]
    pub fn with_token(self, token: &str) -> Self {
        Self { authorization: Some(format!("Bearer {token}")), ..self }
    }

    /// Any request. A body is sent as JSON. It fails only if no answer came.
    pub fn request(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: Option<&Value>,
    ) -> Result<Reply, ureq::Error> {
        self.send(method, path, headers, body.map(|body| ("application/json", body.to_string().into_bytes())))
    }

    /// The same with a body of any media type.
    pub fn send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: Option<(&str, Vec<u8>)>,
    ) -> Result<Reply, ureq::Error> {
        let request = ureq::http::Request::builder().method(method).uri(format!("{}{path}", self.url));
        let request = headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
        let request =
            self.authorization.iter().fold(request, |request, value| request.header("authorization", value));
        let mut response = match body {
            Some((media_type, body)) => {
                self.agent.run(request.header("content-type", media_type).body(body)?)
            }
            None => self.agent.run(request.body(())?),
        }?;
        let body = response.body_mut().with_config().read_to_vec()?;
        Ok(Reply { status: response.status().as_u16(), headers: response.headers().clone(), body })
    }

    /// `GET`.
    #[track_caller]
    pub fn get<T: DeserializeOwned>(&self, path: &str) -> T {
        self.request("GET", path, &[], None).expect("an answer").parse()
    }

    /// `POST`.
    #[track_caller]
    pub fn post<T: DeserializeOwned>(&self, path: &str, body: &Value) -> T {
        self.request("POST", path, &[], Some(body)).expect("an answer").parse()
    }

    /// Whether `/readyz` says so.
    pub fn is_ready(&self) -> bool {
        self.request("GET", "/readyz", &[], None).is_ok_and(|reply| reply.status == 200)
    }

    /// What the server says that it is, if it is ready.
    pub fn role(&self) -> Option<ServerRole> {
        let reply = self.request("GET", "/readyz", &[], None).ok().filter(|reply| reply.status == 200)?;
        Some(reply.parse::<Server>().role)
    }

    /// Submits a task, given as its JSON fields.
    #[track_caller]
    pub fn submit(&self, task: Value) -> TaskId {
        self.post::<Task>("/v1/tasks", &task).id
    }

    /// Submits tasks in one batch.
    #[track_caller]
    pub fn submit_all(&self, tasks: impl IntoIterator<Item = Value>) -> Vec<TaskId> {
        let reply: Value = self.post("/v1/tasks/batch", &json!({"tasks": Value::from_iter(tasks)}));
        serde_json::from_value(reply["ids"].clone()).expect("ids")
    }

    /// The task as it is now.
    #[track_caller]
    pub fn task(&self, id: TaskId) -> Task {
        self.get(&format!("/v1/tasks/{id}"))
    }

    /// Waits until the task is as wanted, and returns it.
    #[track_caller]
    pub fn wait_for_task(&self, id: TaskId, what: &str, wanted: impl Fn(&Task) -> bool) -> Task {
        wait_or_explain(what, || {
            let reply = self.request("GET", &format!("/v1/tasks/{id}"), &[], None);
            let reply = reply.map_err(|error| error.to_string())?;
            (reply.status != 503).then(|| reply.parse()).filter(&wanted).ok_or_else(|| reply.text())
        })
    }

    /// Waits until the task is final, and returns it.
    #[track_caller]
    pub fn finished(&self, id: TaskId) -> Task {
        self.wait_for_task(id, "a task to finish", |task| task.state.is_final())
    }

    /// Waits until the task is final and its attempts have ended, which after a cancel is later.
    #[track_caller]
    pub fn stopped(&self, id: TaskId) -> Task {
        self.wait_for_task(id, "a task's attempts to end", |task| {
            task.state.is_final() && task.attempts.iter().all(|attempt| attempt.outcome.is_some())
        })
    }

    /// Cancels a task.
    #[track_caller]
    pub fn cancel(&self, id: TaskId) -> Task {
        self.post(&format!("/v1/tasks/{id}/cancel"), &json!({}))
    }

    /// Retries a final task.
    #[track_caller]
    pub fn retry(&self, id: TaskId) -> Task {
        self.post(&format!("/v1/tasks/{id}/retry"), &json!({}))
    }

    /// The log of the task's last attempt, so far.
    #[track_caller]
    pub fn log(&self, id: TaskId) -> String {
        let reply = self.request("GET", &format!("/v1/tasks/{id}/logs"), &[], None).expect("an answer");
        assert_eq!(reply.status, 200, "{}", reply.text());
        reply.text()
    }

    /// The workers that are connected, or expected back.
    #[track_caller]
    pub fn workers(&self) -> Vec<Worker> {
        self.list("/v1/workers")
    }

    /// The items of every page of a list.
    #[track_caller]
    pub fn list<T: DeserializeOwned>(&self, path: &str) -> Vec<T> {
        let mark = if path.contains('?') { '&' } else { '?' };
        let mut page: Page<T> = self.get(path);
        let mut items = Vec::new();
        loop {
            items.append(&mut page.items);
            let Some(cursor) = &page.next else { return items };
            let escaped: String = cursor.bytes().map(|byte| format!("%{byte:02X}")).collect();
            page = self.get(&format!("{path}{mark}cursor={escaped}"));
        }
    }
}
