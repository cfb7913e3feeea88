//! Start-up, dispatch and queries with a long history, against the same with next to none.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::time::{Duration, Instant};

use leasehold_client::{JobSpec, TaskState};
use leasehold_testkit::Postgres;

use crate::Result;
use crate::figures::median_of;
use crate::rig::{IDLE, Rig, Store};

/// History is made in parts, so that it is never a backlog.
const PART: usize = 200_000;
const INDEX_PATIENCE: Duration = Duration::from_secs(120);
/// Each is followed through all its pages, and finds so many tasks.
const SEARCHES: [(&str, usize); 8] = [
    ("name=needle", 1),
    ("name=none", 0),
    ("key=needle", 1),
    ("key=none", 0),
    ("meta=order=needle", 1),
    ("meta=order=none", 0),
    ("worker=bench-1", 1),
    ("worker=none", 0),
];

#[derive(clap::Args)]
pub struct Arguments {
    /// How many finished tasks to retain
    #[arg(long, value_name = "N", default_value_t = 10_000_000)]
    tasks: usize,
    /// On PostgreSQL, a transaction holds back vacuum throughout
    #[arg(long, default_value = "sqlite")]
    store: Store,
}

/// An open transaction, which ends when this is dropped and `psql` finds its input closed.
fn hold_back_vacuum(postgres: &Postgres) -> Result<std::process::Child> {
    let mut psql = postgres.program("psql");
    let mut psql =
        psql.args(["-Atq", &postgres.url()]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let sql = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT txid_current();\n";
    psql.stdin.as_mut().ok_or("no pipe")?.write_all(sql.as_bytes())?;
    BufReader::new(psql.stdout.as_mut().ok_or("no pipe")?).read_line(&mut String::new())?;
    Ok(psql)
}

pub async fn run(Arguments { tasks, store }: Arguments) -> Result<()> {
    let mut rig = Rig::on(store, &[])?;
    let _transaction = rig.postgres.as_ref().map(hold_back_vacuum).transpose()?;
    let worker = rig.idle_worker().0.queue("default").queue("rare");
    rig.add_worker(worker)?;
    // This one is `bench-1`, and runs only one task.
    let worker = rig.idle_worker().0.queue("needle");
    rig.add_worker(worker)?;

    // What the filters look for is the oldest of all, and one old task never finishes.
    let task = IDLE.task(&"x".repeat(62));
    rig.client.submit(task.clone().delay(Duration::from_secs(86_400))).await?;
    rig.submit(&task.clone().queue("rare").tenant("rare"), 100).await?;
    rig.client
        .submit(task.clone().queue("needle").name("needle").key("needle").meta("order", "needle"))
        .await?;
    let job = serde_json::json!({"tasks": {"each": {"kind": "idle", "input": "", "each": vec![0; 100]}}});
    let job = rig.client.submit_job(serde_json::from_str::<JobSpec>(&job.to_string())?).await?.id;
    rig.wait_for(TaskState::Succeeded, 201).await?;
    let paths = [
        "/v1/tasks".to_owned(),
        "/v1/tasks?state=waiting".into(),
        "/v1/tasks?state=failed".into(),
        "/v1/tasks?queue=rare".into(),
        "/v1/tasks?tenant=rare".into(),
        format!("/v1/tasks?job={job}"),
        "/v1/stats".into(),
        "/".into(),
        "/ui/tasks".into(),
    ];

    let before = measure(&mut rig, &paths)?;
    let mut finished = rig.count(TaskState::Succeeded).await?;
    while finished < tasks {
        for first in (finished..finished + PART).step_by(1000) {
            let task = |number: usize| {
                IDLE.task(&format!("{number:062}"))
                    .name(format!("n{number}"))
                    .meta("order", number.to_string())
            };
            rig.client.submit_batch((first..first + 1000).map(task)).await?;
        }
        finished += PART;
        rig.wait_for(TaskState::Succeeded, finished).await?;
    }
    let after = measure(&mut rig, &paths)?;

    println!("{store:36} {:>12} {finished:>12}", "201 finished");
    let queries = paths.iter().map(|path| format!("GET {}, ms", path.replace(&job.to_string(), "ID")));
    let queries = queries.chain(["the first search, ms", "until one takes one page, ms"].map(String::from));
    let queries = queries.chain(SEARCHES.map(|(filter, _)| format!("all of {filter}, ms")));
    let names =
        ["start-up until ready, ms".to_owned()].into_iter().chain(queries).chain(["bulk, tasks/s".into()]);
    for (name, (before, after)) in names.zip(before.into_iter().zip(after)) {
        println!("{name:36} {before:12.1} {after:12.1}");
    }
    Ok(())
}

fn measure(rig: &mut Rig, paths: &[String]) -> Result<Vec<f64>> {
    let millis = |began: Instant| began.elapsed().as_secs_f64() * 1000.0;
    let mut figures = vec![median_of(3, || {
        rig.server.terminate();
        let began = Instant::now();
        rig.server.restart();
        Ok(millis(began))
    })?];
    for path in paths {
        figures.push(median_of(21, || {
            let began = Instant::now();
            let reply = rig.server.api().request("GET", path, &[], None)?;
            if reply.status == 200 { Ok(millis(began)) } else { Err(reply.text().into()) }
        })?);
    }
    // The index is built in the time that the server can spare, and the load has left it none.
    let began = Instant::now();
    rig.server.api().list::<serde_json::Value>("/v1/tasks?name=none");
    figures.push(millis(began));
    let is_indexed = |page: serde_json::Value| page["next"].is_null();
    while !is_indexed(rig.server.api().get("/v1/tasks?name=none")) && began.elapsed() < INDEX_PATIENCE {}
    figures.push(millis(began));
    for (filter, expected) in SEARCHES {
        figures.push(median_of(5, || {
            let began = Instant::now();
            let found = rig.server.api().list::<serde_json::Value>(&format!("/v1/tasks?{filter}")).len();
            if found == expected { Ok(millis(began)) } else { Err(format!("{filter} found {found}").into()) }
        })?);
    }
    figures.push(median_of(3, || rig.bench(&["bulk"], "tasks_per_s"))?);
    Ok(figures)
}
