//! `leasehold get`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use leasehold_client::internal::{Tally, fetch_kept};
use leasehold_client::{Client, FileEntry, Kept, TaskId};
use leasehold_model::wording;
use serde::Serialize;

use crate::connection::Connection;
use crate::exit::{Exit, Failure};
use crate::id::Id;
use crate::terminal::{Format, Table, note, print_json, text};
use crate::{job_tasks, transfer};

#[derive(clap::Args)]
pub struct Arguments {
    /// A task, or a job, each of whose tasks gets a folder of its name
    id: String,
    /// Where they go, in place of the files that have their names
    #[arg(default_value = ".", conflicts_with = "list")]
    dir: PathBuf,
    /// List the files, and fetch none
    #[arg(long)]
    list: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    connection: Connection,
}

/// What one task has kept.
#[derive(Serialize)]
struct Share {
    id: TaskId,
    #[serde(skip)]
    tenant: String,
    /// Where its files go, within the folder that was named.
    folder: String,
    #[serde(flatten)]
    kept: Kept,
}

pub async fn run(Arguments { id, dir, list, format, connection }: Arguments) -> Exit {
    let (id, reader) = (Id::parse(&id)?, connection.reader(false).await?);
    let shares = shares(&reader.client, id).await?;
    if list {
        print_entries(&reader.client, &shares, format).await?;
    } else {
        fetch(&reader.client, &shares, &dir).await?;
        if format.json {
            print_json(&serde_json::json!({"items": shares}))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn shares(client: &Client, id: Id) -> Result<Vec<Share>, Failure> {
    let mut shares = Vec::new();
    let is_final = match id {
        Id::Task(id) => {
            let task = client.task(id).await?;
            shares.extend(task.kept.map(|kept| Share {
                id,
                tenant: task.tenant.clone(),
                folder: String::new(),
                kept,
            }));
            task.is_final()
        }
        Id::Job(id) => {
            let is_final = client.job(id).await?.state.is_final();
            job_tasks::visit(client, id, |task| {
                let folder = folder_name(task.name.as_deref().unwrap_or_default());
                shares.extend(task.kept.map(|kept| Share { id: task.id, tenant: task.tenant, folder, kept }));
            })
            .await?;
            shares.reverse();
            is_final
        }
    };
    match (shares.is_empty(), is_final) {
        (true, true) => Err(Failure::failed(format!(
            "{id} has kept no files: only a task with `keep` does, when it succeeds or fails"
        ))),
        (true, false) => Err(Failure::failed(format!(
            "{id} has kept no files yet: `leasehold wait {id}` waits for its end"
        ))),
        (false, true) => Ok(shares),
        (false, false) => {
            note(format_args!("{id} has not ended, so these may not be its last files."));
            Ok(shares)
        }
    }
}

/// A task's name as one name in a path, and as that of no other task.
fn folder_name(task: &str) -> String {
    let name = task.replace('%', "%25").replace('/', "%2F").replace('\0', "%00");
    name.strip_prefix('.').map_or(name.clone(), |rest| format!("%2E{rest}"))
}

async fn fetch(client: &Client, shares: &[Share], dir: &Path) -> Result<(), Failure> {
    let folders = shares.iter().filter(|share| !share.folder.is_empty()).map(|share| dir.join(&share.folder));
    if let Some(link) = folders.into_iter().find(|folder| folder.is_symlink()) {
        return Err(Failure::failed(format!(
            "{link:?} is a link, and none is followed: move it, or use another folder"
        )));
    }
    let tally = Tally::default();
    let fetching = async {
        for Share { tenant, folder, kept, .. } in shares {
            fetch_kept(client, tenant, kept.tree, &dir.join(folder), &tally).await?;
        }
        Ok(())
    };
    transfer::showing("Fetching files", &tally, fetching).await?;
    let sum = |part: fn(&Kept) -> u64| shares.iter().map(|share| part(&share.kept)).sum();
    let all = Kept::new(shares[0].kept.tree, sum(|kept| kept.entries), sum(|kept| kept.bytes));
    note(format_args!("Fetched {}, into {}", wording::kept(&all), text::safe(&dir.to_string_lossy())));
    Ok(())
}

async fn print_entries(client: &Client, shares: &[Share], format: Format) -> Result<(), Failure> {
    let mut entries = Vec::new();
    for Share { id, folder, .. } in shares {
        let mut cursor = None;
        loop {
            let page = client.kept_files(*id, cursor.as_deref()).await?;
            for mut entry in page.items {
                entry
                    .path
                    .insert_str(0, &if folder.is_empty() { String::new() } else { format!("{folder}/") });
                entries.push(entry);
            }
            cursor = page.next;
            if cursor.is_none() {
                break;
            }
        }
    }
    let row = |entry: &FileEntry| {
        let mark = match &entry.link {
            Some(target) => format!(" -> {target}"),
            None => if entry.folder { "/" } else { "" }.into(),
        };
        [text::or_dash(entry.is_file().then_some(entry.size)), text::safe(&(entry.shown() + &mark))]
    };
    format.print(&serde_json::json!({"items": entries}), || {
        Table::new(["BYTES", "PATH"], entries.iter().map(row))
    })
}
