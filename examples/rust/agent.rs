//! A handler that keeps its progress: it plans, has children look things up, and waits for an approval.
//!
//! The worker has one slot, so the parent must give it up for its children. It then starts from the top, and yet
//! each question is paid for once.

use std::time::Duration;

use leasehold_client::{Client, Context, DEFAULT_SERVER, HandlerError, Kind, Worker};

const AGENT: Kind<String, String> = Kind::new("agent");
const LOOK_UP: Kind<String, String> = Kind::new("look-up");
const THREE_DAYS: Duration = Duration::from_secs(3 * 24 * 3600);

/// Stands in for a paid call.
async fn ask(question: &str, answer: String) -> Result<String, HandlerError> {
    println!("paying for: {question}");
    Ok(answer)
}

async fn agent(context: Context, subject: String) -> Result<String, HandlerError> {
    let plan = context.step("plan", || ask("a plan", "tides winds".into())).await?;

    let mut children = Vec::new();
    for topic in plan.split(' ') {
        children.push(context.spawn(format!("look-up/{topic}"), LOOK_UP.task(&topic.into())).await?);
    }
    let notes: Vec<String> = context.join(&children).await?;
    let draft = context.step("draft", || ask("a draft", format!("{subject}: {}", notes.join(", ")))).await?;

    context.step("show the draft", || context.emit(&draft)).await?;
    match context.receive("approval", "approval", Some(THREE_DAYS)).await? {
        Some(true) => Ok(draft),
        _ => Ok("declined".into()),
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let client = Client::new(&std::env::var("LEASEHOLD_SERVER").unwrap_or(DEFAULT_SERVER.into()))?;
    let worker = Worker::builder(&client)
        .slots(1)
        .handle(AGENT, agent)
        .handle(LOOK_UP, async |_, topic| Ok(format!("notes on {topic}")));
    tokio::spawn(worker.build()?.run());

    let id = client.submit(AGENT.task(&"Sailing".into())).await?.id;
    if let Some(draft) = client.events(id).follow().stream().next().await {
        println!("approving: {}", draft?.value);
        client.send(id, "approval", &true).await?;
    }
    println!("{}", client.wait(id).await?.output.unwrap_or_default());
    Ok(())
}
