//! `leasehold backup`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use leasehold_server::BLOBS_FOLDER;

use crate::exit::{Exit, Failure};
use crate::terminal::{note, text, warn};
use crate::{embedded, settings};

#[derive(clap::Args)]
pub struct Arguments {
    /// A new or empty folder for the copy
    dir: PathBuf,
    /// The folder of the SQLite store, which a server may be using
    #[arg(long, env = "LEASEHOLD_STORE", hide_env_values = true, value_name = "DIR", default_value = embedded::STORE)]
    #[arg(value_parser = settings::store)]
    store: String,
    /// The folder of the tasks' files, if the server has --blobs
    #[arg(long, env = "LEASEHOLD_BLOBS", value_name = "DIR", value_parser = settings::store)]
    blobs: Option<String>,
}

pub async fn run(Arguments { dir, store, blobs }: Arguments) -> Exit {
    if store.contains("://") {
        return Err(Failure::usage(
            "only a SQLite store is copied this way: back PostgreSQL up with pg_dump",
        ));
    }
    leasehold_server::backup(Path::new(&store), &dir).await.map_err(Failure::failed)?;
    match blobs {
        Some(url) if url.contains("://") => {
            warn(format_args!("the tasks' files stay in {url}, and are not in the copy"))
        }
        folder => {
            let from = folder.map_or_else(|| Path::new(&store).join(BLOBS_FOLDER), PathBuf::from);
            let copied = leasehold_server::copy_blobs(&from, &dir.join(BLOBS_FOLDER));
            copied.map_err(|error| {
                Failure::failed(format!("the copy lacks the tasks' files in {from:?}: {error}"))
            })?;
        }
    }
    let dir = text::safe(&dir.display().to_string());
    note(format_args!("Copied the store to {dir}. To restore it, start a server with --store {dir}."));
    Ok(ExitCode::SUCCESS)
}
