//! Whatever the readers of users' input accept reads back from the store, at their limits too.

use leasehold_model::limits::{MAP_ENTRIES, META_VALUE_BYTES, NAME_BYTES, NESTING, VALUE_BYTES};
use leasehold_model::{Failure, Outcome, ScheduleEvent, ScheduleOutcome, TaskState, read_json, read_task};
use leasehold_record::plan::Plan;
use leasehold_record::{Batch, Progress, Receipt, RequestRecord, TaskRecord, TaskWrite};
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::fixtures::*;
use crate::model::Model;
use crate::place::Place;

on_both_databases!(
    whatever_is_accepted_reads_back,
    variables_that_pass_the_readers_bound_only_together_read_back
);

/// Writes JSON by hand, since a tree would lose digits and spaces.
struct Extremes(ChaCha8Rng);

fn object(fields: impl IntoIterator<Item = (String, String)>) -> String {
    let fields: Vec<_> = fields.into_iter().map(|(name, value)| format!("{name}: {value}")).collect();
    format!("{{{}}}", fields.join(", "))
}

fn quoted(text: &str) -> String {
    serde_json::to_string(text).unwrap()
}

impl Extremes {
    fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.0.random_range(..items.len())].clone()
    }

    fn name(&mut self) -> String {
        let longest = "n".repeat(NAME_BYTES);
        quoted(self.pick(&["a", "0", "null", "1e3", "ü🦀", "\u{ffff}", "a b\"\\", &longest]))
    }

    fn text(&mut self) -> String {
        if self.0.random_ratio(1, 150) {
            return quoted(&"\u{1}".repeat(META_VALUE_BYTES));
        }
        quoted(self.pick(&["t", "true", "007", "line\nbreak\t\u{7f}\u{2028}", "\u{10ffff}"]))
    }

    fn value(&mut self) -> String {
        let depth = NESTING - self.pick(&[1, 3, 4, 5]);
        let odd = [
            "null",
            "-0",
            "1e999",
            "123456789012345678901234567890.10",
            r#""\u0000\ud800""#,
            r#"{ "a":1, "a":2 }"#,
        ];
        match self.0.random_range(0..80) {
            0 => quoted(&"v".repeat(VALUE_BYTES - 2)),
            1..20 => "[".repeat(depth) + &"]".repeat(depth),
            _ => self.pick(&odd).into(),
        }
    }

    fn duration(&mut self) -> String {
        self.pick(&[r#""1ms""#, "0.0015", r#""36500d""#, r#""36499d23h59m59s999ms""#, "3153599999.999", "0"])
            .into()
    }

    fn amount(&mut self) -> String {
        self.pick(&[
            "0.001",
            "0.0005",
            "9e15",
            "8999999999999999",
            "4503599627370.497",
            "1125899906842623.9",
            r#""7.3PiB""#,
        ])
        .into()
    }

    fn map(&mut self, value: fn(&mut Self) -> String) -> String {
        let count = self.pick(&[1, 1, 2, MAP_ENTRIES / 2]);
        object((0..count).map(|nth| (format!("\"K{nth}\""), value(self))).collect::<Vec<_>>())
    }

    /// Some of the fields that every task may have.
    fn fields(&mut self) -> Vec<(String, String)> {
        let times = ["0001-01-01T00:00:00Z", "9999-12-30T21:59:59.999999999Z", "2030-01-01T00:00:60+23:59"];
        let (time, list) = (quoted(self.pick(&times)), format!("[{}, \"\"]", self.text()));
        let all = [
            self.one_of(|own| [("run", own.text()), ("run", list), ("kind", own.name())]),
            ("input", self.value()),
            ("env", self.map(Self::text)),
            ("workdir", self.text()),
            ("queue", self.name()),
            ("priority", self.pick(&[i32::MIN, i32::MAX]).to_string()),
            self.one_of(|own| [("delay", own.duration()), ("at", time)]),
            ("timeout", self.duration()),
            ("retries", u32::MAX.to_string()),
            ("backoff", self.duration()),
            ("lost_retries", self.pick(&[0, u32::MAX]).to_string()),
            self.one_of(|own| [("exclusive", "true".into()), ("hedge_after", own.duration())]),
            ("serial", self.name()),
            ("shell", self.name()),
            ("stop_grace", self.duration()),
            ("meta", self.map(Self::text)),
            ("resources", self.map(Self::amount)),
            ("labels", self.map(Self::name)),
            ("limits", format!("[{}]", self.name())),
        ];
        let chosen = all.into_iter().enumerate().filter(|(nth, _)| *nth == 0 || self.0.random_ratio(1, 4));
        chosen.map(|(_, (name, value))| (quoted(name), value)).collect()
    }

    fn one_of<const N: usize>(
        &mut self,
        choices: impl FnOnce(&mut Self) -> [(&'static str, String); N],
    ) -> (&'static str, String) {
        let choices = choices(self);
        self.pick(&choices)
    }

    fn job(&mut self) -> String {
        let field = |name: &str, value: String| (quoted(name), value);
        let mut many = self.fields();
        many.push(field("each", format!("[{}, {}]", self.value(), self.value())));
        let tasks = object([(self.name(), object(self.fields())), field("many", object(many))]);
        object([
            field("name", self.name()),
            field("tenant", self.name()),
            field("meta", self.map(Self::text)),
            field("defaults", object(self.fields())),
            field("tasks", tasks),
        ])
    }

    /// The end of a task, with all that a worker may say.
    fn end(&mut self, task: &TaskRecord) -> TaskWrite {
        let error = Some(Failure::new("\0".repeat(1000), "\0é\"".repeat(3000)));
        let mut last = attempt(1, Some(Outcome::Failed));
        let end = last.end.as_mut().unwrap();
        (end.error, end.exit_code, end.at) = (error.clone(), Some(i32::MIN), at(self.pick(&[0, i64::MAX])));
        let finished_at = Some(at(i64::MAX));
        let progress = Progress {
            attempts: [last].into(),
            error: error.map(Box::new),
            finished_at,
            ..Progress::new(TaskState::Failed)
        };
        TaskWrite { output: Some(json(&self.value())), ..change(task, &ready(), progress) }
    }
}

async fn whatever_is_accepted_reads_back(place: &Place) {
    let (store, mut model) = (place.activate().await, Model::default());
    let mut extremes = Extremes(ChaCha8Rng::seed_from_u64(11));
    for round in 0..60 {
        let seq = model.last_task + 1;
        let mut batch = Batch::default();
        let mut made = Vec::new();
        if let Ok(job) = read_json(extremes.job().as_bytes()).and_then(|job| Plan::of(&job)) {
            let job = NewJob::new(model.last_job + 1, job.into());
            (batch, made) = (job.batch(seq, &ready()), job.tasks(seq));
        }
        let mut fields = extremes.fields();
        fields.extend(["name", "tenant"].map(|name| (quoted(name), extremes.name())));
        if let Some(spec) = read_task(object(fields).as_bytes()).ok().filter(|spec| spec.validate().is_ok()) {
            let task = TaskRecord { spec: spec.into(), ..plain(seq + made.len() as u64) };
            batch.tasks.push(create(task.clone(), ready()));
            made.push(task);
        }
        let receipt = Receipt::Trigger(ScheduleEvent::new(at(i64::MAX), ScheduleOutcome::Failed));
        batch.requests.push(RequestRecord { receipt, ..request(&round.to_string(), i64::MAX) });
        for batch in [batch, tasks(made.last().map(|task| extremes.end(task)))] {
            model.apply(&batch);
            store.write(batch).await;
        }
    }
    let (jobs, loose) = (model.last_job, model.last_task - 3 * model.last_job);
    assert!(jobs >= 10 && loose >= 20, "only {jobs} jobs and {loose} tasks were accepted");
    model.check_loads(&*store).await;
    model.check_lookups(&*store).await;
    assert_eq!(store.tasks(every_task()).await.unwrap().items.len(), model.tasks.len());
    assert_eq!(store.jobs(every_job()).await.unwrap().items.len(), model.jobs.len());
    assert_eq!(store.set_aside(), 0);
}

async fn variables_that_pass_the_readers_bound_only_together_read_back(place: &Place) {
    let store = place.activate().await;
    let env = |start: char| object((0..50_001).map(|nth| (format!("\"{start}{nth}\""), "\"\"".into())));
    let text =
        format!(r#"{{"env": {}, "tasks": {{"a": {{"run": "true", "env": {}}}}}}}"#, env('A'), env('B'));
    let job = NewJob::new(1, Plan::of(&read_json(text.as_bytes()).unwrap()).unwrap().into());
    store.write(job.batch(1, &ready())).await;
    assert_eq!(store.task(task_id(1)).await.unwrap().unwrap().record.spec.env.len(), 100_002);
    assert_eq!(store.tasks(every_task()).await.unwrap().items.len(), 1);
}
