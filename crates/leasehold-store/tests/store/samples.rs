//! A store of each schema version, written by the release that made it, must open and read whole.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use leasehold_model::{EventType, Failure, JobState, Outcome, Saved, SavedKind, TaskState};
use leasehold_record::{
    About, AttemptEnd, AttemptRecord, Batch, Cause, Course, EntryKind, EntryWrite, EventRecord, Firing,
    Interests, JobProgress, JobWrite, Progress, Receipt, RequestRecord, Source, Suspension, TaskWrite,
    TreeUse, TreeUser, Turn,
};
use leasehold_store::{Criteria, FeedFilter, Store, TaskFilter};
use leasehold_testkit::Postgres;
use leasehold_wire::StopReason;
use serde_json::json;

use crate::files::named_trees;
use crate::fixtures::*;
use crate::kept::{Edit, Kept};
use crate::model::Model;
use crate::place::{Active, Place, eventually};

const SQLITE_FILES: [&str; 2] = ["state.db", "logs.db"];
const LOG: &[u8] = b"some output\n\0\xff";

/// The current version is the number of migrations.
fn current_version() -> usize {
    fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("schema/postgres")).unwrap().count()
}

pub fn folder(version: usize) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/samples/{version}"))
}

/// What every sample holds: each stored field, set. What a later version adds here must be left out
/// for the samples before it.
fn contents(version: usize) -> [Batch; 2] {
    let (date, is_backfill) = ((version > 1).then(|| "2027-01-15".into()), version > 1);
    let firing =
        Some(Arc::new(Firing { schedule: "nightly".into(), at: at(1_800_000_000_000), date, is_backfill }));
    let error = Some(Failure::new("exit_status", "nul \0 and ünïcode"));
    let mut full = record(
        1,
        r#"{"run": ["echo", "hi"], "input": {"a": [1, "\u0000"] }, "env": {"A": "1"}, "workdir": "/w", "name": "n",
            "queue": "q", "tenant": "t", "priority": -3, "delay": "1s", "timeout": "1h", "retries": 2,
            "backoff": "2s", "lost_retries": 1, "exclusive": true, "key": "k", "serial": "s", "meta": {"m": "v"},
            "resources": {"cpu": 0.5, "memory": "4GiB"}, "labels": {"os": "linux"}, "limits": ["l"],
            "hedge_after": "5m", "at": "2030-01-01T00:00:00Z"}"#,
    );
    full.origin.firing = firing.clone();
    let failed = AttemptRecord {
        grantee: None,
        poll: None,
        devices: BTreeMap::from([("gpu".into(), vec!["0".into(), "1".into()])]),
        end: Some(AttemptEnd {
            outcome: Outcome::Failed,
            at: at(1),
            exit_code: Some(-2),
            error: error.clone(),
            admitted: false,
            usage: None,
        }),
        ..attempt(1, None)
    };
    let stopping = Progress {
        state: TaskState::Cancelled,
        not_before: Some(at(7)),
        failures: 1,
        losses: 2,
        attempts: [AttemptRecord { stopping: Some(StopReason::Cancelled), ..attempt(2, None) }].into(),
        error: error.map(Box::new),
        output_weight: 0,
        finished_at: Some(at(8)),
        course: Course::PLAIN,
    };
    let mut member = in_job(1, plain(70_000));
    member.origin.item = Some(json("[1]"));
    let mut keyed_job = job(1, "default", Some("k"));
    keyed_job.record.firing = firing;

    let states = [TaskState::Waiting, TaskState::Ready, TaskState::Failed, TaskState::Skipped];
    let others = (2..).zip(states).map(|(seq, state)| create(plain(seq), Progress::new(state)));
    let mut first = Batch {
        jobs: vec![
            create_job(keyed_job, job_progress(JobState::Running, 0)),
            create_job(job(2, "t", None), job_progress(JobState::Cancelled, 9)),
        ],
        requests: vec![
            request("a", 5),
            RequestRecord {
                overtook: true,
                receipt: Receipt::Job { id: job_id(1), duplicate: true },
                ..request("b", 6)
            },
        ],
        entries: [EntryKind::Pause, EntryKind::Limit]
            .map(|kind| EntryWrite { kind, name: "q".into(), body: Some("{}".into()) })
            .into(),
        ..tasks(
            [create(full.clone(), running())]
                .into_iter()
                .chain(others)
                .chain([create(member.clone(), running())]),
        )
    };
    let mut second = tasks([
        TaskWrite { archived: vec![failed], ..change(&full, &running(), stopping) },
        TaskWrite { output: Some(json(r#""\u0000""#)), ..change(&member, &running(), succeeded(9)) },
    ]);
    if version == 1 {
        // Its jobs' tasks have specs of their own, and its plans count as revision 0.
        first.tasks.last_mut().unwrap().created.as_mut().unwrap().source = Source::Own(member.spec);
        for job in &mut first.jobs {
            (job.created.as_mut().unwrap().revision, job.plans[0].0) = (0, 0);
        }
    } else {
        add_version_2(&mut first, &mut second);
        add_waits(&mut first, &mut second);
        add_files(&mut first);
        add_events(&mut first);
    }
    [first, second]
}

/// Large specs, a plan with every kind of step and a second revision, and weights.
fn add_version_2(first: &mut Batch, second: &mut Batch) {
    let large = "x".repeat(4096);
    let edition = |run: &str| {
        plan(&json!({
            "params": {"P": "v"}, "serial": "s", "overlap": "replace", "stop_on_failure": true,
            "deadline": "4h", "meta": {"large": large}, "env": {"LARGE": large},
            "defaults": {"run": run, "input": [1], "retries": 1, "workdir": "/w", "meta": {"m": "v"}},
            "tasks": {
                "list": {"kind": "k", "input": 2},
                "items": {"each": ["a", "b"], "needs": "list", "when": "always"},
                "later": {"each": {"from": "list"}, "parallel": 2, "may_fail": "2.5%"},
                "chained": {"each": {"with": "later"}, "if": "true"},
                "matrix": {"each": {"matrix": {"V": ["3.10"]}}, "may_fail": 1},
            },
            "commit": {}, "cleanup": {"queue": "q"},
        }))
    };
    let job = NewJob::new(3, edition("first"));
    let made = job.batch(70_010, &ready());
    first.jobs.extend(made.jobs);
    first.tasks.extend(made.tasks);
    let heavy =
        record(70_020, &json!({"run": large, "env": {"A": "1"}, "meta": {"m": "v"}, "input": 1}).to_string());
    first.tasks.push(create(heavy.clone(), running()));

    let progress = JobProgress {
        expired: true,
        cause: Some(Cause::Failure(task_id(70_010))),
        turn: Turn::Unjudged,
        trace: Some(trace()),
        ..JobProgress::running(Some(at(11)))
    };
    first.jobs[0].progress.cause = Some(Cause::Overlap(job_id(2)));
    first.jobs[1].progress.cause = Some(Cause::Replaced(job_id(3)));
    first.requests.push(RequestRecord { receipt: Receipt::Backfill, ..request("c", 7) });
    let plans = vec![(2, edition("second"))];
    second.jobs.push(JobWrite { id: job_id(3), created: None, progress, plans });
    second
        .tasks
        .push(TaskWrite { revised: Some(2), ..change(&job.task(70_011, 1, Some(0)), &ready(), ready()) });
    let done = Progress { output_weight: 1, ..succeeded(9) };
    second.tasks.push(TaskWrite { output: Some(json("1")), ..change(&heavy, &running(), done) });
}

/// A suspended task with a context and a child, which is an approval. These are in version 2 too.
fn add_waits(first: &mut Batch, second: &mut Batch) {
    let suspension =
        Suspension { topics: vec!["t".into()], children: vec![70_031], spare: 1, is_postponed: true };
    let course = Course {
        deadline: Some(at(12)),
        suspension: Some(Arc::new(suspension)),
        suspensions: 6,
        last_suspended: 6,
        has_context: true,
        has_saved: true,
        has_children: true,
        passes_down: true,
        keeps_turn: true,
        is_unjudged: true,
        has_outdated_message: true,
        has_place: true,
        filed: Some(filed()),
        trace: Some(Arc::new(trace())),
    };
    let archived = (1..=6).map(|number| attempt(number, Some(Outcome::Released))).collect();
    let parent = create(plain(70_030), Progress { course, ..Progress::new(TaskState::Waiting) });
    let approval =
        record(70_031, r#"{"receive": "go", "deadline": "1d", "serial": "s", "overlap": "replace"}"#);
    first.tasks.extend([TaskWrite { archived, ..parent }, create(child_of(70_030, approval), ready())]);
    first.entries.push(EntryWrite {
        kind: EntryKind::LimitStarts,
        name: "q".into(),
        body: Some("[]".into()),
    });

    let mut edit = Edit::new(task_id(70_030), Kept::default());
    edit.save_value("forgotten", json("1"));
    first.contexts.push(edit.take_write());
    edit.forget_all();
    for &kind in SavedKind::ALL {
        let mut saved = Saved::new(kind.to_string(), kind, 3, at(14)).with_value(Some(json("[2]")));
        (saved.until, saved.topic, saved.child) = (Some(at(15)), Some("t".into()), Some(task_id(70_031)));
        (saved.started_at, saved.files) = (at(13), Some(tree(1)));
        edit.save(saved);
    }
    edit.send("a", Some(json("3")));
    edit.emit(json("4"));
    (edit.kept.totals.last_note, edit.kept.totals.last_digest) = ((6, 7), 8);
    second.contexts.push(edit.take_write());
}

/// A task with files, a use of trees, and an entry of the cache. These are in version 2 too.
fn add_files(batch: &mut Batch) {
    let spec = json!({"run": "make", "files": [{"tree": tree(1)}], "keep": ["out"], "cache": "refresh"});
    batch.tasks.push(create(record(70_040, &spec.to_string()), ready()));
    batch.uses.push(TreeUse {
        user: TreeUser::Task(70_040),
        tenant: "t".into(),
        trees: vec![tree(1), tree(2)],
    });
    batch.cache.push(cache_write("t", 3, 16));
}

/// An event, a hook, and a task with `on_failure` and `retain`. These are in version 2 too.
fn add_events(batch: &mut Batch) {
    let spec = json!({"kind": "k", "name": "told", "on_failure": {"run": "page"}, "retain": "40d"});
    batch.tasks.push(create(record(70_050, &spec.to_string()), ready()));
    batch.events.push(EventRecord {
        kind: EventType::AttemptLost,
        at: at(17),
        tenant: Some("default".into()),
        about: About::Attempt(task_id(70_050), None, 1, "w".into()),
        error: Some(Box::new(Failure::new("worker_died", "gone"))),
    });
    batch.entries.push(EntryWrite { kind: EntryKind::Hook, name: "ops".into(), body: Some("{}".into()) });
}

async fn check_reads(store: &dyn Store, version: usize) -> Model {
    let mut model = Model::default();
    contents(version).iter().for_each(|batch| model.apply(batch));
    model.check(store).await;
    assert_eq!(store.read_log(task_id(1), 2, 0).await.unwrap()[0].data, LOG);
    // Schema 1 has not kept enough of a job to make another like it.
    assert_eq!(store.plan(job_id(1)).await.unwrap().is_some(), version > 1);
    let cached = store.cached(vec![("t".into(), tree(3))], 0).await.unwrap();
    assert_eq!(cached, [cache_write("t", 3, 16).entry.filter(|_| version > 1)]);
    assert_eq!(named_trees(store).await.len(), if version > 1 { 3 } else { 0 });
    let (interests, most_bytes) = (Interests::ALL, usize::MAX);
    let feed = FeedFilter { after: None, interests, tenant: None, limit: 10, most_bytes, with_names: true };
    let told = store.feed(feed).await.unwrap().items.into_iter().map(|event| (event.kind, event.name));
    let expected = (version > 1).then(|| (EventType::AttemptLost, Some("told".to_owned())));
    assert_eq!(Vec::from_iter(told), Vec::from_iter(expected));
    let criteria =
        Criteria { name: Some("n".into()), meta: vec![("m".into(), "v".into())], ..Criteria::default() };
    let found = store.tasks(TaskFilter { criteria, ..every_task() }).await.unwrap().items;
    assert_eq!(Vec::from_iter(found.iter().map(|task| task.record.id)), [task_id(1)]);
    model
}

async fn check(location: &str, version: usize) {
    let store = Active::open(location).await;
    let mut model = check_reads(&*store, version).await;
    let more = tasks([create(plain(70_100), ready())]);
    model.apply(&more);
    store.write(more).await;
    model.check(&*store).await;
}

/// The schema `leasehold` as SQL, without what differs from one dump to the next.
pub fn dump(server: &Postgres, url: &str, options: &[&str]) -> String {
    let output =
        server.program("pg_dump").args(["-n", "leasehold", "-O", "-d", url]).args(options).output().unwrap();
    assert!(output.status.success());
    let noise = ["--", "\\restrict", "\\unrestrict", "SET transaction_timeout"];
    let text = String::from_utf8(output.stdout).unwrap();
    let kept =
        text.lines().filter(|line| !line.is_empty() && !noise.iter().any(|start| line.starts_with(start)));
    kept.flat_map(|line| [line, "\n"]).collect()
}

#[tokio::test]
async fn every_sqlite_sample_reads_whole_and_ends_with_the_schema_of_a_new_store() {
    let schema = |place: &Place| {
        SQLITE_FILES.map(|name| {
            let connection = rusqlite::Connection::open(Path::new(&place.location).join(name)).unwrap();
            let sql = "SELECT group_concat(sql ORDER BY name) FROM sqlite_schema";
            connection.query_row(sql, [], |row| row.get::<_, String>(0)).unwrap()
        })
    };
    let new = Place::sqlite().unwrap();
    drop(new.activate().await);
    for version in 1..=current_version() {
        let place = Place::sqlite().unwrap();
        fs::create_dir(&place.location).unwrap();
        for name in SQLITE_FILES {
            fs::copy(folder(version).join(name), Path::new(&place.location).join(name)).unwrap();
        }
        // It can be read before any server has migrated it.
        let reader = leasehold_store::open_read_only(Path::new(&place.location)).await.unwrap();
        check_reads(&*reader, version).await;
        drop(reader);
        check(&place.location, version).await;
        assert_eq!(schema(&place), schema(&new));
    }
}

#[tokio::test]
async fn every_postgres_sample_reads_whole_and_ends_with_the_schema_of_a_new_store() {
    let Some(server) = Postgres::shared() else { return };
    let new = server.create_database();
    Active::open(&new).await;
    for version in 1..=current_version() {
        let url = server.create_database();
        let sample = fs::File::open(folder(version).join("postgres.sql")).unwrap();
        let restored =
            server.program("psql").args(["-Xq", "-v", "ON_ERROR_STOP=1", "-d", &url]).stdin(sample).output();
        assert!(restored.unwrap().status.success());
        check(&url, version).await;
        assert_eq!(dump(server, &url, &["--schema-only"]), dump(server, &new, &["--schema-only"]));
    }
}

/// The first batch ends up in the tallies, and the second stays in the journal.
async fn fill(location: &str, is_folded: impl Fn() -> bool) -> Active {
    let (store, [first, second]) = (Active::open(location).await, contents(current_version()));
    store.write(first).await;
    let waiting = leasehold_store::StoreError::Unavailable("no fold yet".into());
    eventually(|| std::future::ready(is_folded().then_some(()).ok_or(waiting.clone()))).await;
    store.write(second).await;
    store.append_log(task_id(1), 2, None, LOG.to_vec()).await.unwrap();
    store
}

#[tokio::test]
#[ignore = "it replaces the sample of the current version"]
async fn write_samples() {
    let (to, place) = (folder(current_version()), Place::sqlite().unwrap());
    let dir = Path::new(&place.location);
    let upto = || {
        rusqlite::Connection::open(dir.join("state.db"))?
            .query_row("SELECT upto FROM folded", [], |row| row.get(0))
    };
    let _store = fill(&place.location, || upto() == Ok(1)).await;
    let _ = fs::remove_dir_all(&to);
    leasehold_store::backup(dir, &to).await.unwrap();

    let server = Postgres::shared().unwrap();
    let url = server.create_database();
    fill(&url, || server.sql(&url, "SELECT upto FROM leasehold.folded") == "1").await;
    fs::write(to.join("postgres.sql"), dump(server, &url, &[])).unwrap();
}
