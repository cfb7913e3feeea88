//! `leasehold send`.

use std::path::Path;
use std::process::ExitCode;

use leasehold_client::{Client, Json, Recipient, Sent};
use leasehold_model::{check_name, decode_text};
use serde_json::json;

use crate::connection::Connection;
use crate::exit::{Exit, Failure};
use crate::id::Id;
use crate::terminal::{Format, text, warn};
use crate::{sending, work};

// With --key the first word is the topic, which clap cannot say, so the words are told apart here.
#[derive(clap::Args)]
#[command(override_usage = "leasehold send [OPTIONS] <ID> <TOPIC> [VALUE]\n       \
    leasehold send [OPTIONS] --key <KEY> <TOPIC> [VALUE]")]
pub struct Arguments {
    /// A task, or a job for its approval with this topic; then the topic; then JSON, other text, or - for stdin
    #[arg(value_name = "ID TOPIC VALUE", required = true, allow_negative_numbers = true)]
    words: Vec<String>,
    /// In place of the id: the task or the job that has this key
    #[arg(long)]
    key: Option<String>,
    /// The tenant whose key it is [default: the token's, or default]
    #[arg(long, requires = "key")]
    tenant: Option<String>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Arguments { words, key, tenant, format, connection }: Arguments) -> Exit {
    let (id, topic, value) = match (&key, &words[..]) {
        (Some(_), [topic, value @ ..]) if value.len() <= 1 => ("", topic, value.first()),
        (None, [id, topic, value @ ..]) if value.len() <= 1 => (id.as_str(), topic, value.first()),
        _ => {
            return Err(Failure::usage(
                "give an ID or --key, a TOPIC, and at most one VALUE, in quotes if it has spaces",
            ));
        }
    };
    check_name("the topic", topic).map_err(Failure::usage)?;
    let value = read_value(value)?;
    let recipient = match (key, tenant) {
        (Some(key), Some(tenant)) => Recipient::key_in(tenant, key),
        (Some(key), None) => Recipient::key(key),
        (None, _) => match Id::parse(id)? {
            Id::Task(id) => id.into(),
            Id::Job(id) => id.into(),
        },
    };
    let client = connection.client_or_run(false).await?;
    let sent = client.send(recipient, topic, &value).await?;
    format.print(&json!({"task": sent.task, "number": sent.number}), || {
        format!(
            "{} has message {}, with the topic {}",
            sent.task,
            sent.number,
            text::safe(&format!("{topic:?}"))
        )
    })?;
    warn_of_a_refusal_that_approves(&client, sent, &value).await;
    Ok(ExitCode::SUCCESS)
}

fn read_value(word: Option<&String>) -> Result<Json, Failure> {
    let value = match word.map(String::as_str) {
        None => Json::default(),
        Some("-") => {
            let bytes = work::read_file(Path::new("-"), "")?;
            let text = decode_text(&bytes).map_err(|cause| Failure::usage(format!("<stdin>: {cause}")))?;
            sending::value(text.strip_suffix('\n').unwrap_or(&text))
        }
        Some(word) => sending::value(word),
    };
    value.check("the value").map_err(Failure::usage)?;
    Ok(value)
}

async fn warn_of_a_refusal_that_approves(client: &Client, sent: Sent, value: &Json) {
    if matches!(value.as_str(), "false" | "\"no\"")
        && client.task(sent.task).await.is_ok_and(|task| task.spec.receive.is_some())
    {
        warn(format_args!(
            "any message approves, so what needs {} runs, and finds {value} as its output; to decline an approval, \
             cancel it",
            sent.task
        ));
    }
}
