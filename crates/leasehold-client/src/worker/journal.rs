//! The files in which notes wait for a server, and the thread that writes them.
//!
//! All attempts append to one file, so that a hundred steps that end together cost one sync. It lies beside the
//! results, is named `INCARNATION-NUMBER.notes`, and holds one JSON [`Run`] after another. A crash may cut the last
//! one short, but nobody was told that this one was safe. A file is removed once all its notes are stored. Until
//! then some may be delivered again, which their numbers make harmless.

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread;

use leasehold_model::Token;
use leasehold_wire::Note;
use serde::{Deserialize, Serialize};

use super::event::{Event, Events};
use super::folder::{Folder, list, results_in};
use super::results::remove;

pub(super) const NOTES: &str = "notes";
/// A file of this size takes no more, so that it can go even if the server never quite catches up.
const FILE_BYTES: u64 = 4 << 20;

/// Consecutive notes of one attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Run {
    pub token: Token,
    /// The number of the first.
    pub first: u64,
    pub notes: Vec<Note>,
}

impl Run {
    /// The number that follows its last.
    fn end(&self) -> u64 {
        self.first + self.notes.len() as u64
    }
}

enum Command {
    Append(Run),
    Trim(Token, u64),
}

pub(super) struct Journal {
    /// An attempt has one append under way at a time.
    commands: mpsc::Sender<Command>,
    thread: thread::JoinHandle<()>,
}

impl Journal {
    /// Gives the notes that earlier incarnations left, in one run for each attempt.
    pub fn start(folder: &Folder, events: Events) -> io::Result<(Self, Vec<Run>)> {
        let mut files = Files::new(folder);
        let inherited = files.load();
        let (commands, inbox) = mpsc::channel();
        let builder = thread::Builder::new().name("leasehold-journal".into());
        Ok((Self { commands, thread: builder.spawn(move || files.serve(&inbox, &events))? }, inherited))
    }

    /// Leads to an [`Event::Journaled`].
    pub fn append(&self, run: Run) {
        let _ = self.commands.send(Command::Append(run));
    }

    /// An attempt's notes up to this one are no longer needed.
    pub fn trim(&self, token: Token, last: u64) {
        let _ = self.commands.send(Command::Trim(token, last));
    }

    /// Carries out what has been asked.
    pub fn finish(self) {
        drop(self.commands);
        let _ = self.thread.join();
    }
}

struct Files {
    folder: PathBuf,
    incarnation: u64,
    created: u64,
    /// For each file, the attempts that still need it, and the [end](Run::end) of their notes in it.
    needs: BTreeMap<PathBuf, BTreeMap<Token, u64>>,
    /// The file that takes the next append.
    open: Option<(PathBuf, File)>,
    is_failing: bool,
}

impl Files {
    fn new(folder: &Folder) -> Self {
        let (incarnation, folder) = (folder.incarnation(), folder.path().into());
        Self { folder, incarnation, created: 0, needs: BTreeMap::new(), open: None, is_failing: false }
    }

    fn load(&mut self) -> Vec<Run> {
        let mut all = Vec::new();
        // The saver complains if the folder cannot be listed.
        for (_, path) in list(&self.folder, NOTES).unwrap_or_default() {
            match read(&path) {
                Ok(runs) => {
                    self.note_needs(&path, &runs);
                    all.extend(runs);
                }
                Err(error) => tracing::warn!("cannot read {}: {error}", path.display()),
            }
        }
        self.remove_unneeded();
        merge(all)
    }

    fn serve(mut self, inbox: &mpsc::Receiver<Command>, events: &Events) {
        while let Ok(first) = inbox.recv() {
            let (mut runs, mut trims) = (Vec::new(), Vec::new());
            for command in std::iter::once(first).chain(inbox.try_iter()) {
                match command {
                    Command::Append(run) => runs.push(run),
                    Command::Trim(token, last) => trims.push((token, last)),
                }
            }
            if !runs.is_empty() {
                let tokens = runs.iter().map(|run| run.token).collect();
                events.send(Event::Journaled { tokens, succeeded: self.append(&runs) });
            }
            trims.into_iter().for_each(|(token, last)| self.trim(token, last));
            self.remove_unneeded();
        }
    }

    fn append(&mut self, runs: &[Run]) -> bool {
        let written = self.write(runs);
        if let Err(error) = &written
            && !self.is_failing
        {
            let folder = self.folder.display();
            tracing::warn!("cannot keep saves in {folder}: {error}; they wait for a server instead");
        }
        self.is_failing = written.is_err();
        written.is_ok()
    }

    /// A file that has failed is not written again, since nothing after a torn run could be read.
    fn write(&mut self, runs: &[Run]) -> io::Result<()> {
        let (path, file) = match self.open.take() {
            Some(open) => open,
            None => self.create()?,
        };
        let mut buffer = BufWriter::new(&file);
        for run in runs {
            serde_json::to_writer(&mut buffer, run)?;
            buffer.write_all(b"\n")?;
        }
        buffer.into_inner().map_err(io::IntoInnerError::into_error)?.sync_data()?;
        self.note_needs(&path, runs);
        if file.metadata().is_ok_and(|metadata| metadata.len() < FILE_BYTES) {
            self.open = Some((path, file));
        }
        Ok(())
    }

    fn create(&mut self) -> io::Result<(PathBuf, File)> {
        let folder = results_in(&self.folder);
        loop {
            self.created += 1;
            let path = folder.join(format!("{}-{}.{NOTES}", self.incarnation, self.created));
            let file = match OpenOptions::new().append(true).create_new(true).mode(0o600).open(&path) {
                // The numbers start again if the worker's identity was lost.
                Err(error) if error.kind() == ErrorKind::AlreadyExists => continue,
                opened => opened?,
            };
            self.needs.insert(path.clone(), BTreeMap::new());
            File::open(folder)?.sync_all()?;
            return Ok((path, file));
        }
    }

    fn note_needs(&mut self, path: &Path, runs: &[Run]) {
        self.needs.entry(path.into()).or_default().extend(runs.iter().map(|run| (run.token, run.end())));
    }

    fn trim(&mut self, token: Token, last: u64) {
        for needs in self.needs.values_mut() {
            if needs.get(&token).is_some_and(|&end| end <= last.saturating_add(1)) {
                needs.remove(&token);
            }
        }
    }

    fn remove_unneeded(&mut self) {
        self.needs.retain(|path, needs| {
            if needs.is_empty() {
                self.open.take_if(|(open, _)| open == path);
                remove(path);
            }
            !needs.is_empty()
        });
    }
}

/// The runs in a file, up to any that is torn. A file that has just been removed has none.
pub(super) fn read(path: &Path) -> io::Result<Vec<Run>> {
    let bytes = match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        read => read?,
    };
    let mut runs = Vec::new();
    for run in serde_json::Deserializer::from_slice(&bytes).into_iter::<Run>() {
        match run {
            Ok(run) if (1..u64::MAX / 2).contains(&run.first) => runs.push(run),
            Err(error) if error.is_eof() => break,
            _ => {
                tracing::warn!("the end of {} cannot be read, so its steps may run again", path.display());
                break;
            }
        }
    }
    Ok(runs)
}

/// Joins the runs of each attempt. They overlap where an append was repeated. What comes before a gap is stored
/// already, since the holder skips no other notes.
pub(super) fn merge(mut runs: Vec<Run>) -> Vec<Run> {
    runs.sort_by_key(|run| (run.token, run.first));
    let mut merged: Vec<Run> = Vec::new();
    for run in runs {
        match merged.last_mut().filter(|earlier| earlier.token == run.token) {
            Some(earlier) if run.first <= earlier.end() => {
                let repeated = (earlier.end() - run.first) as usize;
                earlier.notes.extend(run.notes.into_iter().skip(repeated));
            }
            Some(earlier) => *earlier = run,
            None => merged.push(run),
        }
    }
    merged
}

#[cfg(test)]
mod tests {
    use std::ops::RangeInclusive;

    use leasehold_model::{Json, Saved, SavedKind, TaskId, Timestamp};

    use super::*;

    fn run(task: u64, numbers: RangeInclusive<u64>) -> Run {
        let token = Token { task: TaskId::new(task, 0), attempt: 1, secret: [7; 16] };
        let first = *numbers.start();
        Run { token, first, notes: numbers.map(|it| Note::Emit(Json::from_value(&it).unwrap())).collect() }
    }

    fn count_files(folder: &Folder) -> usize {
        fs::read_dir(results_in(folder.path())).unwrap().count()
    }

    #[test]
    fn notes_pass_to_the_next_incarnation_until_they_are_stored() {
        let path = tempfile::tempdir().unwrap();
        let folder = Folder::open(&path).unwrap();
        let start = || Journal::start(&folder, Events::default()).unwrap();
        let (journal, _) = start();
        // Of the second attempt's notes, 3 and 4 were stored without the journal.
        for run in [run(1, 1..=2), run(2, 1..=2), run(1, 2..=4), run(2, 5..=5), run(1, 5..=5)] {
            journal.append(run);
        }
        journal.finish();

        let (journal, inherited) = start();
        assert_eq!(inherited, [run(1, 1..=5), run(2, 5..=5)]);
        journal.trim(inherited[0].token, 5);
        journal.trim(inherited[1].token, 4);
        journal.finish();
        assert_eq!(count_files(&folder), 1);

        let (journal, inherited) = start();
        inherited.iter().for_each(|run| journal.trim(run.token, 5));
        journal.finish();
        assert_eq!(count_files(&folder), 0);
    }

    #[test]
    fn a_server_that_stays_one_note_behind_does_not_let_the_journal_grow() {
        let path = tempfile::tempdir().unwrap();
        let folder = Folder::open(&path).unwrap();
        let mut files = Files::new(&folder);
        let large = Note::Emit(Json::from_value(&"x".repeat(1 << 20)).unwrap());
        for number in 1..=13 {
            let run = Run { notes: vec![large.clone()], ..run(1, number..=number) };
            assert!(files.append(std::slice::from_ref(&run)));
            files.trim(run.token, number - 1);
            files.remove_unneeded();
            assert_eq!(count_files(&folder), 1);
        }
        assert_eq!(Files::new(&folder).load()[0].first, 13);
    }

    #[test]
    fn an_append_that_fails_says_so_and_the_next_may_succeed() {
        let path = tempfile::tempdir().unwrap();
        let folder = Folder::open(&path).unwrap();
        let mut files = Files::new(&folder);
        fs::remove_dir(results_in(folder.path())).unwrap();
        assert!(!files.append(&[run(1, 1..=1)]));
        fs::create_dir(results_in(folder.path())).unwrap();
        assert!(files.append(&[run(1, 1..=2)]));
        assert_eq!(Files::new(&folder).load(), [run(1, 1..=2)]);
    }

    /// Folders outlive upgrades, so every later version must read this.
    #[test]
    fn a_file_that_is_cut_anywhere_gives_the_runs_that_are_whole() {
        const FIRST: &str =
            r#"{"token":"t1-000000.1.07070707070707070707070707070707","first":1,"notes":[{"emit":1}]}"#;
        const SECOND: &str = r#"{"token":"t1-000000.1.07070707070707070707070707070707","first":2,"notes":[{"save":
            {"name":"a","kind":"step","value":[1, 2],"bytes":6,"attempt":1,
            "started_at":"1970-01-01T00:00:00Z","saved_at":"1970-01-01T00:00:00Z"}}]}"#;
        let (text, file) = (format!("{FIRST}\n{SECOND}"), tempfile::NamedTempFile::new().unwrap());
        let step = Saved::new("a".into(), SavedKind::Step, 1, Timestamp::EPOCH);
        let step = Note::Save(step.with_value(Json::from_text("[1, 2]".into()).ok()));
        let runs = [run(1, 1..=1), Run { notes: vec![step], ..run(1, 2..=2) }];
        for length in 0..=text.len() {
            let whole = usize::from(length >= FIRST.len()) + usize::from(length == text.len());
            for padding in ["", "\0\0\0"] {
                fs::write(&file, format!("{}{padding}", &text[..length])).unwrap();
                assert_eq!(read(file.path()).unwrap(), runs[..whole], "{length}");
            }
        }
    }
}
