//! A headless Chromium, driven through its DevTools protocol over a pair of pipes.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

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
    /// The sessions of the earlier windows.
    windows: Vec<Value>,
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
        let mut browser = Self {
            child,
            requests,
            messages,
            calls: 0,
            session: None,
            windows: Vec::new(),
            errors: Vec::new(),
            home,
        };
        browser.new_window();
        Some(browser)
    }

    /// Opens another window beside those that there are, and turns to it.
    pub fn new_window(&mut self) {
        self.windows.extend(self.session.take());
        let tab = self.call("Target.createTarget", json!({"url": "about:blank", "newWindow": true}));
        let attached =
            self.call("Target.attachToTarget", json!({"targetId": tab["targetId"], "flatten": true}));
        self.session = Some(attached["sessionId"].clone());
        self.call("Runtime.enable", json!({}));
        self.call("Log.enable", json!({}));
    }

    /// Leaves this window open, and turns to the one before for good.
    pub fn turn_back(&mut self) {
        self.session = Some(self.windows.pop().expect("an earlier window"));
    }

    /// Sets the size of the window's content, in CSS pixels.
    pub fn resize(&mut self, width: u32, height: u32) {
        let size = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", size);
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

    /// Waits for an element that is not busy, and clicks it with the mouse.
    #[track_caller]
    pub fn click(&mut self, selector: &str) {
        self.click_nth(selector, 1);
    }

    /// The same, as the `nth` click in a row: the second is what makes a double click.
    #[track_caller]
    pub fn click_nth(&mut self, selector: &str, nth: u32) {
        let element = format!("document.querySelector({})", json!(selector));
        self.wait_until(&format!("{element}.checkVisibility() && !{element}.closest('[aria-busy]')"));
        let place = self.eval(&format!(
            "{{ {element}.scrollIntoView({{block: 'center'}}); const box = {element}.getBoundingClientRect();
                [box.x + box.width / 2, box.y + box.height / 2] }}"
        ));
        for kind in ["mousePressed", "mouseReleased"] {
            let event =
                json!({"type": kind, "x": place[0], "y": place[1], "button": "left", "clickCount": nth});
            self.call("Input.dispatchMouseEvent", event);
        }
    }

    /// Presses a key for each character, all at one time as far as the page can tell. `\r` is Enter, and
    /// `\x1b` is Escape.
    #[track_caller]
    pub fn type_text(&mut self, text: &str) {
        self.type_text_later(text, Duration::ZERO);
    }

    /// The same at once, though the page is told that this much time has passed.
    #[track_caller]
    pub fn type_text_later(&mut self, text: &str, later: Duration) {
        let time = (SystemTime::now() + later).duration_since(UNIX_EPOCH).expect("a clock").as_secs_f64();
        for letter in text.chars() {
            let key = match letter {
                '\r' => "Enter".into(),
                '\x1b' => "Escape".into(),
                _ => letter.to_string(),
            };
            let typed = if letter == '\x1b' { String::new() } else { letter.to_string() };
            for (kind, text) in [("keyDown", &*typed), ("keyUp", "")] {
                self.call(
                    "Input.dispatchKeyEvent",
                    json!({"type": kind, "key": key, "text": text, "timestamp": time}),
                );
            }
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
