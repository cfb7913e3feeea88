//! Starts a worker, submits a task to it, and prints the answer.

use leasehold_client::{Client, DEFAULT_SERVER, Kind, Worker};

const GREET: Kind<String, String> = Kind::new("greet");

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let url = std::env::var("LEASEHOLD_SERVER").unwrap_or(DEFAULT_SERVER.into());
    let client = Client::new(&url)?;

    let greet = |_context, name| async move { Ok(format!("Hello, {name}!")) };
    tokio::spawn(Worker::builder(&client).handle(GREET, greet).build()?.run());

    let submitted = client.submit(GREET.task(&"world".into()).retries(3)).await?;
    let task = client.wait(submitted.id).await?;
    println!("{}", task.output.unwrap_or_default().parse::<String>()?);
    Ok(())
}
