//! A button that posts to a route of the API, with the words that its script needs.

use std::collections::BTreeMap;
use std::fmt::Display;

use maud::{Markup, Render, html};
use serde_json::json;

pub(super) struct Button {
    label: &'static str,
    route: String,
    done: String,
    results: BTreeMap<&'static str, String>,
    question: Option<String>,
    body: Option<String>,
    opens_job: bool,
}

impl Button {
    /// `done` is what the reader is told once the server has agreed.
    pub(super) fn new(label: &'static str, route: impl Display, done: impl Into<String>) -> Self {
        let (route, done) = (route.to_string(), done.into());
        Self { label, route, done, results: BTreeMap::new(), question: None, body: None, opens_job: false }
    }

    /// Tells the reader this instead, if the reply has `word` as its state or its outcome.
    pub(super) fn unless(mut self, word: &'static str, result: impl Into<String>) -> Self {
        self.results.insert(word, result.into());
        self
    }

    /// A cancel of something that is final is agreed to, and changes nothing.
    pub(super) fn unless_ended(self) -> Self {
        self.unless("succeeded", "It had already ended: it succeeded.")
            .unless("failed", "It had already ended: it failed.")
            .unless("skipped", "It had already ended: it was skipped.")
    }

    /// Posts this. Without it, a button posts the message or the parameters in its form, or else an empty object.
    pub(super) fn sending(self, body: serde_json::Value) -> Self {
        Self { body: Some(body.to_string()), ..self }
    }

    /// Leads from a job's page to that of the job in the reply.
    pub(super) fn opening_the_job(self) -> Self {
        Self { opens_job: true, ..self }
    }

    /// Asks this first, if there is a question.
    pub(super) fn asking(self, question: impl Into<Option<String>>) -> Self {
        Self { question: question.into(), ..self }
    }
}

impl Render for Button {
    fn render(&self) -> Markup {
        let results = (!self.results.is_empty()).then(|| json!(self.results).to_string());
        // The key keeps an update from turning the button under the reader's finger into another.
        html! {
            button.button data-key=(self.label) data-post=(self.route) data-done=(self.done)
                data-results=[results] data-confirm=[&self.question] data-body=[&self.body]
                data-opens-job[self.opens_job] { (self.label) }
        }
    }
}
