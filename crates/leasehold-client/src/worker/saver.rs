//! The thread that keeps results in the worker's folder, so that a slow disk holds up no heartbeat.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::{fs, thread};

use leasehold_model::Token;
use leasehold_wire::Ending;

use super::event::{Event, Events};
use super::folder::{Folder, UNFINISHED, list, results_in, set_aside};
use super::results::{self, RESULTS, Saved};

enum Command {
    Save(Saved),
    Forget(Token),
}

pub(super) struct Saver {
    /// At most two commands for each result that the worker holds.
    commands: mpsc::Sender<Command>,
    thread: thread::JoinHandle<()>,
}

impl Saver {
    /// Takes the folder over, and gives the results that earlier incarnations left in it.
    pub fn start(folder: Folder, events: Events) -> io::Result<(Self, Vec<Saved>)> {
        let mut files = Files { folder, homes: BTreeMap::new(), written: 0, failing: false };
        let inherited = files.load();
        let (commands, inbox) = mpsc::channel();
        let thread = thread::Builder::new()
            .name("leasehold-saver".into())
            .spawn(move || files.serve(&inbox, &events))?;
        Ok((Self { commands, thread }, inherited))
    }

    /// Leads to an [`Event::Saved`], unless the result is forgotten first.
    pub fn save(&self, result: Saved) {
        let _ = self.commands.send(Command::Save(result));
    }

    pub fn forget(&self, token: Token) {
        let _ = self.commands.send(Command::Forget(token));
    }

    /// Carries out what has been asked, and unlocks the folder.
    pub fn finish(self) {
        drop(self.commands);
        let _ = self.thread.join();
    }
}

struct Files {
    folder: Folder,
    /// The file of each result. A file goes when its last entry here does.
    homes: BTreeMap<Token, Arc<PathBuf>>,
    written: u64,
    failing: bool,
}

impl Files {
    fn load(&mut self) -> Vec<Saved> {
        for entry in fs::read_dir(results_in(self.folder.path())).into_iter().flatten().flatten() {
            if entry.path().extension().is_some_and(|extension| extension == UNFINISHED) {
                results::remove(&entry.path());
            }
        }
        let files = list(self.folder.path(), RESULTS).unwrap_or_else(|error| {
            tracing::warn!("cannot list the results in {}: {error}", self.folder.path().display());
            Vec::new()
        });
        let mut inherited = Vec::new();
        for (_, path) in files {
            match results::read(&path) {
                Ok(mut results) => {
                    results.retain(|saved| !self.homes.contains_key(&saved.report.token));
                    self.house(path, &results);
                    inherited.append(&mut results);
                }
                Err(error) if error.kind() == ErrorKind::InvalidData => set_aside(&path, &error),
                Err(error) => tracing::warn!("cannot read {}: {error}", path.display()),
            }
        }
        inherited
    }

    fn serve(mut self, inbox: &mpsc::Receiver<Command>, events: &Events) {
        while let Ok(first) = inbox.recv() {
            let mut due = BTreeMap::new();
            for command in std::iter::once(first).chain(inbox.try_iter()) {
                match command {
                    Command::Save(saved) => drop(due.insert(saved.report.token, saved)),
                    Command::Forget(token) => {
                        due.remove(&token);
                        self.homes.remove(&token).into_iter().for_each(release);
                    }
                }
            }
            // A worker of the first release sets a whole file aside if one ending in it is new to it.
            let is_new = |saved: &Saved| {
                matches!(saved.report.ending, Ending::Suspended(_) | Ending::Postponed { .. })
            };
            let files: (Vec<_>, Vec<_>) = due.into_values().partition(is_new);
            for results in [files.0, files.1].into_iter().filter(|results| !results.is_empty()) {
                let tokens = results.iter().map(|saved| saved.report.token).collect();
                events.send(Event::Saved { tokens, succeeded: self.write(&results) });
            }
        }
    }

    fn write(&mut self, results: &[Saved]) -> bool {
        // The numbers start again if the worker's identity was lost.
        let path = loop {
            self.written += 1;
            let path = results::path(self.folder.path(), self.folder.incarnation(), self.written);
            if !path.exists() {
                break path;
            }
        };
        let written = results::write(&path, results);
        match &written {
            Ok(()) => self.house(path, results),
            Err(_) if self.failing => {}
            Err(error) => tracing::warn!(
                "cannot save results in {}: {error}; they are lost if the worker dies before a server has them",
                self.folder.path().display()
            ),
        }
        self.failing = written.is_err();
        written.is_ok()
    }

    fn house(&mut self, path: PathBuf, results: &[Saved]) {
        let path = Arc::new(path);
        self.homes.extend(results.iter().map(|saved| (saved.report.token, path.clone())));
        release(path);
    }
}

fn release(file: Arc<PathBuf>) {
    if let Some(path) = Arc::into_inner(file) {
        results::remove(&path);
    }
}

#[cfg(test)]
mod tests {
    use leasehold_model::TaskId;
    use leasehold_wire::Report;

    use super::*;

    fn saved(seq: u64) -> Saved {
        let token = Token { task: TaskId::new(seq, 0), attempt: 1, secret: [0; 16] };
        Saved { report: Report { token, ending: Ending::TimedOut, usage: None }, log: Vec::new(), kept: None }
    }

    #[test]
    fn results_pass_to_the_next_incarnation_until_they_are_forgotten() {
        let path = tempfile::tempdir().unwrap();
        let start = || Saver::start(Folder::open(&path).unwrap(), Events::default()).unwrap();
        let (saver, _) = start();
        saver.save(saved(1));
        saver.save(saved(2));
        saver.finish();
        fs::write(results::path(path.path(), 1, 99), "{\"version\":1,").unwrap();
        fs::write(results_in(path.path()).join("1-100.unfinished"), "{").unwrap();

        let (saver, mut inherited) = start();
        inherited.sort_by_key(|saved| saved.report.token);
        assert_eq!(inherited, [saved(1), saved(2)]);
        inherited.iter().for_each(|saved| saver.forget(saved.report.token));
        saver.finish();
        let left = fs::read_dir(results_in(path.path())).unwrap().map(|entry| entry.unwrap().file_name());
        assert_eq!(left.collect::<Vec<_>>(), ["1-99.corrupt"]);
    }
}
