//! Finds a folder for a worker that was given no `--dir`.

use std::path::{Path, PathBuf};

use leasehold_client::WorkerError;
use leasehold_client::internal::Folder;

use crate::exit::Failure;

/// Keeps a name within what file systems allow.
const NAME_CHARACTERS: usize = 200;

/// Takes over the folder of an earlier worker of these servers if one is free, and otherwise makes one.
pub fn open(urls: &str) -> Result<Folder, Failure> {
    let state = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let state = (state.or_else(|| Some(std::env::home_dir()?.join(".local/state"))))
        .ok_or_else(|| Failure::usage("this user has no home folder: give the worker a folder with --dir"))?;
    // Machines may share a home folder, and only its own machine can end a worker's leftover processes.
    let host = file_name(&rustix::system::uname().nodename().to_string_lossy());
    first_free(&state.join("leasehold/workers").join(host).join(servers_name(urls)))
        .map_err(|error| Failure::failed(format!("{error}\nName another folder with --dir.")))
}

fn first_free(parent: &Path) -> Result<Folder, WorkerError> {
    let numbered = || (1_u32..).map(|number| parent.join(number.to_string()));
    let unfinished = numbered().take_while(|path| path.exists()).filter(|path| has_unfinished_business(path));
    let mut opened = unfinished.chain(numbered()).map(Folder::open);
    opened.find(|opened| !matches!(opened, Err(WorkerError::FolderInUse(_)))).expect("numbers do not run out")
}

/// Results to deliver, or attempts whose processes may still run.
fn has_unfinished_business(folder: &Path) -> bool {
    ["results", "scratch"]
        .iter()
        .any(|part| folder.join(part).read_dir().is_ok_and(|mut in_it| in_it.next().is_some()))
}

/// The same for the same servers in any order.
fn servers_name(urls: &str) -> String {
    let address = |url: &str| file_name(url.trim().rsplit("://").next().unwrap_or(url).trim_end_matches('/'));
    let mut addresses: Vec<String> = urls.split(',').map(address).collect();
    addresses.sort();
    addresses.join("+").chars().take(NAME_CHARACTERS).collect()
}

fn file_name(text: &str) -> String {
    text.replace(|letter: char| !letter.is_ascii_alphanumeric() && !".-".contains(letter), "_")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_order_and_spelling_of_servers_do_not_matter() {
        assert_eq!(servers_name("http://b:7411/, http://a:7411"), "a_7411+b_7411");
    }

    #[test]
    fn a_free_folder_is_reused_and_one_with_unsent_results_first() {
        let parent = tempfile::tempdir().unwrap();
        let open = || first_free(parent.path()).unwrap();
        let [first, second, third] = [open(), open(), open()];
        let ids = [third.id(), second.id()];
        std::fs::write(third.path().join("results/unsent"), "").unwrap();
        drop((second, third));

        let again = [open(), open(), open()];
        assert_eq!([again[0].id(), again[1].id()], ids);
        assert_eq!(again[2].path(), first.path().with_file_name("4"));
    }
}
