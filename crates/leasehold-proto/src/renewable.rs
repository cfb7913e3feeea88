//! A setting from a file that may be replaced while the process runs, such as a token or a certificate.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::watch;

const MOST_BYTES: u64 = 4 << 20;
/// A file system that hangs must not hold up a dial.
const READ_TIMEOUT: Duration = Duration::from_millis(250);

/// Reads a file of settings. One of over 4 MiB is an error.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    File::open(path)?.take(MOST_BYTES + 1).read_to_end(&mut content)?;
    if content.len() as u64 > MOST_BYTES {
        return Err(io::Error::other("it is over 4 MiB"));
    }
    Ok(content)
}

/// Whether reading this again makes sense, which it does not for a pipe or one of this process's descriptors.
pub fn can_read_again(path: &Path) -> bool {
    let is_descriptor = ["/dev/fd", "/dev/stdin", "/proc"].iter().any(|place| path.starts_with(place));
    !is_descriptor && path.metadata().map_or(true, |found| found.is_file())
}

/// A value that follows its file, if it has one. While that is missing or unusable, the last good value stands.
#[derive(Debug)]
pub struct Renewable<T> {
    file: Option<PathBuf>,
    parse: fn(&[u8]) -> Result<T, String>,
    state: Arc<State<T>>,
}

#[derive(Debug)]
struct State<T> {
    value: watch::Sender<T>,
    /// Held by the one read that may be under way.
    reading: Arc<tokio::sync::Mutex<()>>,
    warned: AtomicBool,
}

impl<T: Clone + Send + Sync + 'static> Renewable<T> {
    /// Reads the file. `given` is the value if there is no file, or if that is unusable now.
    /// With neither, there is no setting.
    pub fn open(
        file: Option<&Path>,
        given: Option<T>,
        parse: fn(&[u8]) -> Result<T, String>,
    ) -> Result<Option<Self>, String> {
        let value = match (file.map(|path| load(path, parse)), given) {
            (Some(Ok(value)), _) | (_, Some(value)) => value,
            (Some(Err(cause)), None) => return Err(cause),
            (None, None) => return Ok(None),
        };
        let file = file.filter(|path| can_read_again(path)).and_then(|path| std::path::absolute(path).ok());
        let state = State { value: watch::Sender::new(value), reading: Arc::default(), warned: false.into() };
        Ok(Some(Self { file, parse, state: Arc::new(state) }))
    }

    /// The value as it was last read.
    pub fn last(&self) -> T {
        self.state.value.borrow().clone()
    }

    /// The value that the file has now.
    pub async fn current(&self) -> T {
        let Some(path) = self.file.clone() else { return self.last() };
        let (state, parse) = (self.state.clone(), self.parse);
        let renew = async {
            let turn = state.reading.clone().lock_owned().await;
            tokio::task::spawn_blocking(move || {
                let loaded = load(&path, parse);
                let has_warned = state.warned.swap(loaded.is_err(), Relaxed);
                match loaded {
                    Ok(value) => drop(state.value.send_replace(value)),
                    Err(_) if has_warned => {}
                    Err(cause) => tracing::warn!("cannot use {cause}; going on with what it held before"),
                }
                drop(turn);
            })
            .await
        };
        let _ = tokio::time::timeout(READ_TIMEOUT, renew).await;
        self.last()
    }
}

fn load<T>(path: &Path, parse: fn(&[u8]) -> Result<T, String>) -> Result<T, String> {
    let content = read(path).map_err(|error| error.to_string());
    content.and_then(|content| parse(&content)).map_err(|cause| format!("{}: {cause}", path.display()))
}
