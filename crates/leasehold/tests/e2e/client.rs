//! The Rust client against real servers that come and go.

use std::cell::Cell;
use std::collections::HashSet;
use std::time::Duration;

use futures_util::future::join_all;
use leasehold_client::{Client, Error, TaskSpec, TaskState, code};
use leasehold_testkit::{Port, Proxy};

use crate::{cluster, patient};

fn numbered(number: usize) -> TaskSpec {
    TaskSpec::handler("k").input(&number).unwrap()
}

/// Resets the connection again and again until `work` ends, so that requests and answers are both lost.
async fn amid_resets<T>(proxy: &Proxy, work: impl Future<Output = T>) -> T {
    let resets = async {
        for pause in (1..20).cycle().take(200) {
            tokio::time::sleep(Duration::from_millis(pause)).await;
            proxy.reset();
        }
        std::future::pending().await
    };
    tokio::select! {
        ended = work => ended,
        never = resets => never,
    }
}

#[tokio::test]
async fn submits_whose_answers_are_lost_make_one_task_each() {
    let cluster = cluster();
    let server = cluster.server(&[]);
    let proxy = Proxy::to(server.address());
    let client = Client::new(&proxy.url()).unwrap();
    let next = Cell::new(0);
    let submitter = async || {
        let mut submitted = Vec::new();
        while proxy.connections() < 20 && next.get() < 5_000 {
            let number = next.replace(next.get() + 1);
            submitted.push((client.submit(numbered(number)).await.unwrap().id, number));
        }
        submitted
    };
    let submitted = amid_resets(&proxy, join_all((0..32).map(|_| submitter()))).await.concat();

    assert!(proxy.connections() > 1);
    assert_eq!(submitted.iter().map(|(id, _)| id).collect::<HashSet<_>>().len(), next.get());
    assert_eq!(client.stats().await.unwrap().tasks.total(), next.get() as u64);
    for &(id, number) in submitted.iter().step_by(submitted.len().div_ceil(50)) {
        assert_eq!(client.task(id).await.unwrap().input.unwrap().as_str(), number.to_string());
    }
}

#[tokio::test]
async fn a_retry_whose_answer_is_lost_runs_the_task_once() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let _worker = cluster.worker(&server, "w", &[]);
    let proxy = Proxy::to(server.address());
    let [direct, flaky] = [server.url(), proxy.url()].map(|url| Client::new(&url).unwrap());
    let id = direct.submit(TaskSpec::command(["false"])).await.unwrap().id;
    let rounds = async {
        for attempts in 1..30 {
            assert_eq!(direct.wait(id).await.unwrap().attempts.len(), attempts);
            flaky.retry(id).await.unwrap();
        }
    };
    amid_resets(&proxy, rounds).await;
}

#[tokio::test]
async fn a_bad_submit_does_not_fail_those_that_share_its_call() {
    let cluster = cluster();
    let server = cluster.server(&[]);
    let client = Client::new(&server.url()).unwrap();
    let huge = |bytes| TaskSpec::handler("k").input(&"x".repeat(bytes)).unwrap();
    let tasks = [numbered(0), TaskSpec::default(), huge(2 << 20), huge(33 << 20), numbered(1)];
    let results = join_all(tasks.iter().map(|task| client.submit(task))).await;
    let codes: Vec<_> = results.iter().map(|result| result.as_ref().err().and_then(Error::code)).collect();
    assert_eq!(codes, [None, Some(code::INVALID), Some(code::TOO_LARGE), Some(code::TOO_LARGE), None]);
    assert_eq!(client.stats().await.unwrap().tasks.total(), 2);
}

#[tokio::test]
async fn a_call_passes_over_a_dead_address_and_a_silent_one() {
    let cluster = cluster();
    let server = cluster.server(&[]);
    let (dead, silent) = (Port::reserve(), Proxy::to(server.address()));
    let client = Client::new(&[dead.url(), silent.url(), server.url()].join(",")).unwrap();
    client.stats().await.unwrap();
    silent.cut();
    client.submit(numbered(0)).await.unwrap();
    silent.heal();
    assert_eq!(client.stats().await.unwrap().tasks.total(), 1);
}

#[tokio::test]
async fn a_submit_waits_out_a_restart_and_gives_up_when_told() {
    let cluster = cluster();
    let mut server = cluster.server(&[]);
    let client = Client::builder(&server.url()).fail_fast(true).build().unwrap();
    let hasty = Client::builder(&server.url()).retry_for(Duration::from_millis(100)).build().unwrap();
    client.stats().await.unwrap();
    server.kill();

    let submit = tokio::spawn(async move { client.submit(numbered(0)).await });
    assert!(matches!(hasty.submit(numbered(1)).await, Err(Error::Unreachable(_))));
    server.restart();
    assert_eq!(server.api().task(submit.await.unwrap().unwrap().id).state, TaskState::Ready);
}
