//! The verbs of a handler's [`Context`]: the types of Rust over the JSON of [`Verbs`].

use std::fmt;
use std::time::Duration;

use leasehold_model::{Json, TaskId, TaskSpec, code};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::context::Context;
use super::error::HandlerError;
use super::verbs::{Begun, Verbs};

tokio::task_local! {
    /// Set while the work of a step is being polled.
    static IN_STEP: ();
}

/// # Keeping progress
///
/// An attempt always starts from the top, and can read what earlier attempts saved. Things are found by name and never
/// by position, so the handler may change while a task is under way.
///
/// To wait is to end the attempt. Once it has done nothing but [`sleep`](Self::sleep), [`receive`](Self::receive) or
/// [`join`](Self::join) for two seconds, the handler's future is dropped and the task waits without a slot. Only a step
/// that is under way prevents that, so put any work that runs beside a wait in a step, and no long wait inside one.
///
/// A name belongs to one verb, and only `save` may use it twice in an attempt. A value has at most 1 MiB of JSON.
/// A task with `hedge_after` can use none of these.
impl Context {
    /// Gives the result that is saved under the name. If there is none, it runs `work` and saves what that gives. An
    /// error is not saved, and leaves the name free for another try.
    ///
    /// The work runs again if the worker dies before the save. The result always passes through JSON, so that the
    /// first attempt sees what later ones will.
    ///
    /// ```
    /// # use leasehold_client::{Context, HandlerError};
    /// # async fn ask_model(prompt: &str) -> std::io::Result<String> { Ok(prompt.into()) }
    /// async fn refine(context: Context, mut draft: String) -> Result<String, HandlerError> {
    ///     for round in 0..20 {
    ///         draft = context.step(format!("round/{round}"), || async { Ok(ask_model(&draft).await?) }).await?;
    ///     }
    ///     Ok(draft)
    /// }
    /// # fn serve(worker: leasehold_client::WorkerBuilder) { worker.handle(leasehold_client::Kind::new("a"), refine); }
    /// ```
    pub async fn step<T, Fut>(
        &self,
        name: impl AsRef<str>,
        work: impl FnOnce() -> Fut,
    ) -> Result<T, HandlerError>
    where
        T: Serialize + DeserializeOwned,
        Fut: Future<Output = Result<T, HandlerError>>,
    {
        let name = name.as_ref();
        let begun = match IN_STEP.try_with(|()| ()) {
            Ok(()) => self.verbs().begin_inner_step(name).await,
            Err(_) => self.verbs().begin_step(name).await,
        };
        let result = match begun.map_err(HandlerError::refused)? {
            Begun::Saved(result) => result,
            Begun::Run(step) => {
                let result = IN_STEP.scope((), work()).await?;
                let result = to_json(&result, format_args!("the result of the step {name:?}"))?;
                step.finish(result.clone()).await.map_err(HandlerError::refused)?;
                result
            }
        };
        self.read_saved(&result, "the result of the step", name)
    }

    /// Saves a value in place of the one that has its name, such as a checkpoint.
    ///
    /// Like a step, it returns when a server has committed it. If none answers promptly, it returns when the value is
    /// in the worker's [folder](crate::WorkerBuilder::dir), from where it is delivered later.
    ///
    /// ```
    /// # use leasehold_client::{Context, HandlerError};
    /// # async fn copy_page(page: u32) -> std::io::Result<()> { Ok(()) }
    /// async fn copy(context: Context, pages: u32) -> Result<(), HandlerError> {
    ///     for page in context.load("next").await?.unwrap_or(0)..pages {
    ///         copy_page(page).await?;
    ///         context.save("next", &(page + 1)).await?;
    ///         context.progress(f64::from(page + 1) / f64::from(pages), "copying")?;
    ///     }
    ///     Ok(())
    /// }
    /// # fn serve(worker: leasehold_client::WorkerBuilder) { worker.handle(leasehold_client::Kind::new("a"), copy); }
    /// ```
    pub async fn save<T: Serialize + ?Sized>(
        &self,
        name: impl AsRef<str>,
        value: &T,
    ) -> Result<(), HandlerError> {
        let name = name.as_ref();
        let value = to_json(value, format_args!("the value of {name:?}"))?;
        self.verbs().save(name, value).await.map_err(HandlerError::refused)
    }

    /// Gives the value, the step's result or the message that is saved under the name.
    pub async fn load<T: DeserializeOwned>(&self, name: impl AsRef<str>) -> Result<Option<T>, HandlerError> {
        let name = name.as_ref();
        let value = self.verbs().load(name).await.map_err(HandlerError::refused)?;
        value.map(|value| self.read_saved(&value, "the value of", name)).transpose()
    }

    /// As [`save`](Self::save), with copies of the files that these paths and globs name: a large checkpoint.
    ///
    /// They are in the task's [folder](Self::files), or if it has none in the process's working folder. While a server
    /// is there, this returns once it has them.
    ///
    /// ```
    /// # use leasehold_client::{Context, HandlerError};
    /// # async fn train_one_epoch(folder: Option<&std::path::Path>) -> std::io::Result<()> { Ok(()) }
    /// async fn train(context: Context, epochs: u32) -> Result<(), HandlerError> {
    ///     for epoch in context.load_files("model").await?.unwrap_or(0)..epochs {
    ///         train_one_epoch(context.files()).await?;
    ///         context.save_files("model", &(epoch + 1), ["weights/"]).await?;
    ///     }
    ///     Ok(())
    /// }
    /// # fn serve(worker: leasehold_client::WorkerBuilder) { worker.handle(leasehold_client::Kind::new("a"), train); }
    /// ```
    pub async fn save_files<T: Serialize + ?Sized>(
        &self,
        name: impl AsRef<str>,
        value: &T,
        paths: impl IntoIterator<Item: Into<String>>,
    ) -> Result<(), HandlerError> {
        let (name, paths) = (name.as_ref(), Vec::from_iter(paths.into_iter().map(Into::into)));
        let value = to_json(value, format_args!("the value of {name:?}"))?;
        self.verbs().save_files(name, value, &paths, &here()).await.map_err(HandlerError::refused)
    }

    /// As [`load`](Self::load), and it puts back the files that were saved with the value.
    pub async fn load_files<T: DeserializeOwned>(
        &self,
        name: impl AsRef<str>,
    ) -> Result<Option<T>, HandlerError> {
        let name = name.as_ref();
        let value = self.verbs().load_files(name, &here()).await.map_err(HandlerError::refused)?;
        value.map(|value| self.read_saved(&value, "the value of", name)).transpose()
    }

    /// Waits until this long after the first attempt to come here did.
    pub async fn sleep(&self, name: impl AsRef<str>, duration: Duration) -> Result<(), HandlerError> {
        self.verbs().sleep(name.as_ref(), duration).await.map_err(HandlerError::refused)
    }

    /// Takes the oldest message of the topic, and waits for one if there is none. It gives nothing if the time is up
    /// first. Either answer is saved under the name.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use leasehold_client::{Context, HandlerError};
    /// async fn is_approved(context: &Context) -> Result<bool, HandlerError> {
    ///     let three_days = Duration::from_secs(3 * 24 * 3600);
    ///     Ok(context.receive("first approval", "approval", Some(three_days)).await?.unwrap_or(false))
    /// }
    /// ```
    pub async fn receive<T: DeserializeOwned>(
        &self,
        name: impl AsRef<str>,
        topic: &str,
        timeout: Option<Duration>,
    ) -> Result<Option<T>, HandlerError> {
        Ok(self.receive_any(name, &[topic], timeout).await?.map(|(_, message)| message))
    }

    /// The same for the oldest message of several topics, which comes with its topic.
    ///
    /// Prefer this to a `select!` between receives, whose winner is not saved and may differ in the next attempt.
    pub async fn receive_any<T: DeserializeOwned>(
        &self,
        name: impl AsRef<str>,
        topics: &[&str],
        timeout: Option<Duration>,
    ) -> Result<Option<(String, T)>, HandlerError> {
        let name = name.as_ref();
        if topics.is_empty() {
            let message = format!("the receive {name:?} has no topic: give it at least one");
            return Err(HandlerError::final_with(code::INVALID, message));
        }
        let topics: Vec<String> = topics.iter().map(|&topic| topic.into()).collect();
        let received = self.verbs().receive(name, &topics, timeout).await.map_err(HandlerError::refused)?;
        let Some((topic, message)) = received else { return Ok(None) };
        Ok(Some((topic, self.read_saved(&message, "the message of", name)?)))
    }

    /// Submits a child, once for this name, and gives its id. It has this task's tenant, and by default its queue.
    /// Paths among its `files` are read as [`save_files`](Self::save_files) reads them.
    ///
    /// ```
    /// # use leasehold_client::{Context, HandlerError, Kind};
    /// const COUNT_WORDS: Kind<String, usize> = Kind::new("count-words");
    ///
    /// async fn count_all(context: Context, paths: Vec<String>) -> Result<usize, HandlerError> {
    ///     let mut children = Vec::new();
    ///     for (index, path) in paths.iter().enumerate() {
    ///         children.push(context.spawn(format!("count/{index}"), COUNT_WORDS.task(path)).await?);
    ///     }
    ///     Ok(context.join::<usize>(&children).await?.iter().sum())
    /// }
    /// # fn serve(worker: leasehold_client::WorkerBuilder) { worker.handle(Kind::new("a"), count_all); }
    /// ```
    pub async fn spawn(&self, name: impl AsRef<str>, task: TaskSpec) -> Result<TaskId, HandlerError> {
        let name = name.as_ref();
        let task = to_json(&task, format_args!("the child {name:?}"))?;
        self.verbs().spawn(name, task, &here()).await.map_err(HandlerError::refused)
    }

    /// Gives the outputs of these children, in this order, once all are final. If one did not succeed, the error
    /// has the [code](HandlerError::code) `child_failed`.
    pub async fn join<T: DeserializeOwned>(&self, children: &[TaskId]) -> Result<Vec<T>, HandlerError> {
        let outputs = self.verbs().join(children).await.map_err(HandlerError::refused)?;
        let read = |(output, child): (Json, &TaskId)| {
            output.parse().map_err(|error| {
                let message =
                    format!("the output of the child {child} is not what the handler takes: {error}");
                HandlerError::final_with(code::BAD_INPUT, message)
            })
        };
        outputs.into_iter().zip(children).map(read).collect()
    }

    /// Says how far the attempt has come, from 0 to 1, for people to see. It never waits, and it is not stored.
    pub fn progress(&self, fraction: f64, text: impl AsRef<str>) -> Result<(), HandlerError> {
        self.verbs().progress(fraction, text.as_ref()).map_err(HandlerError::refused)
    }

    /// Adds an event of at most 16 KiB for the task's end user, who follows them from a cursor.
    ///
    /// It is delivered in order with the saves, but does not wait for that. Outside a step, each attempt emits it again.
    pub async fn emit<T: Serialize + ?Sized>(&self, event: &T) -> Result<(), HandlerError> {
        let event = to_json(event, "the event")?;
        self.verbs().emit(event).await.map_err(HandlerError::refused)
    }

    /// Waits until a server has committed all that the attempt has saved and emitted, however long an outage lasts.
    ///
    /// Call it before an effect that must not happen unless those saves would outlive this worker's machine.
    pub async fn sync(&self) -> Result<(), HandlerError> {
        self.verbs().sync().await.map_err(HandlerError::refused)
    }

    fn verbs(&self) -> &Verbs {
        &self.execution().context
    }

    fn read_saved<T: DeserializeOwned>(
        &self,
        json: &Json,
        what: &str,
        name: &str,
    ) -> Result<T, HandlerError> {
        json.parse().map_err(|error| {
            let message = format!(
                "{what} {name:?} is saved in a form that the handler does not take: {error}; accept that form, \
                 use another name, or retry the task with --forget {name:?}"
            );
            HandlerError::final_with(code::BAD_INPUT, message)
        })
    }
}

fn here() -> std::path::PathBuf {
    std::env::current_dir().unwrap_or_else(|_| ".".into())
}

pub(super) fn to_json<T: Serialize + ?Sized>(
    value: &T,
    what: impl fmt::Display,
) -> Result<Json, HandlerError> {
    Json::from_value(value).map_err(|error| {
        HandlerError::final_with(code::HANDLER_ERROR, format!("{what} has no JSON form: {error}"))
    })
}
