//! Secrets stay on their worker.

use serde_json::json;

use super::User;
use crate::assert_succeeded_first_time;

const VALUE: &str = "c0rrect-h0rse";

#[test]
fn a_secret_reaches_its_task_and_never_the_server() {
    let (user, mut server) = User::served(leasehold_testkit::Cluster::on_sqlite(crate::PROGRAM), &[]);
    user.write("secrets/KEY", format!("{VALUE}\n"));
    user.write("secrets/OTHER", "unasked");
    let (api, _plain) = (server.api(), user.cluster.worker(&server, "plain", &[]));
    let script = r#"test ${#KEY} = 13 && test -z "$OTHER" || exit 9
        for byte in $(echo "$KEY" | fold -w1); do printf %s "$byte"; sleep 0.03; done; echo; echo "bad $KEY" >&2; exit 1"#;
    let id = user.submit(&["--secret", "KEY", "--", "sh", "-c", script]);
    user.run(&["why", &id]).prints("KEY");
    let _worker =
        user.cluster.worker(&server, "w", &["--secrets", "secrets", "--queue", "default", "--queue", "q"]);
    user.run(&["wait", &id]).exits(1);
    assert_eq!(user.run(&["logs", &id]).stdout, "***\nbad ***\n");

    let unasked = api.submit(json!({"run": r#"test -z "$KEY""#, "queue": "q"}));
    assert_succeeded_first_time(&api.finished(unasked));
    assert!(server.terminate().success());
    assert_eq!(user.shell(&format!("grep -rl {VALUE} .")), "./secrets/KEY\n");
}

#[test]
fn a_worker_keeps_its_secrets_for_one_tenant() {
    let (user, server) = User::with_server();
    user.write("secrets/KEY", VALUE);
    let _worker = user.cluster.worker(&server, "w", &["--secrets", "secrets", "--secrets-tenant", "red"]);
    let api = server.api();
    let [blue, red] =
        ["blue", "red"].map(|it| api.submit(json!({"run": "true", "secrets": ["KEY"], "tenant": it})));
    assert_succeeded_first_time(&api.finished(red));
    user.run(&["why", &blue.to_string()]).prints("no worker").prints("secret");
}

#[test]
fn a_run_with_no_server_takes_them_from_a_folder_too() {
    let user = User::alone();
    user.write("secrets/KEY", VALUE);
    user.write("job.yaml", "tasks: {a: {run: 'test ${#KEY} = 13', secrets: [KEY]}}");
    user.run(&["run", "job.yaml", "--secrets", "secrets"]).exits(0);
    user.run(&["run", "job.yaml"]).exits(1).says("--secrets");
    user.run(&["run", "job.yaml", "--secrets", "missing"]).exits(1).says("missing");
    user.run(&["run", "--secret", "a-b", "--", "true"]).exits(2).says("only the secret's name");
}
