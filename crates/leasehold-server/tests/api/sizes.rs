//! No reply grows with what is stored: a long or heavy list comes in pages, and a poll takes what fits.

use leasehold_proto::v1;
use leasehold_testkit::wait_until;
use prost::Message;
use serde_json::{Value, json};

use crate::rig::{Caller, Rig};

const MIB: usize = 1 << 20;

/// The items of each page of a list, none of which has more than `most_bytes`.
#[track_caller]
fn pages(caller: &Caller, path: &str, most_bytes: usize) -> Vec<Vec<Value>> {
    let (mut pages, mut cursor) = (Vec::new(), String::new());
    loop {
        let answer =
            caller.get(&format!("{path}{}cursor={cursor}", if path.contains('?') { '&' } else { '?' }));
        assert!(answer.body.len() <= most_bytes, "{path} gives {} bytes", answer.body.len());
        let page = answer.ok();
        pages.push(page["items"].as_array().unwrap().clone());
        match page["next"].as_str() {
            Some(next) => cursor = next.into(),
            None => return pages,
        }
        assert!(!pages.last().unwrap().is_empty(), "an empty page has a cursor");
    }
}

fn field(pages: &[Vec<Value>], name: &str) -> Vec<Value> {
    pages.iter().flatten().map(|item| item[name].clone()).collect()
}

#[test]
fn heavy_tasks_and_jobs_come_a_few_at_a_time() {
    let rig = Rig::new();
    let admin = rig.admin();
    // The last are light until they are written as JSON.
    let runs = ["x".repeat(3 * MIB / 2), "x".repeat(5 * MIB), "\u{1}".repeat(MIB / 2)];
    let tasks = [0, 0, 0, 1, 2, 2, 2].map(|nth| json!({"run": runs[nth]}));
    let mut ids =
        admin.post("/v1/tasks/batch", json!({"tasks": tasks})).ok()["ids"].as_array().unwrap().clone();
    ids.reverse();
    assert_eq!(field(&pages(&admin, "/v1/tasks", 5 * MIB + 1000), "id"), ids);

    let meta: Value = (0..30).map(|key| (key.to_string(), Value::from("m".repeat(60_000)))).collect();
    let job = json!({"meta": meta, "tasks": {"a": {"kind": "k"}}});
    let ids = [(); 4].map(|()| admin.post("/v1/jobs", job.clone()).ok()["id"].take());
    assert!(field(&pages(&admin, "/v1/jobs", 4 * MIB + 1000), "id").iter().rev().eq(&ids));

    for page in ["/", "/ui/tasks", "/ui/jobs", &format!("/ui/jobs/{}", ids[0].as_str().unwrap())] {
        let shown = admin.get(page);
        assert!(shown.status == 200 && shown.body.len() < 100_000, "{page}: {}", shown.body.len());
    }
}

#[test]
fn queues_limits_workers_and_tokens_come_in_pages() {
    let rig = Rig::new();
    let admin = rig.admin();
    let names = ["a", "a b", "a.b", "b_20", "c", "é"];
    for name in names {
        admin.submit(json!({"kind": "never", "queue": name}));
        let escaped: String = name.bytes().map(|byte| format!("%{byte:02x}")).collect();
        admin.send("PUT", &format!("/v1/limits/{escaped}"), r#"{"concurrency": 1}"#).ok();
        admin.post("/v1/tokens", json!({"name": name, "role": "read"})).ok();
    }
    for list in ["queues", "limits", "tokens"] {
        let pages = pages(&admin, &format!("/v1/{list}?limit=2"), MIB);
        assert_eq!((pages[0].len(), field(&pages, "name")), (2, names.map(Value::from).to_vec()), "{list}");
    }

    for paused in ["0", "b", "c", "%C3%BC"] {
        let counts = admin.post(&format!("/v1/queues/{paused}/pause"), json!({})).ok()["counts"].take();
        assert_eq!(counts["ready"].as_u64().unwrap_or(0), u64::from(paused == "c"));
    }
    let queues = pages(&admin, "/v1/queues?limit=2", MIB);
    assert_eq!(field(&queues, "name"), ["0", "a", "a b", "a.b", "b", "b_20", "c", "é", "ü"]);
    assert_eq!(field(&queues, "paused"), [true, false, false, false, true, false, true, false, true]);

    let mut sessions = [1, 2, 3].map(|id| admin.session(id, 1));
    sessions.iter_mut().for_each(|session| session.beat());
    let workers = pages(&admin, "/v1/workers?limit=2", MIB);
    assert_eq!((workers.len(), field(&workers, "id")), (2, field(&[admin.items("/v1/workers")], "id")));
}

#[test]
fn thousands_of_queues_are_paged_searched_and_summed() {
    let rig = Rig::new();
    let admin = rig.admin();
    let tasks: Vec<_> = (0..5100).map(|nth| json!({"kind": "k", "queue": format!("q{nth:04}")})).collect();
    admin.post("/v1/tasks/batch", json!({"tasks": tasks})).ok();
    assert_eq!(pages(&admin, "/v1/queues", MIB).iter().map(Vec::len).collect::<Vec<_>>(), [5000, 100]);
    assert!(admin.get("/ui/queues?name=5099").text().contains("q5099"));
    assert!(admin.get("/").text().contains("5,100"));
}

#[test]
fn a_task_shows_its_latest_attempts_and_the_rest_are_a_list() {
    let rig = Rig::new();
    let admin = rig.admin();
    let id = admin.submit(json!({"kind": "k"}));
    for _ in 0..130 {
        admin.post("/v1/leases/release", json!({"token": admin.take()[0]["token"]})).ok();
    }
    for (task, most) in [(admin.task(&id), 110), (admin.items("/v1/tasks").remove(0), 10)] {
        let attempts = task["attempts"].as_array().unwrap();
        assert!(attempts.len() <= most && attempts.last().unwrap()["number"] == 130, "{}", attempts.len());
    }
    let numbers = field(&pages(&admin, &format!("/v1/tasks/{id}/attempts?limit=1000"), MIB), "number");
    assert_eq!(numbers, (1..=130).rev().collect::<Vec<_>>());
    assert!(admin.get(&format!("/ui/tasks/{id}")).text().contains("The latest 50 of 130"));
}

#[test]
fn the_refusals_of_one_call_have_a_bound() {
    let rig = Rig::new();
    let submission = v1::Submission { tasks_json: vec![r#"{"?":0}"#.into()], ..Default::default() };
    let request = v1::SubmitRequest { submissions: vec![submission; 40_000] };
    let answer = rig.admin().grpc("Submit", &request.encode_to_vec());
    assert!(answer.body.len() < 6 * MIB, "{}", answer.body.len());
    assert!(answer.message::<v1::SubmitReply>().results.iter().all(|result| result.refusal.is_some()));
}

/// Submits a job whose `heavy` step has this many tasks, each of which needs 15 MB, and completes those needs.
fn tasks_with_heavy_needs(admin: &Caller, count: usize) {
    let steps = json!({
        "make": {"kind": "make", "each": vec![0; 15]},
        "heavy": {"kind": "k", "needs": "make", "each": vec![0; count], "lost_retries": 0},
    });
    admin.post("/v1/jobs", json!({"tasks": steps})).ok();
    let leases = admin.post("/v1/leases", json!({"worker": "w", "kinds": ["make"], "max": 15})).ok();
    for lease in leases["leases"].as_array().unwrap() {
        admin
            .post("/v1/leases/complete", json!({"token": lease["token"], "output": "x".repeat(1_000_000)}))
            .ok();
    }
}

#[test]
fn a_poll_takes_what_fits_in_one_reply() {
    let rig = Rig::new();
    let admin = rig.admin();
    tasks_with_heavy_needs(&admin, 4);
    assert_eq!([admin.take().len(), admin.take().len()], [2, 2]);
}

#[test]
fn a_session_gets_large_grants_one_by_one_from_one_read() {
    let rig = Rig::new();
    let admin = rig.admin();
    tasks_with_heavy_needs(&admin, 4);
    let reads = || admin.metric(r#"leasehold_store_reads_total{kind="grant"}"#).unwrap();
    let (before, mut session) = (reads(), admin.session(1, 1));
    assert!(matches!(session.next(), Ok(v1::server_message::Message::Welcome(_))));
    assert!(session.has_read_all(), "the welcome waited for a grant, and a worker would have hung up");
    for _ in 0..4 {
        assert!(session.grant().encoded_len() > 15_000_000);
    }
    assert!(reads() - before <= 3.0, "{}", reads() - before);
    session.beat();
}

#[test]
fn large_grants_that_nobody_reads_use_up_their_room_and_a_poll_then_hands_its_own_back() {
    let rig = Rig::new();
    let admin = rig.admin();
    let light = admin.submit(json!({"kind": "polled", "priority": 1}));
    let heavy = admin.submit(json!({"kind": "polled", "env": {"A": "x".repeat(9 * MIB)}}));
    tasks_with_heavy_needs(&admin, 90);
    let deaf: Vec<_> = (0..9).map(|id| rig.admin().session(id, 1)).collect();
    let poll = || {
        let taken = admin.post("/v1/leases", json!({"worker": "w", "kinds": ["polled"], "max": 2})).ok();
        let leases = taken["leases"].as_array().unwrap().iter();
        let release = |lease: &Value| admin.post("/v1/leases/release", json!({"token": lease["token"]})).ok();
        leases.inspect(|lease| _ = release(lease)).map(|lease| lease["task"].clone()).collect::<Vec<_>>()
    };
    wait_until("the room to be used up", || poll() == [light.as_str()]);
    let task = admin.task(&heavy);
    let last = task["attempts"].as_array().unwrap().last().unwrap();
    assert_eq!([&task["state"], &last["outcome"]], ["ready", "released"]);

    drop(deaf);
    wait_until("room again", || poll().len() == 2);
}
