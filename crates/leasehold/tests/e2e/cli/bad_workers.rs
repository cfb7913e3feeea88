//! One machine fails everything.

use serde_json::json;

use super::User;

#[test]
fn one_bad_worker_of_four_sinks_no_item_and_is_rested() {
    let (user, server) = User::with_server();
    let _workers = ["a", "b", "c", "bad"].map(|name| user.cluster.worker(&server, name, &["--slots", "4"]));
    let run = r#"test "$LEASEHOLD_WORKER_NAME" != bad && sleep 0.2"#;
    let task = json!({"run": run, "retries": 2, "backoff": "0s", "each": Vec::from_iter(0..60)});
    user.write("job.json", json!({"tasks": {"item": task}}));
    user.run(&["run", "job.json"]).exits(0);
    let listed = user.run(&["workers"]).exits(0);
    assert_eq!([listed.row("bad")[0], listed.row("a")[0]], ["resting", "connected"]);
    user.run(&["workers", "resume", "bad"]).exits(0);
    assert_eq!(user.run(&["workers"]).row("bad")[0], "connected");
}
