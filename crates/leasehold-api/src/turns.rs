//! Keeping costly work off the threads that carry heartbeats.

use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

/// A body larger than this is read off the threads that carry heartbeats.
const PARSED_IN_PLACE: usize = 512 << 10;
/// Each may take a core, and a small job may expand to hundreds of megabytes.
const PARSED_AT_ONCE: usize = 4;

/// Runs the reader of a body of this many bytes.
pub(crate) async fn parse<T: Send + 'static>(bytes: usize, read: impl FnOnce() -> T + Send + 'static) -> T {
    if bytes <= PARSED_IN_PLACE {
        return read();
    }
    static TURNS: Semaphore = Semaphore::const_new(PARSED_AT_ONCE);
    let turn = TURNS.acquire().await;
    joined(tokio::task::spawn_blocking(move || {
        let _turn = turn;
        read()
    }))
    .await
}

/// The value of a task, which goes on to its end even if this future is dropped.
pub(crate) async fn joined<T>(task: JoinHandle<T>) -> T {
    match task.await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down.
        Err(Err(_)) => std::future::pending().await,
    }
}
