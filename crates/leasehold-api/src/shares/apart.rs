//! Work that runs in a task of its own, and goes on to its end even if whoever waits for it is dropped.
//!
//! Each type that is spawned has tokio's machinery for tasks compiled anew. So the work and its value travel in boxes.

use std::any::Any;

use futures_util::future::BoxFuture;
use tokio::task::JoinHandle;

type Value = Box<dyn Any + Send>;

/// The value of a future that must not be cut short.
pub(crate) async fn to_its_end<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    unboxed(joined(spawn(Box::pin(async { Box::new(work.await) as Value }))).await)
}

/// The value of work that blocks or computes for long, done away from the threads that serve requests.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    unboxed(joined(spawn_blocking(Box::new(|| Box::new(work())))).await)
}

fn spawn(work: BoxFuture<'static, Value>) -> JoinHandle<Value> {
    tokio::spawn(work)
}

fn spawn_blocking(work: Box<dyn FnOnce() -> Value + Send>) -> JoinHandle<Value> {
    tokio::task::spawn_blocking(work)
}

async fn joined(task: JoinHandle<Value>) -> Value {
    match task.await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down.
        Err(Err(_)) => std::future::pending().await,
    }
}

fn unboxed<T: 'static>(value: Value) -> T {
    *value.downcast().expect("it was boxed as this type")
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn work_goes_on_when_its_caller_is_dropped() {
        let ((go, may_go), (done, is_done)) = (oneshot::channel(), oneshot::channel());
        let waiting = to_its_end(async { done.send(may_go.await) });
        assert!(waiting.now_or_never().is_none());
        go.send(7).unwrap();
        assert_eq!(is_done.await, Ok(Ok(7)));
    }

    #[tokio::test]
    #[should_panic(expected = "from the work")]
    async fn a_panic_reaches_the_caller() {
        blocking(|| panic!("from the work")).await
    }
}
