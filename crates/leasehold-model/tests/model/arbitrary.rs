//! Whatever a reader is given, it returns something that can be submitted, or one printable line.

use leasehold_model::{JobSpec, read_batch, read_job_file, read_json, read_task};
use leasehold_record::plan::Plan;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::job_file::NIGHTLY;

fn read_every_way(bytes: &[u8]) {
    let job = read_job_file("f", bytes).map(|job| {
        assert_eq!(
            Plan::of(&read_json::<JobSpec>(&serde_json::to_vec(&job).unwrap()).unwrap()),
            Plan::of(&job)
        );
    });
    let task = read_task(bytes).map(|task| {
        assert_eq!(read_task(&serde_json::to_vec(&task).unwrap()).unwrap(), task);
    });
    let messages = [
        job.map_err(|error| error.to_string()),
        task.map_err(|refusal| refusal.message),
        read_batch("f", bytes).map(drop).map_err(|error| error.to_string()),
    ];
    for message in messages.into_iter().filter_map(Result::err) {
        assert!(!message.contains(char::is_control), "{message:?}");
    }
}

const FIELDS: &[&str] = &[
    "run",
    "input",
    "env",
    "name",
    "priority",
    "delay",
    "at",
    "timeout",
    "retries",
    "exclusive",
    "meta",
    "resources",
    "labels",
    "limits",
    "hedge_after",
    "shell",
    "stop_grace",
    "idle_timeout",
    "secrets",
    "x-extra",
    "needs",
    "when",
    "each",
    "from",
    "a",
    "b",
    "",
];

const PIECES: &[&str] = &[
    "\n", " ", "\t", "\r", ": ", "- ", "? ", ",", "[", "]", "{", "}", "\"", "'", "\\", "#", "|", ">", "&a ",
    "*a", "<<: ", "!", "!!str ", "---\n", "...\n", "%", "\0", "\u{feff}", "\u{85}", "é", "1e999", "-", "~",
];

fn value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        (0..100_u8).prop_map(Value::from),
        any::<String>().prop_map(Value::from),
        select(&["a", "b", "always", "1h", "4GiB", "9999-12-30T00:00:00Z", "\u{1b}"][..])
            .prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from), object(inner)]
    })
}

fn object(values: impl Strategy<Value = Value>) -> impl Strategy<Value = Value> {
    prop::collection::vec((select(FIELDS), values), 0..3).prop_map(Value::from_iter)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_bytes(bytes in prop::collection::vec(any::<u8>(), 0..40)) {
        read_every_way(&bytes);
    }

    #[test]
    fn any_punctuation(pieces in prop::collection::vec(select(PIECES), 0..20)) {
        read_every_way(pieces.concat().as_bytes());
    }

    #[test]
    fn any_edit_of_a_real_file(edits in prop::collection::vec((any::<Index>(), 0..4_usize, select(PIECES)), 1..4)) {
        let mut bytes = NIGHTLY.as_bytes().to_vec();
        for (place, removed, piece) in edits {
            let start = place.index(bytes.len() - removed);
            bytes.splice(start..start + removed, piece.bytes());
        }
        read_every_way(&bytes);
    }

    #[test]
    fn any_structure(mut a in object(value()), b in object(value())) {
        let job = json!({"defaults": {"kind": "k"}, "tasks": {"a": a, "b": b}});
        read_every_way(job.to_string().as_bytes());
        read_every_way(format!("# As YAML.\n{job}").as_bytes());
        a["kind"] = "k".into();
        read_every_way(a.to_string().as_bytes());
    }
}
