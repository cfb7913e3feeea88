//! Commands for a reader to paste, which name this server and leave a place for a token if it needs one.

use leasehold_api::Rule;
use maud::{Markup, html};

use crate::visit::Visit;

/// A command of `leasehold`.
#[derive(Clone, Copy)]
pub(super) struct Hint {
    /// What goes before the options of the connection, which must not end up after a `--`.
    verb: &'static str,
    rest: &'static str,
    rule: Rule,
}

pub(super) const WORKER: Hint = Hint { verb: "worker", rest: "", rule: Rule::Work };
pub(super) const TASK: Hint = Hint { verb: "submit", rest: " -- echo hello", rule: Rule::Submit };
pub(super) const QUEUE: Hint = Hint { verb: "submit", rest: " --queue builds -- make", rule: Rule::Submit };
/// It is given on standard input, since the reader has no job file yet.
pub(super) const JOB: Hint = Hint {
    verb: "submit",
    rest: " - <<EOF\ntasks:\n  build: {run: echo built}\n  test: {needs: build, run: echo tested}\nEOF",
    rule: Rule::Submit,
};
pub(super) const SCHEDULE: Hint =
    Hint { verb: "schedule add backup", rest: " --cron '0 3 * * *' -- ./backup.sh", rule: Rule::Submit };
pub(super) const LIMIT: Hint =
    Hint { verb: "limit set database", rest: " --concurrency 4", rule: Rule::Operate };
/// Takes an admin's token, and prints a worker's.
pub(super) const TOKEN: Hint =
    Hint { verb: "token create fleet", rest: " --role worker", rule: Rule::Operate };

impl Hint {
    /// The page's script puts in the address by which the reader has come, which a proxy hides from the server.
    pub(super) fn render(self, visit: &Visit<'_>) -> Markup {
        let needs_token = visit.api.needs_tokens();
        let roles: Vec<_> = self.rule.roles().iter().map(|role| role.as_str()).collect();
        html! {
            pre.command {
                "leasehold " (self.verb) " --server " span data-origin { (visit.api.url()) }
                @if needs_token { " --token " var { "TOKEN" } }
                (self.rest)
            }
            @if needs_token { p.unit { var { "TOKEN" } " stands for one with the role " (roles.join(" or ")) "." } }
        }
    }
}
