//! `leasehold backup`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use crate::exit::{Exit, Failure};
use crate::terminal::{note, text};
use crate::{embedded, settings};

#[derive(clap::Args)]
pub struct Arguments {
    /// A new or empty folder for the copy
    dir: PathBuf,
    /// The folder of the SQLite store, which a server may be using
    #[arg(long, env = "LEASEHOLD_STORE", hide_env_values = true, value_name = "DIR", default_value = embedded::STORE)]
    #[arg(value_parser = settings::store)]
    store: String,
}

pub async fn run(Arguments { dir, store }: Arguments) -> Exit {
    if store.contains("://") {
        return Err(Failure::usage(
            "only a SQLite store is copied this way: back PostgreSQL up with pg_dump",
        ));
    }
    leasehold_server::backup(Path::new(&store), &dir).await.map_err(Failure::failed)?;
    let dir = text::safe(&dir.display().to_string());
    note(format_args!("Copied the store to {dir}. To restore it, start a server with --store {dir}."));
    Ok(ExitCode::SUCCESS)
}
