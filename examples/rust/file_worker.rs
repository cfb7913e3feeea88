//! A worker that measures files until it gets SIGTERM or Ctrl-C.
//!
//! ```text
//! cargo run --bin file-worker &
//! leasehold run --kind measure-file --input '{"path": "README.md"}'
//! ```

use std::io::ErrorKind;

use leasehold_client::{Client, Context, DEFAULT_SERVER, HandlerError, Kind, Worker};
use serde::{Deserialize, Serialize};

const MEASURE: Kind<Request, Size> = Kind::new("measure-file");

#[derive(Deserialize)]
struct Request {
    path: String,
}

#[derive(Serialize)]
struct Size {
    lines: usize,
    words: usize,
}

async fn measure(context: Context, Request { path }: Request) -> Result<Size, HandlerError> {
    context.log(format_args!("reading {path}, attempt {}", context.attempt()));
    let text = match tokio::fs::read_to_string(&path).await {
        // Another attempt would find it missing too, so this spends none of the task's `retries`.
        Err(error) if error.kind() == ErrorKind::NotFound => {
            return Err(HandlerError::permanent(format!("{path} does not exist")));
        }
        other => other?,
    };
    Ok(Size { lines: text.lines().count(), words: text.split_whitespace().count() })
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let url = std::env::var("LEASEHOLD_SERVER").unwrap_or(DEFAULT_SERVER.into());
    let worker = Worker::builder(&Client::new(&url)?).slots(16).handle(MEASURE, measure).build()?;
    Ok(worker.run_until_signal().await?)
}
