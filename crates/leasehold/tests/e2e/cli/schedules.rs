//! `leasehold schedule`.

use serde_json::json;

use super::{Ended, User};

#[track_caller]
fn schedule(user: &User, arguments: &[&str]) -> Ended {
    user.run(&[&["schedule"], arguments].concat())
}

fn names(user: &User) -> Vec<String> {
    let list = schedule(user, &["list", "--json"]).exits(0).json();
    list["items"].as_array().unwrap().iter().map(|it| it["name"].as_str().unwrap().into()).collect()
}

/// Runs a schedule now, and returns the id of the run once that has succeeded.
#[track_caller]
fn run_now(user: &User, name: &str) -> String {
    let id = schedule(user, &["trigger", name]).exits(0).stdout.trim().to_owned();
    user.run(&["wait", &id]).exits(0);
    id
}

#[test]
fn next_needs_no_server_and_names_a_bad_field() {
    let user = User::alone();
    let options = ["--timezone", "America/New_York", "--after", "2025-03-08T12:00:00Z", "--count", "2"];
    let times = schedule(&user, &[&["next", "30 2 * * *"], &options[..]].concat()).exits(0).stdout;
    assert_eq!(times, "2025-03-09T03:00:00-04:00\n2025-03-10T02:30:00-04:00\n");
    schedule(&user, &["next", "0 25 * * *"]).exits(2).says("hour");
    schedule(&user, &["next", "- * * * *"]).exits(2).says("minute");
    schedule(&user, &["next", "@daily", "--timezone", "Tokio"]).exits(2).says("unknown time zone");
    schedule(&user, &["add", "a", "--cron", "0 0 30 2 *", "--", "true"]).exits(2).says("never fire");
    schedule(&user, &["add", "a", "--every", "1h", "--key", "k", "--", "true"]).exits(2).says("task.key");
    schedule(&user, &["add", "a", "--", "true"]).exits(2).says("--cron");
}

#[test]
fn a_schedule_is_added_run_paused_and_removed() {
    let (user, server) = User::with_server();
    let _worker = user.cluster.worker(&server, "w", &[]);
    let add = ["add", "report", "--cron", "30 2 * * *", "--timezone", "Australia/Sydney"];
    let add = [&add[..], &["--run", "echo $LEASEHOLD_SCHEDULED_AT"]].concat();
    schedule(&user, &add).exits(0).prints("next").says("the clocks in Australia/Sydney skip 02:30");
    assert_eq!(schedule(&user, &["pause", "report"]).exits(0).row("report")[1], "paused");
    schedule(&user, &add).exits(0).prints("paused");

    let id = run_now(&user, "report");
    let task = user.show(&id);
    assert_eq!((&task["schedule"], &task["name"]), (&json!("report"), &json!("report")));
    user.run(&["logs", &id]).prints(task["scheduled_at"].as_str().unwrap());
    assert_eq!(schedule(&user, &["list"]).row("report")[..5], ["default", "paused", "-", "succeeded", &id]);
    schedule(&user, &["show", "report"]).exits(0).prints("1 started").prints(&id);

    assert!(schedule(&user, &["resume", "report", "--json"]).exits(0).json()["next"].is_string());
    schedule(&user, &["remove", "report", "--tenant", "acme"]).exits(1).says("no schedule named");
    schedule(&user, &["remove", "report"]).exits(0);
    assert_eq!(names(&user), [""; 0]);
    schedule(&user, &["add", "late", "--at", "2001-01-01T00:00:00Z", "--", "true"])
        .exits(1)
        .says("has passed");
}

#[test]
fn a_schedule_keeps_its_own_copy_of_a_job_file() {
    let (user, server) = User::with_server();
    let _worker = user.cluster.worker(&server, "w", &[]);
    user.write("job.yaml", "tasks:\n  a: {run: 'true'}\n  b: {needs: a, run: echo $WORD > out}\n");
    schedule(&user, &["add", "nightly", "--every", "7d", "--env", "WORD=copy", "job.yaml"]).exits(0);
    user.write("job.yaml", "");
    let job = user.show(&run_now(&user, "nightly"));
    assert_eq!((&job["schedule"], user.read("out").as_str()), (&json!("nightly"), "copy\n"));
}

/// The file has tabs, CRLF, no last newline, a variable, both sorts of `%`, and two things that a fleet lacks.
#[test]
fn a_crontab_imports_as_cron_would_read_it() {
    let (user, server) = User::with_server();
    let _worker = user.cluster.worker(&server, "w", &[]);
    let lines = [
        "MAILTO=ops",
        "WORD = 'a b'",
        "@reboot\troot\twarm-up",
        "0\t0 29 2 *\troot  (echo \"$WORD 5\\%\"; cat) > out%one%$two",
    ];
    user.write("tab", lines.join("\r\n"));
    let dry_run = schedule(&user, &["import", "tab", "--system", "--dry-run"]).exits(0);
    dry_run.says("tab:1: MAILTO").says("tab:3: \"warm-up\" is left out").says("tab:4: it runs as");
    assert_eq!(names(&user), [""; 0]);

    schedule(&user, &["import", "tab", "--system"]).exits(0).prints("added");
    schedule(&user, &["import", "tab", "--system"]).exits(0).prints("unchanged");
    let [name] = &names(&user)[..] else { panic!("{:?}", names(&user)) };
    run_now(&user, name);
    assert_eq!(user.read("out"), "a b 5%\none\n$two\n");
}

#[test]
fn an_import_is_all_or_nothing_and_follows_edits() {
    let (user, _server) = User::with_server();
    schedule(&user, &["add", "table", "--every", "7d", "--", "true"]).exits(0);
    user.write("tab", "@yearly a\n@yearly b\n61 * * * * c\n");
    schedule(&user, &["import", "tab"]).exits(2).says("tab:3: minute");
    assert_eq!(names(&user), ["table"]);

    user.write("tab", "@yearly a\n@yearly b\n");
    schedule(&user, &["import", "tab"]).exits(0);
    user.write("tab", "@monthly b\n");
    schedule(&user, &["import", "tab"]).exits(0).prints("updated").says("--prune");
    schedule(&user, &["import", "tab", "--prune", "--dry-run"]).exits(0).prints("remove");
    schedule(&user, &["import", "-", "--prefix", "tab", "--prune"]).exits(2).says("is empty");
    let before = names(&user);
    let changed = schedule(&user, &["import", "tab", "--prune", "--json"]).exits(0).json();
    assert_eq!(changed["removed"], json!([before[0]]));
    assert_eq!(names(&user), before[1..]);
}

#[test]
fn a_user_column_and_cronies_options_are_not_misread_in_silence() {
    let (user, server) = User::with_server();
    let _worker = user.cluster.worker(&server, "w", &[]);
    user.write(
        "tab",
        "0 4 * * * www-data php x.php\n0 4 * * * alice /bin/backup\n0 4 * * * cd /tmp && ls x\n",
    );
    let dry_run = schedule(&user, &["import", "tab", "--dry-run"]).exits(0).never_says("tab:3");
    dry_run.says("tab:1: the command starts with `www-data`").says("tab:2: the command starts with `alice`");
    user.write("tab", "@daily -x ls\n");
    schedule(&user, &["import", "tab"]).exits(2).says("tab:1: \"-x\" is no option");

    std::fs::write(user.cluster.dir().join("tab"), b"# f\xfcr J\xf6rg\n-0 0 29 2 * -n echo ran > out\n")
        .unwrap();
    schedule(&user, &["import", "tab"]).exits(0).says("tab:2: the option -n is left out");
    run_now(&user, &names(&user)[0]);
    assert_eq!(user.read("out"), "ran\n");
}

#[test]
fn pruning_spares_the_schedules_of_another_file_of_the_same_name() {
    let (user, _server) = User::with_server();
    user.write("web/crontab", "@yearly ./web\n");
    user.write("db/crontab", "@yearly ./vacuum\n@yearly ./dump\n");
    for file in ["web/crontab", "db/crontab"] {
        schedule(&user, &["import", file]).exits(0);
    }
    user.write("db/crontab", "@yearly ./dump\n");
    schedule(&user, &["import", "db/crontab", "--prune"]).exits(0).says("web/crontab are left");
    let programs =
        || names(&user).iter().map(|name| name.split('-').next().unwrap().to_owned()).collect::<Vec<_>>();
    assert_eq!(programs(), ["crontab:dump", "crontab:web"]);

    user.write("db/crontab", "@monthly ./web\n");
    schedule(&user, &["import", "db/crontab"]).exits(1).says("a --prefix of its own");
    user.write("db/crontab", "@yearly ./web\n");
    schedule(&user, &["import", "db/crontab"]).exits(0).prints("unchanged");
    schedule(&user, &["import", "web/crontab", "--prune", "--prefix", "crontab"]).exits(0);
    assert_eq!(programs(), ["crontab:web"]);
}

#[test]
fn a_dry_run_tells_each_lines_change() {
    let (user, _server) = User::with_server();
    user.write("tab", "@yearly ./a\n@yearly ./b\n@yearly ./c\n");
    schedule(&user, &["import", "tab"]).exits(0);
    user.write("tab", "@yearly ./a\n@monthly ./b\n@yearly ./d\n");
    let shown = schedule(&user, &["import", "tab", "--dry-run", "--prune"]).exits(0).stdout;
    let changes: Vec<_> = shown.lines().skip(1).filter_map(|row| row.split_whitespace().nth(1)).collect();
    assert_eq!(changes, ["unchanged", "update", "add", "remove"]);
    schedule(&user, &["import", "tab", "--dry-run", "--local"]).exits(0).says("No server was reached");
}

#[test]
fn a_zone_that_is_no_name_gets_a_suggestion_with_the_same_clock() {
    let user = User::alone();
    for (written, suggested) in [
        ("PST", "America/Los_Angeles"),
        ("UTC+8", "Etc/GMT-8"),
        ("GMT-05:00", "Etc/GMT+5"),
        ("+0530", "write an IANA name"),
        ("AST", "write an IANA name"),
        ("Europe/Berln", "Europe/Berlin?"),
    ] {
        schedule(&user, &["next", "@daily", "--timezone", written]).exits(2).says(suggested);
    }
}
