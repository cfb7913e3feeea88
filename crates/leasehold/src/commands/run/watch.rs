//! `leasehold watch`: the live view of `run`, for work that has been submitted already.

use super::Run;
use super::single::{self, Start};
use crate::connection::Connection;
use crate::exit::{Exit, Failure};
use crate::id::Id;
use crate::signals::Interrupts;
use crate::terminal::Format;

#[derive(clap::Args)]
pub struct Arguments {
    /// A task or a job
    id: String,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(Arguments { id, format, connection }: Arguments) -> Exit {
    let id = Id::parse(&id)?;
    let reader = connection.reader(true).await?;
    let (run, mut interrupts) =
        (Run::new(reader.client.clone(), format, None, &connection), Interrupts::catch()?);
    let watching = async {
        let is_final = match id {
            Id::Task(id) => run.client.task(id).await?.is_final(),
            Id::Job(id) => run.client.job(id).await?.is_final(),
        };
        if reader.is_offline() && !is_final {
            return Err(Failure::NoServer(format!(
                "{id} has not ended, and no server is running. To go on with it: leasehold run --resume {id}{}",
                run.options_to_repeat
            )));
        }
        match id {
            Id::Task(id) => single::watch(&run, id, Start::Watched).await,
            Id::Job(id) => run.watch_job(run.client.job(id).await?, false).await,
        }
    };
    tokio::select! {
        exit = watching => exit,
        status = interrupts.next() => {
            run.screen.clear();
            run.screen.note(format_args!("{id} goes on. To stop it: leasehold cancel {id}{}", run.options_to_repeat));
            Err(Failure::Interrupted(status))
        }
    }
}
