//! Messages as a user types them, and the commands that send one.

use leasehold_client::{Client, Error, Json, Task, WaitReason, Why};

use crate::id::Id;
use crate::sight::{Lookout, Oldest};
use crate::terminal::text;

/// How many tasks, and how many topics of each, get a command.
const SHOWN: usize = 3;

/// Valid JSON is taken as JSON, and anything else as a string, as in a command's output.
pub fn value(typed: &str) -> Json {
    Json::from_text(typed.into()).or_else(|_| Json::from_value(typed)).unwrap_or_default()
}

/// What a task waits for, with the commands that end its wait. `options` name the server, after a space.
pub fn instructions(task: &Task, options: &str) -> String {
    let (id, wait) = (task.id, text::wait(task).unwrap_or_default());
    let mut lines = format!("{} ({id}) {wait}.", text::label(task));
    for topic in task.waits_for.iter().flat_map(|waits_for| &waits_for.topics).take(SHOWN) {
        let end_of_options = if topic.starts_with('-') { " --" } else { "" };
        let send =
            format!("leasehold send{options}{end_of_options} {id} {}", text::safe(&text::shell_word(topic)));
        lines += &match task.spec.receive {
            Some(_) => format!("\n  To approve: {send} true\n  To decline: leasehold cancel{options} {id}"),
            None => format!("\n  To send it, with any value as one more word: {send}"),
        };
    }
    lines
}

/// The [`instructions`] for the first few of these. It is empty if there are none.
pub fn instructions_for_some(receiving: &Oldest, options: &str) -> String {
    let mut lines: Vec<_> = receiving.iter().take(SHOWN).map(|task| instructions(task, options)).collect();
    if let more @ 1.. = receiving.count - lines.len() as u64 {
        lines.push(format!("And {more} more: `leasehold list --state waiting{options}` shows them."));
    }
    lines.join("\n")
}

/// The tasks whose messages some work is waiting for, going by its reason. They may be its descendants.
pub async fn holding_up(client: &Client, id: Id, why: &Why) -> Result<Oldest, Error> {
    match why.reason.parse() {
        Ok(WaitReason::Receiving | WaitReason::Children) => {
            Ok(Lookout::new(client, id).look().await?.receiving)
        }
        _ => Ok(Oldest::default()),
    }
}
