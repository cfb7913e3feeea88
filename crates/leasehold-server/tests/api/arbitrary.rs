//! Whatever a route or a method is sent, it answers, and a refused request stores nothing.

use leasehold_proto::v1;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use prost::Message;
use serde_json::{Value, json};

use crate::rig::{Caller, Rig};

fn check<S: Strategy>(cases: u32, strategy: S, test: impl Fn(S::Value)) {
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(7411),
        failure_persistence: None,
        max_shrink_iters: 50,
        ..Config::default()
    };
    let passes = |value| {
        test(value);
        Ok(())
    };
    TestRunner::new(config).run(&strategy, passes).unwrap();
}

const FIELDS: &str = "run kind input env name queue tenant priority delay at timeout retries backoff lost_retries \
    exclusive key serial meta resources labels limits hedge_after shell stop_grace tasks needs each from when commit worker kinds max \
    token tokens output error text concurrency rate cron every timezone task job set remove role";

fn field() -> impl Strategy<Value = &'static str> {
    select(FIELDS.split_whitespace().collect::<Vec<_>>())
}

fn value() -> impl Strategy<Value = Value> {
    let words = [
        "",
        "k",
        "\0",
        "é\n",
        "1s",
        "999999999999d",
        "5/1s",
        "0/0s",
        "9999-12-31T23:59:59Z",
        "* * * * *",
        "read",
    ];
    let leaf = prop_oneof![
        select(words.to_vec()).prop_map(Value::from),
        select(vec![
            json!(null),
            json!(true),
            json!(0),
            json!(1),
            json!(-1),
            json!(u32::MAX),
            json!(u64::MAX),
            json!(1e308)
        ]),
    ];
    leaf.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(Value::from),
            vec((field(), inner), 0..3).prop_map(Value::from_iter)
        ]
    })
}

fn task() -> impl Strategy<Value = Value> {
    vec((field(), value()), 0..2)
        .prop_map(|fields| [("kind", json!("k"))].into_iter().chain(fields).collect())
}

fn stored(admin: &Caller) -> u64 {
    admin.get("/v1/stats").ok()["tasks"].as_object().unwrap().values().filter_map(Value::as_u64).sum()
}

#[test]
fn no_http_request_breaks_the_server_or_is_half_stored() {
    let rig = Rig::new();
    let admin = rig.admin();
    let id = admin.submit(json!({"kind": "k"}));
    let token = admin.take()[0]["token"].take();
    let routes = crate::roles::routes(&admin);
    let segment = prop_oneof![Just(id), "(%[0-9a-f]{2}|[a-z0-9-]){1,6}"];
    let query = prop_oneof![4 => Just(String::new()), 1 => "(limit|cursor|state|tenant|job|attempt|x)=(-?[0-9]{1,21}|%[0-9a-f]{2})"];
    // A body that is right for its route, with one field changed, reaches further than noise does.
    let change = proptest::option::of((field(), value()));
    let noise = proptest::option::weighted(0.15, vec(any::<u8>(), 0..40));
    check(
        500,
        (select(routes), segment, query, task(), change, noise),
        |((method, route), segment, query, task, change, noise)| {
            let mut body = match route.split('/').skip(2).collect::<Vec<_>>()[..] {
                ["tasks", "batch"] => json!({"tasks": [{"kind": "k"}, task]}),
                ["jobs", ..] => json!({"tasks": {"a": {"kind": "k"}, "b": task}}),
                ["schedules"] => json!({"set": {"s": {"every": "1d", "task": task}}}),
                ["schedules", ..] => json!({"every": "1d", "task": task}),
                ["leases"] => json!({"worker": "w", "kinds": ["k"]}),
                ["leases", "renew"] => json!({"tokens": [token]}),
                ["leases", ..] => json!({"token": token}),
                ["limits", ..] => json!({"concurrency": 1}),
                ["tokens"] => json!({"name": segment, "role": "read"}),
                _ => task,
            };
            // A schedule that fired would change the count by itself.
            if let Some((field, value)) = change.filter(|(field, _)| *field != "every") {
                body[field] = value;
            }
            let path = format!("{}?{query}", route.replace("{id}", &segment).replace("{name}", &segment));
            let before = stored(&admin);
            let answer = admin.send(&method, &path, noise.unwrap_or_else(|| body.to_string().into()));
            if answer.status != 200 {
                assert!([400, 404, 409, 413].contains(&answer.status), "{answer:?}");
                let status = answer.status;
                answer.refused(status, "message");
                assert_eq!(stored(&admin), before);
            }
        },
    );
}

#[test]
fn no_grpc_call_breaks_the_server_or_is_half_stored() {
    let rig = Rig::new();
    let admin = rig.admin();
    let batch = vec(task().prop_map(|task| task.to_string().into()), 0..4);
    check(150, (vec(batch, 0..3), "[a\0]?"), |(batches, request_id)| {
        let before = stored(&admin);
        let submission = |tasks_json| v1::Submission {
            tasks_json,
            request_id: request_id.clone(),
            first_try: false,
            traceparent: request_id.clone(),
        };
        let request = v1::SubmitRequest { submissions: batches.into_iter().map(submission).collect() };
        let results = admin.grpc("Submit", &request.encode_to_vec()).message::<v1::SubmitReply>().results;
        let ids = results.iter().map(|result| (result.ids.len() - result.duplicates.len()) as u64).sum();
        assert!(results.iter().all(|result| result.refusal.is_none() || result.ids.is_empty()));
        let added = stored(&admin) - before;
        assert!(if request_id.is_empty() { added == ids } else { added <= ids }, "{added} for {ids}");
    });

    let number = || select(vec![0, 1, u64::from(u32::MAX), u64::MAX]);
    let hello = (select(vec![0, 16, 16]), number(), number(), number(), "[k\0]?").prop_map(
        |(length, incarnation, slots, amount, name)| {
            let offer = v1::Offer {
                name: "w".into(),
                slots: slots as u32,
                queues: vec!["default".into(); 2],
                kinds: vec!["k".into()],
                resources: [(name, amount)].into(),
                ..Default::default()
            };
            let hello = v1::Hello {
                worker: vec![1; length],
                incarnation,
                dial: incarnation,
                offer: Some(offer),
                ..Default::default()
            };
            v1::worker_message::Message::Hello(Box::new(hello))
        },
    );
    let message = prop_oneof![
        3 => hello,
        1 => number().prop_map(v1::worker_message::Message::Heartbeat),
        1 => Just(v1::worker_message::Message::Drain(v1::Done {})),
        1 => Just(v1::worker_message::Message::Goodbye(v1::Done {})),
        1 => Just(v1::worker_message::Message::Report(Default::default())),
    ];
    let session = vec(message.prop_map(|message| v1::WorkerMessage { message: Some(message) }), 0..4);
    let call = prop_oneof![
        session.prop_map(|messages| ("Work", v1::WorkerMessages { messages, flow: None }.encode_to_vec())),
        (
            select(vec!["Submit", "ReadLog", "Work", "AppendLog", "Deliver", "ReportDeath"]),
            vec(any::<u8>(), 0..24)
        ),
    ];
    check(400, call, |(method, message)| {
        let before = stored(&admin);
        assert_ne!(admin.grpc(method, &message).header("grpc-status"), "");
        assert_eq!(stored(&admin), before);
    });
    admin.submit(json!({"kind": "k"}));
}
