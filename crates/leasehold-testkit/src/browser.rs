//! A headless Chromium with one tab, driven through its DevTools protocol over a pair of pipes.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, Receiver};

use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::wait::{PATIENCE, wait_or_explain};
use crate::{Pid, programs};

/// Chromium reads from descriptor 3 and writes to 4.
const WITH_PIPES: &str = r#"exec "$0" "$@" 3<&0 4>&1 </dev/null >&2"#;
const FLAGS: &[&str] = &[
    "--headless",
    "--remote-debugging-pipe",
    "--window-size=1400,1000",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--no-first-run",
    // It reaches nothing but loopback.
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

/// It ends when this is dropped, or when the test's process does.
pub struct Browser {
    child: Child,
    requests: ChildStdin,
    messages: Receiver<Value>,
    calls: u64,
    session: Option<Value>,
    errors: Vec<String>,
    home: TempDir,
}

impl Browser {
    /// Starts one, if Chromium is installed.
    pub fn start() -> Option<Self> {
        let program = programs::chromium()?;
        let home =
            tempfile::Builder::new().prefix("leasehold-browser-").tempdir().expect("a temporary folder");
        let mut command = Command::new("sh");
        command.args(["-c", WITH_PIPES]).arg(program).args(FLAGS);
        command.arg(format!("--user-data-dir={}", home.path().display()));
        command.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        command.env("HOME", home.path()).env("TMPDIR", home.path());
        let log = File::create(home.path().join("log")).expect("a log file");
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log).spawn().expect("a shell");

        let (sender, messages) = mpsc::sync_channel(1024);
        let output = BufReader::new(child.stdout.take().expect("a pipe"));
        std::thread::spawn(move || {
            let parsed = output.split(0).map_while(|message| serde_json::from_slice(&message.ok()?).ok());
            parsed.into_iter().try_for_each(|message| sender.send(message))
        });
        let requests = child.stdin.take().expect("a pipe");
        let mut browser =
            Self { child, requests, messages, calls: 0, session: None, errors: Vec::new(), home };
        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let attached =
            browser.call("Target.attachToTarget", json!({"targetId": tab["targetId"], "flatten": true}));
        browser.session = Some(attached["sessionId"].clone());
        browser.call("Runtime.enable", json!({}));
        browser.call("Log.enable", json!({}));
        Some(browser)
    }

    fn try_call(&mut self, method: &str, params: Value) -> Result<Value, String> {
        self.calls += 1;
        let mut request = json!({"id": self.calls, "method": method, "params": params});
        if let Some(session) = &self.session {
            request["sessionId"] = session.clone();
        }
        // If it has ended, the missing answer says so, with its log.
        let _ = self.requests.write_all(format!("{request}\0").as_bytes());
        loop {
            let message = self.messages.recv_timeout(PATIENCE).unwrap_or_else(|_| {
                let log = std::fs::read_to_string(self.home.path().join("log")).unwrap_or_default();
                panic!("Chromium did not answer {method}\n{log}")
            });
            let event = &message["params"];
            if message["id"] == self.calls {
                return message.get("result").cloned().ok_or_else(|| message["error"].to_string());
            } else if message["method"] == "Runtime.exceptionThrown" || event["entry"]["source"] == "security"
            {
                self.errors.push(event.to_string());
            }
        }
    }

    /// Calls any method of the protocol on the tab.
    #[track_caller]
    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.try_call(method, params).expect(method)
    }

    fn try_eval(&mut self, script: &str) -> Result<Value, String> {
        let params = json!({"expression": script, "returnByValue": true, "awaitPromise": true});
        let reply = self.try_call("Runtime.evaluate", params)?;
        match reply.get("exceptionDetails") {
            Some(_) => Err(reply["result"]["description"].to_string()),
            None => Ok(reply["result"]["value"].clone()),
        }
    }

    /// The value of a script in the page.
    #[track_caller]
    pub fn eval(&mut self, script: &str) -> Value {
        self.try_eval(script).expect(script)
    }

    /// Waits until a script in the page is true.
    #[track_caller]
    pub fn wait_until(&mut self, script: &str) {
        wait_or_explain(script, || match self.try_eval(&format!("Boolean({script})"))? {
            Value::Bool(true) => Ok(()),
            _ => Err(format!("{}\n{:?}", self.try_eval("document.body.innerText")?, self.errors)),
        });
    }

    /// Waits until the first element that a selector finds has this in its text.
    #[track_caller]
    pub fn wait_for_text(&mut self, selector: &str, text: &str) {
        self.wait_until(&format!(
            "document.querySelector({}).textContent.includes({})",
            json!(selector),
            json!(text)
        ));
    }

    /// Loads a page.
    #[track_caller]
    pub fn open(&mut self, url: &str) {
        self.eval("window.isLeft = true");
        self.call("Page.navigate", json!({"url": url}));
        self.wait_until("!window.isLeft && document.readyState === 'complete'");
    }

    /// Waits for an element, and clicks it with the mouse.
    #[track_caller]
    pub fn click(&mut self, selector: &str) {
        let element = format!("document.querySelector({})", json!(selector));
        self.wait_until(&format!("{element}.checkVisibility()"));
        let place = self.eval(&format!(
            "{{ {element}.scrollIntoView({{block: 'center'}}); const box = {element}.getBoundingClientRect();
                [box.x + box.width / 2, box.y + box.height / 2] }}"
        ));
        for kind in ["mousePressed", "mouseReleased"] {
            let event =
                json!({"type": kind, "x": place[0], "y": place[1], "button": "left", "clickCount": 1});
            self.call("Input.dispatchMouseEvent", event);
        }
    }

    /// Presses a key for each character. `\r` is Enter.
    #[track_caller]
    pub fn type_text(&mut self, text: &str) {
        for letter in text.chars() {
            let key = if letter == '\r' { "Enter".into() } else { letter.to_string() };
            self.call("Input.dispatchKeyEvent", json!({"type": "keyDown", "key": key, "text": letter}));
            self.call("Input.dispatchKeyEvent", json!({"type": "keyUp", "key": key}));
        }
    }

    /// The uncaught exceptions so far, and whatever a page's security policy has refused.
    pub fn errors(&mut self) -> &[String] {
        self.eval("0");
        &self.errors
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let main = Pid::of(self.child.id().cast_signed());
        main.signal(Signal::STOP);
        let others = main.descendants();
        others.iter().chain([&main]).for_each(|process| process.signal(Signal::KILL));
        let _ = self.child.wait();
        // Or they might write to the folder while it is removed.
        others.iter().for_each(|process| process.wait_until_gone());
    }
}
