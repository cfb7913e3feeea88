//! Rust handlers that keep their progress, against a real server.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use leasehold_client::{Context, HandlerError, Kind};
use leasehold_model::{Outcome, Page, TaskEvent, TaskState, code};
use serde_json::{Value, json};

use crate::handlers::{Program, WORK, builder};
use crate::{assert_history, cluster, error_code, output, patient};

const SQUARE: Kind<u64, u64> = Kind::new("square");

#[test]
fn a_handler_saves_spawns_joins_and_receives_on_one_slot_and_pays_once() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let (api, paid) = (server.api(), Arc::new(AtomicUsize::new(0)));
    let till = paid.clone();
    let agent = move |context: Context, _| {
        let till = till.clone();
        async move {
            let mut sum = 0;
            for round in 0..1500_u64 {
                let work = async || {
                    till.fetch_add(1, SeqCst);
                    Ok(round)
                };
                sum += context.step(format!("round/{round}"), work).await?;
            }
            let children =
                [context.spawn("a", SQUARE.task(&3)).await?, context.spawn("b", SQUARE.task(&4)).await?];
            let squares: Vec<u64> = context.join(&children).await?;
            context.step("tell", async || context.emit("ready").await).await?;
            let reply: Option<String> = context.receive("reply", "reply", None).await?;
            Ok(json!([sum, squares, reply, context.key(), context.meta()["user"]]))
        }
    };
    let square = async |context: Context, number: u64| {
        Ok(if context.parent().is_some() { number * number } else { 0 })
    };
    let _program = Program::start(builder(&server.url()).slots(1).handle(WORK, agent).handle(SQUARE, square));
    let id = api.submit(json!({"kind": "work", "key": "k", "meta": {"user": "ann"}}));
    api.wait_for_task(id, "the receive", |task| {
        task.waits_for.as_ref().is_some_and(|wait| wait.topics == ["reply"])
    });
    api.post::<Value>(&format!("/v1/tasks/{id}/messages"), &json!({"topic": "reply", "value": "fine"}));

    let task = api.finished(id);
    assert_eq!((output(&task), paid.load(SeqCst)), (r#"[1124250,[9,16],"fine","k","ann"]"#, 1500));
    assert_history(&task, TaskState::Succeeded, &[Outcome::Released, Outcome::Released, Outcome::Succeeded]);
    let events: Page<TaskEvent> = api.get(&format!("/v1/tasks/{id}/events"));
    assert_eq!(events.items.iter().map(|event| event.attempt).collect::<Vec<_>>(), [2]);
}

#[test]
fn a_mistake_with_a_verb_fails_the_task_at_once_and_a_later_try_spends_no_retry() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let handler = async |context: Context, input: Value| {
        context.save("kept", &1).await?;
        match input.as_str().unwrap_or_default() {
            "large" => context.save("kept", &"x".repeat(1 << 20)).await?,
            "twice" => {
                context.step("a", async || Ok(())).await?;
                context.step("a", async || Ok(())).await?;
            }
            "type" => drop(context.load::<String>("kept").await?),
            "command" => drop(context.spawn("c", leasehold_client::TaskSpec::shell("true")).await?),
            "child" => {
                let child = context.spawn("c", WORK.task(&json!("twice"))).await?;
                context.join::<Value>(&[child]).await?;
            }
            _ if context.attempt() < 3 => {
                return Err(HandlerError::retry_after(Duration::from_millis(5), "busy"));
            }
            _ => {}
        }
        Ok(json!(context.is_last_try()))
    };
    let (api, _program) =
        (server.api(), Program::start(builder(&server.url()).slots(4).handle(WORK, handler)));
    for (input, expected) in [
        ("large", code::TOO_LARGE),
        ("twice", code::CONFLICT),
        ("type", code::BAD_INPUT),
        ("command", code::FORBIDDEN),
        ("child", code::CHILD_FAILED),
    ] {
        let task =
            api.finished(api.submit(json!({"kind": "work", "input": input, "retries": 3, "backoff": "1h"})));
        assert_eq!(task.error.as_ref().map(|error| error.code.as_str()), Some(expected), "{task:#?}");
        assert_eq!(api.get::<Value>(&format!("/v1/tasks/{}/saved/kept", task.id))["value"], 1);
    }
    let task = api.finished(api.submit(json!({"kind": "work", "input": "later"})));
    assert_eq!((output(&task), error_code(&task, 2)), ("true", code::RETRY_AFTER));
}
