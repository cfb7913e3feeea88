//! Tokens and TLS, as an operator sets them up.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use leasehold_testkit::{Api, Cluster, Server, wait_for, wait_until};

use crate::{PROGRAM, cluster, patient};

const ADMIN: &str = "admin-s3cret";
const SECURE: [&str; 6] = ["--admin-token-file", "admin", "--tls-cert", "own.pem", "--tls-key", "own.key"];

/// Runs `leasehold` to its end, and gives its stdout if it ends with this status, or else its stderr.
#[track_caller]
fn run(cluster: &Cluster, line: &str, status: i32) -> String {
    let output = cluster.command(&line.split(' ').collect::<Vec<_>>()).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(output.status.code(), Some(status), "{line}\n{stdout}\n{stderr}");
    if status == 0 { stdout } else { stderr }
}

/// Writes the admin's token, and two self-signed certificates for 127.0.0.1.
fn prepare(cluster: &Cluster) {
    fs::write(cluster.dir().join("admin"), format!("{ADMIN}\n")).unwrap();
    for name in ["own", "other"] {
        let arguments = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=leasehold \
             -addext subjectAltName=IP:127.0.0.1 -keyout {name}.key -out {name}.pem"
        );
        let made = Command::new("openssl").args(arguments.split(' ')).current_dir(cluster.dir()).output();
        assert!(made.unwrap().status.success());
    }
}

fn start(cluster: &Cluster, options: &[&str]) -> Server {
    let mut server = cluster.spawn_server(cluster.store(), &patient(options));
    server.wait_for_log("this server is");
    server
}

/// The options with which the admin reaches a server that has [`SECURE`].
fn as_admin(server: &Server) -> String {
    format!("--server https://{} --tls-ca own.pem --token-file admin", server.address())
}

/// The worker is killed, and with every timing at an hour only its keeper's report can free the task.
#[test]
fn a_tenants_worker_runs_over_tls_keeps_its_token_from_commands_and_has_its_death_reported() {
    let cluster = cluster();
    prepare(&cluster);
    let server = start(&cluster, &SECURE);
    let admin = as_admin(&server);
    let printed = run(&cluster, &format!("token create w --role worker --tenant a {admin}"), 0);
    let token = printed.strip_suffix('\n').unwrap();
    assert!(token.starts_with("lh_") && !token.contains(char::is_whitespace), "{printed}");
    let listed = run(&cluster, &format!("token list {admin}"), 0);
    assert!(listed.contains("worker") && !listed.contains(token), "{listed}");

    let url = format!("https://{}", server.address());
    let mut command = cluster.command(&["worker", "--server", &url, "--tls-ca", "own.pem", "--dir", "w"]);
    command.env("LEASEHOLD_TOKEN", token).env("LEASEHOLD_LOG", "trace");
    let mut worker = cluster.spawn("worker", command);
    let environment = run(&cluster, &format!("run --tenant a {admin} -- env"), 0);
    assert!(environment.contains("LEASEHOLD_TASK_ID") && !environment.contains(token), "{environment}");

    let id = run(&cluster, &format!("submit --tenant a {admin} -- sleep 600"), 0);
    let show = || run(&cluster, &format!("show {} --json {admin}", id.trim()), 0);
    wait_until("the task to start", || show().contains("running"));
    worker.kill();
    wait_until("the keeper's report", || show().contains("worker_died"));
    for log in [server.log(), worker.log()] {
        assert!(!log.contains(token) && !log.contains(ADMIN), "{log}");
    }

    run(&cluster, &format!("token revoke w {admin}"), 0);
    let refused = run(&cluster, &format!("worker --server {url} --tls-ca own.pem --token {token}"), 1);
    assert!(refused.contains("unknown or revoked"), "{refused}");
}

#[test]
fn each_mistake_in_reaching_a_server_names_its_remedy() {
    let (cluster, plain) = (cluster(), cluster());
    prepare(&cluster);
    let (server, plain) = (start(&cluster, &SECURE), start(&plain, &[]));
    let (address, port) = (server.address(), server.address().port());
    for (line, status, words) in [
        (format!("list --server https://{address} --tls-ca own.pem"), 1, "--token"),
        (format!("list --server https://{address} --tls-ca other.pem"), 3, "trusted authority"),
        (format!("list --server https://localhost:{port} --tls-ca own.pem"), 3, "not valid for name"),
        (format!("list --server http://{address}"), 1, "use https://"),
        (format!("worker --server http://{address}"), 1, "use https://"),
        (format!("list --server https://{} --tls-ca own.pem", plain.address()), 3, "use http://"),
        (format!("list --server https://{address} --tls-ca admin"), 2, "no PEM certificate"),
        (format!("list --server https://{address} --token-file absent"), 2, "cannot read"),
        ("server --listen 127.0.0.1:0 --tls-cert own.pem --tls-key other.key".into(), 2, "not the key of"),
    ] {
        let said = run(&cluster, &line, status);
        assert!(said.contains(words), "{line}\n{said}");
    }
}

#[test]
fn help_does_not_show_the_tokens_in_the_environment() {
    for (command, variable) in [("server", "LEASEHOLD_ADMIN_TOKEN"), ("worker", "LEASEHOLD_TOKEN")] {
        let cluster = cluster();
        let help = cluster.command(&[command, "--help"]).env(variable, ADMIN).output().unwrap().stdout;
        let help = String::from_utf8(help).unwrap();
        assert!(help.contains(variable) && !help.contains(ADMIN), "{help}");
    }
}

#[test]
fn a_standby_forwards_over_tls() {
    let Some(cluster) = Cluster::on_postgres(PROGRAM) else { return };
    prepare(&cluster);
    let (_active, standby) = (start(&cluster, &SECURE), start(&cluster, &SECURE));
    assert!(standby.log().contains("standby"));
    let admin = as_admin(&standby);
    let _worker =
        cluster.spawn("worker", cluster.command(&format!("worker {admin}").split(' ').collect::<Vec<_>>()));
    assert_eq!(run(&cluster, &format!("run {admin} -- echo through"), 0), "through\n");
}

#[test]
fn the_server_of_a_run_admits_only_those_who_can_read_its_token() {
    let cluster = cluster();
    let _run = cluster.spawn("run", cluster.command(&["run", "--", "sleep", "600"]));
    let file = |name| cluster.dir().join(".leasehold").join(name);
    let url = wait_for("its URL", || fs::read_to_string(file("run.lock")).ok().filter(|url| !url.is_empty()));
    assert_eq!(Api::new(&url).request("GET", "/v1/tasks", &[], None).unwrap().status, 401);
    assert_eq!(fs::metadata(file("run.token")).unwrap().permissions().mode() & 0o077, 0);
    run(&cluster, &format!("list --server {url} --token-file .leasehold/run.token"), 0);
}
