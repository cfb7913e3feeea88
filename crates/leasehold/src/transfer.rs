//! Sending the files that some work names, and showing how far a transfer has come.

use std::path::Path;
use std::time::Duration;

use leasehold_client::internal::{Consignment, Tally};
use leasehold_client::{Client, Error, Refusal};
use leasehold_model::mistake::Mistake;
use leasehold_model::place_in_job_file;
use leasehold_model::wording::size;

use crate::exit::Failure;
use crate::terminal::{Screen, text};
use crate::work::{self, Work};

/// A transfer that ends sooner shows nothing.
const DRAW_EVERY: Duration = Duration::from_millis(200);

/// Sends what the paths in the work's `files` name, and puts trees in their place.
pub async fn send_files(client: &Client, work: &mut Work) -> Result<(), Failure> {
    let (mut consignment, folder) = (Consignment::default(), work.folder());
    match work {
        Work::Task(task) => consignment.add_task(task, &folder).map_err(as_usage)?,
        Work::Job { file, job } => {
            consignment.add_job(job, &folder).map_err(|mistake| in_job_file(file, mistake))?
        }
    }
    send(client, consignment).await
}

pub async fn send(client: &Client, consignment: Consignment) -> Result<(), Failure> {
    let tally = Tally::default();
    showing("Sending files", &tally, consignment.send(client, &tally)).await
}

pub fn as_usage(mistake: Mistake) -> Failure {
    Failure::usage(Refusal::from(mistake))
}

/// A mistake in a job's `files`, with its line if the file can be read again.
pub fn in_job_file(file: &Path, mistake: Mistake) -> Failure {
    let shown = work::shown(file);
    match (file.is_file() && !work::is_stdin(file)).then(|| work::read_file(file, "")) {
        Some(Ok(bytes)) => Failure::usage(place_in_job_file(&shown, &bytes, mistake)),
        _ => Failure::usage(format!("{}: {}", text::safe(&shown), Refusal::from(mistake))),
    }
}

/// Awaits a transfer, with a bar on a terminal.
pub async fn showing(
    what: &str,
    tally: &Tally,
    transfer: impl Future<Output = Result<(), Error>>,
) -> Result<(), Failure> {
    let (screen, mut transfer) = (Screen::new(), std::pin::pin!(transfer));
    loop {
        tokio::select! {
            ended = &mut transfer => return Ok(ended?),
            () = tokio::time::sleep(DRAW_EVERY) => {}
        }
        let (done, total) = tally.read();
        screen.draw(&format!("{what} {} {} of {}", Screen::bar(done, total), size(done), size(total)));
    }
}
