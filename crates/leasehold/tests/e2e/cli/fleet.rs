//! `server`, `servers`, `workers`, `queue`, `limit` and `bench`.

use leasehold_testkit::wait_for;

use super::User;

#[test]
fn a_server_takes_its_settings_from_variables_and_says_where_it_listens() {
    let user = User::alone();
    let mut command = user.command(&["server"]);
    command.envs([("LEASEHOLD_LISTEN", "localhost:0"), ("LEASEHOLD_MAX_UNFINISHED", "1")]);
    let mut server = user.cluster.spawn("server", command);
    let url = wait_for("a URL", || {
        Some(server.log().split_once("listening on ")?.1.split_once('\n')?.0.to_owned())
    });

    user.submit(&["--server", &url, "--kind", "k"]);
    user.run(&["submit", "--server", &url, "--kind", "k"]).exits(1).says("unfinished");
    assert_eq!(user.run(&["servers", "--server", &url]).row(&url)[0], "active");
    user.run(&["server", "--listen", "127.0.0.1:0"]).exits(1).says(".leasehold");
    user.run(&["server", "--store", "other", "--listen", &url["http://".len()..]]).exits(1).says("in use");
    user.run(&["server", "--listen", "127.0.0.1"]).exits(2).says("HOST:PORT");
    assert!(server.terminate().success());
}

#[test]
fn workers_are_listed_with_what_they_offer() {
    let (user, server) = User::with_server();
    user.run(&["workers"]).exits(0).says("No worker");
    let _worker =
        user.cluster.worker(&server, "w", &["--slots", "3", "--handler", "k=true", "--label", "a=b"]);
    assert_eq!(
        user.run(&["workers"]).prints("a=b").row("w")[..4],
        ["connected", "0/3", "default", "commands,k"]
    );
}

#[test]
fn a_queue_of_any_name_is_paused_and_resumed() {
    let (user, server) = User::with_server();
    let queue = "a/../b?é%20#";
    let _worker = user.cluster.worker(&server, "w", &["--queue", queue]);
    assert_eq!(user.run(&["queue", "pause", queue, "--json"]).exits(0).json()["paused"], true);
    let task = user.submit(&["--queue", queue, "--", "true"]);
    user.run(&["why", &task]).prints("paused");
    assert_eq!(user.run(&["queue", "list"]).row(queue)[..3], ["paused", "0", "1"]);
    user.run(&["queue", "resume", queue]).exits(0);
    user.run(&["wait", &task]).exits(0);
}

#[test]
fn a_limit_is_set_listed_and_removed() {
    let (user, _server) = User::with_server();
    user.run(&["limit", "set", "db/main"]).exits(2).says("--concurrency");
    user.run(&["limit", "set", "db/main", "--rate", "often"]).exits(2).says("5/1s");
    user.run(&["limit", "set", "db/main", "--concurrency", "4", "--rate", "5/1m"]).exits(0);
    assert_eq!(user.run(&["limit", "list"]).row("db/main"), ["4", "5/1m", "0"]);
    assert_eq!(user.run(&["limit", "remove", "db/main", "--json"]).exits(0).stdout, "{}\n");
    assert!(!user.run(&["limit", "list"]).exits(0).stdout.contains("db/main"));
}

#[test]
fn each_benchmark_completes_its_tasks_and_takes_no_others() {
    let (user, server) = User::with_server();
    let bystander = user.submit(&["--kind", "leasehold-bench"]);
    for (workload, tasks, figure) in
        [("bulk", "2001", "tasks_per_s"), ("single", "200", "tasks_per_s"), ("latency", "9", "p99_ms")]
    {
        let result = user.run(&["bench", workload, "--tasks", tasks, "--json"]).exits(0).json();
        assert!(result[figure].as_f64().unwrap() > 0.0, "{result}");
    }
    let stats: serde_json::Value = server.api().get("/v1/stats");
    assert_eq!(stats["tasks"]["succeeded"], 2001 + 200 + 9 + 3 * 500);
    assert_eq!(user.show(&bystander)["state"], "ready");
}
