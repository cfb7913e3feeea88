//! One limit for each user.

use leasehold_testkit::wait_for;

use super::User;

#[test]
fn a_pattern_limits_each_matching_name_and_is_shown_as_its_source() {
    let (user, mut server) = User::with_server();
    let _worker = user.cluster.worker(&server, "w", &["--slots", "8"]);
    user.run(&["limit", "set", "user:*", "--concurrency", "2", "--rate", "3/1h"]).exits(0);
    let submit = |name| user.submit(&["--limits", name, "--", "sleep", "600"]);
    let (ann, bob) = (["user:ann"; 4].map(submit), submit("user:<b>"));
    let runs = |task: &str| wait_for("a start", || (user.show(task)["state"] == "running").then_some(()));
    runs(&bob);

    user.run(&["why", &ann[2]]).prints(r#"limit "user:ann" (set by "user:*") allows 2 at a time"#);
    let list = user.run(&["limit", "list"]).exits(0);
    assert_eq!(list.row("user:ann").join(" "), "2 3/1h 2 (set by user:*)");
    assert_eq!(list.row("user:*").join(" "), "2 3/1h 0 (each matching name counts apart)");
    let page = server.api().request("GET", "/ui/queues", &[], None).unwrap().text();
    assert!(page.contains("set by <bdi>user:*</bdi>") && page.contains("user:&lt;b&gt;"), "{page}");

    user.run(&["limit", "set", "user:*", "--rate", "3/1h"]).exits(0);
    runs(&ann[2]);
    server.kill();
    server.restart();
    wait_for("the rate", || user.run(&["why", &ann[3]]).stdout.contains("allows 3/1h").then_some(()));
    user.run(&["limit", "set", "user:ann", "--concurrency", "4"]).exits(0);
    runs(&ann[3]);
}
