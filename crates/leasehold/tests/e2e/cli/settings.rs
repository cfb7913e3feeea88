//! Settings as people and their tools write them.

use leasehold_model::Amount;
use leasehold_testkit::{Api, Port, wait_for, wait_until};

use super::{User, finish};

#[test]
fn a_workers_lists_may_have_spaces_and_its_variables_may_be_empty() {
    let (user, server) = User::with_server();
    let mut command = user.command(&["worker", "--resource", "cpu=1500m, memory=512m"]);
    command
        .env("LEASEHOLD_QUEUE", "cpu, gpu\r\n")
        .env("LEASEHOLD_LABEL", "a=1, b = 2")
        .env("LEASEHOLD_SLOTS", "");
    command.env("LEASEHOLD_DRAIN_TIMEOUT", " ").env("LEASEHOLD_TOKEN_FILE", "");
    let _worker = user.cluster.spawn("worker", command);

    let worker = wait_for("the worker", || server.api().workers().pop());
    assert_eq!((worker.queues.join("|").as_str(), worker.labels["b"].as_str()), ("cpu|gpu", "2"));
    let amounts = [worker.resources["cpu"], worker.resources["memory"]];
    assert_eq!(amounts, [Amount::from_thousandths(1500), Amount::from(512_000_000)]);
    user.run(&["run", "-q", "gpu", "--resource", "cpu=500m", "--", "true"]).exits(0);
}

#[test]
fn an_empty_variable_loses_neither_a_store_nor_a_guard() {
    let user = User::alone();
    for name in ["LEASEHOLD_STORE", "LEASEHOLD_ADMIN_TOKEN", "LEASEHOLD_ADMIN_TOKEN_FILE"] {
        let ended = finish(user.command(&["server", "--listen", "127.0.0.1:0"]).env(name, ""));
        assert_ne!(ended.status, 0, "{name}");
    }
}

#[test]
fn a_tilde_is_the_home_folder_unless_a_store_is_there_already() {
    let user = User::alone();
    let (dir, port) = (user.cluster.dir(), Port::reserve());
    let serve = |store: &str| {
        let mut command = user.command(&["server", "--listen", &port.address().to_string()]);
        command.env("HOME", dir.join("home")).env("LEASEHOLD_STORE", store);
        let mut server = user.cluster.spawn("server", command);
        wait_until("the server", || Api::new(&port.url()).is_ready());
        server.terminate();
        server.log()
    };
    serve("~/state\n");
    assert!(dir.join("home/state/state.db").exists() && !dir.join("~").exists());

    serve("./~/old");
    assert!(serve("~/old").contains("using ./~/old") && !dir.join("home/old").exists());
}

#[test]
fn a_stores_url_may_end_in_a_newline() {
    let Some(postgres) = leasehold_testkit::Postgres::shared() else { return };
    let cluster = crate::cluster();
    cluster.spawn_server(&format!("{}\n", postgres.create_database()), &[]).wait_until_ready();
}

#[test]
fn a_tokens_file_may_be_saved_as_windows_does() {
    let user = User::alone();
    let utf16: Vec<u8> = "\u{feff}secret\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    std::fs::write(user.cluster.dir().join("utf16"), utf16).unwrap();
    user.write("marked", "\u{feff}secret\r\n");
    let server = user.cluster.server(&["--admin-token-file", "marked"]);
    for option in ["--token-file=marked", "--token-file=utf16", "--token=secret"] {
        user.run(&["list", "--server", &server.url(), option]).exits(0);
    }
}
