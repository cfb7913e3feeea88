//! Reaching PostgreSQL as psql does: hosts that hang, parameters, certificates and files that change.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use leasehold_store::open;
use leasehold_testkit::{Postgres, Proxy};

use crate::place::{Active, URL, eventually, unavailable};
use crate::postgres::observe;

/// A frozen server's port still takes connections. There are more such hosts than fit in one call.
#[tokio::test]
async fn hosts_that_hang_are_passed_over() {
    let Some(server) = Postgres::shared() else { return };
    let primary = Proxy::to(([127, 0, 0, 1], server.port()).into());
    let frozen = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [second, third] = frozen.each_ref().map(|listener| listener.local_addr().unwrap());
    let url = server.create_database().replace('@', &format!("@{},{second},{third},", primary.address()));
    let store = Active::open(&url).await;
    primary.cut();
    eventually(|| store.beat(store.epoch)).await;
    // Another kind of call makes a connection of its own, and knows where to go.
    let tried = primary.connections();
    store.recover().await.unwrap();
    assert_eq!(primary.connections(), tried);
}

/// A port at which a connect gets no answer, as at a machine that is off, because its queue is full.
fn powered_off() -> (TcpListener, Vec<TcpStream>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    rustix::net::listen(&listener, 0).unwrap();
    let connect = || TcpStream::connect_timeout(&listener.local_addr().unwrap(), Duration::from_millis(200));
    let queue = std::iter::from_fn(|| connect().ok()).take(8).collect();
    (listener, queue)
}

/// There are more such hosts than fit in one call, so each call must begin where the last one ended.
#[tokio::test]
async fn hosts_that_are_off_are_passed_over() {
    let Some(server) = Postgres::shared() else { return };
    let off = [(); 4].map(|()| powered_off());
    let hosts = off.each_ref().map(|(listener, _)| listener.local_addr().unwrap().to_string()).join(",");
    let store = open(&server.create_database().replace('@', &format!("@{hosts},"))).await.unwrap();
    eventually(|| store.observe(URL)).await;
}

#[tokio::test]
async fn the_only_host_may_take_longer_over_a_login_than_one_of_several() {
    let Some(server) = Postgres::shared() else { return };
    let proxy = Proxy::to(([127, 0, 0, 1], server.port()).into());
    let url =
        server.create_database().replace(&server.port().to_string(), &proxy.address().port().to_string());
    let store = Active::open(&format!("{url}?connect_timeout=1")).await;
    proxy.cut();
    let late = async {
        tokio::time::sleep(Duration::from_millis(1500)).await;
        proxy.heal();
    };
    // This kind of call makes a connection of its own.
    tokio::join!(store.recover(), late).0.unwrap();
}

#[tokio::test]
async fn what_psql_takes_is_taken() {
    let Some(server) = Postgres::start_with_tls() else { return };
    let (url, folder) = (server.url(), server.path(""));
    let hostless = url.replace("127.0.0.1", "");
    let mut refused = Vec::new();
    let mut check = async |url: String| {
        assert_eq!(server.sql(&url, "SELECT 1"), "1");
        if let Err(error) = observe(&url).await {
            refused.push(error);
        }
    };
    check(format!("{hostless}?hostaddr=127.0.0.1&sslmode=require")).await;
    for parameter in
        ["target_session_attrs=primary", "gssencmode=disable", "client_encoding=utf8", "sslsni=0"]
    {
        check(format!("{url}?{parameter}")).await;
    }
    server.restart_with(
        "hostnossl all all 127.0.0.1/32 trust\nlocal all all trust",
        &format!("unix_socket_directories = '{}'", folder.display()),
    );
    check(format!("{url}?sslmode=prefer")).await;
    check(format!("{hostless}?host={}&sslmode=require", folder.display())).await;
    check(format!("{}?passfile=missing", url.replace(server.password(), ""))).await;
    assert_eq!(refused, []);
    assert!(observe(&format!("{url}?sslmode=require")).await.is_err());
}

#[tokio::test]
async fn an_expired_certificate_or_one_of_version_1_is_refused_with_its_remedy() {
    let Some(server) = Postgres::start_with_tls() else { return };
    let url =
        |root| format!("{}?sslmode=verify-ca&sslrootcert={}", server.url(), server.path(root).display());
    let access = "hostssl all all 127.0.0.1/32 trust";
    server.openssl("x509 -in server.crt -x509toreq -key server.key -out server.csr");
    server.openssl("x509 -in root.crt -key root.key -days -1 -out old-root.crt");
    server.openssl("x509 -in server.crt -key server.key -days -1 -out old.crt");
    server.openssl("x509 -req -in server.csr -CA root.crt -CAkey root.key -out first.crt");
    let refusal = async |root| observe(&url(root)).await.unwrap_err().to_string();

    assert!(refusal("old-root.crt").await.contains("expired"));
    server.restart_with(access, "ssl_cert_file = '../old.crt'");
    assert!(refusal("old.crt").await.contains("expired"));

    // OpenSSL 3.2 and later make no certificate of version 1 unasked.
    if server.openssl("x509 -in first.crt -noout -text").contains("Version: 1") {
        server.restart_with(access, "ssl_cert_file = '../first.crt'");
        let message = refusal("root.crt").await;
        assert!(message.contains("version 1") && message.contains("subjectAltName"), "{message}");
        // A client's is for the database to judge.
        server.restart_with(&format!("{access} clientcert=verify-ca"), "ssl_ca_file = '../root.crt'");
        let [certificate, key] =
            ["first.crt", "server.key"].map(|name| server.path(name).display().to_string());
        observe(&format!("{}?sslcert={certificate}&sslkey={key}", server.url())).await.unwrap();
    }
}

#[tokio::test]
async fn a_new_password_and_a_new_root_are_taken_without_a_restart() {
    let Some(server) = Postgres::start_with_tls() else { return };
    let (passwords, root) = (server.path("passwords"), server.path("trusted.crt"));
    fs::write(&passwords, format!("*:*:*:*:{}", server.password())).unwrap();
    fs::copy(server.wrong_root_certificate(), &root).unwrap();
    let url = server.url().replace(server.password(), "");
    let url =
        format!("{url}?sslmode=verify-ca&sslrootcert={}&passfile={}", root.display(), passwords.display());
    let store = open(&url).await.unwrap();
    assert!(unavailable(store.observe(URL).await).contains("UnknownIssuer"));
    fs::copy(server.root_certificate(), &root).unwrap();
    store.observe(URL).await.unwrap();

    server.sql(&server.url(), "ALTER USER tester PASSWORD 'renewed'");
    assert!(unavailable(store.recover().await).contains("password authentication failed"));
    fs::write(&passwords, "*:*:*:*:renewed").unwrap();
    store.recover().await.unwrap();
}

#[tokio::test]
async fn the_first_hosts_password_serves_the_others_and_a_file_out_of_reach_has_none() {
    let Some(server) = Postgres::shared() else { return };
    let (dir, first) = (tempfile::tempdir().unwrap(), Proxy::to(([127, 0, 0, 1], server.port()).into()));
    first.cut();
    let (file, url) = (dir.path().join("passwords"), server.create_database().replace(server.password(), ""));
    fs::write(&file, format!("{}:*:*:{}", first.address(), server.password())).unwrap();
    let url = url.replace('@', &format!("@{},", first.address()));
    observe(&format!("{url}?connect_timeout=1&passfile={}", file.display())).await.unwrap();

    // A loop of links stands in for a forbidden folder, which root could enter.
    let home = dir.path().join("home");
    std::os::unix::fs::symlink(&home, &home).unwrap();
    open(&format!("{url}?passfile={}/.pgpass", home.display())).await.unwrap();
}
