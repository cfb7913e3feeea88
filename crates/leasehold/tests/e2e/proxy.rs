//! `--proxy`, for a network whose only way out is an HTTP proxy.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use leasehold_client::Client;
use leasehold_testkit::{Port, wait_until};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;

use crate::secured::{ADMIN, Caller, TLS, https, make_certificate, start};
use crate::{assert_succeeded_first_time, cluster, error_code, output};

/// A proxy that joins the user `me` to one server, which it knows by an address where nothing listens.
struct Gateway {
    address: SocketAddr,
    alias: Port,
    connections: Arc<AtomicUsize>,
    _runtime: Runtime,
}

impl Gateway {
    fn to(server: SocketAddr) -> Self {
        Self::looking_up_for(Duration::ZERO, server)
    }

    /// One that takes this long over the server's name, for each connection.
    fn looking_up_for(delay: Duration, server: SocketAddr) -> Self {
        let (runtime, alias) = (Runtime::new().unwrap(), Port::reserve());
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let (address, connections) = (listener.local_addr().unwrap(), Arc::<AtomicUsize>::default());
        let (count, allowed) = (connections.clone(), alias.address());
        runtime.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                count.fetch_add(1, SeqCst);
                tokio::spawn(async move {
                    tokio::time::sleep(delay).await;
                    join(socket, allowed, server).await
                });
            }
        });
        Self { address, alias, connections, _runtime: runtime }
    }

    fn url(&self) -> String {
        format!("http://me:s3cret%21@{}", self.address)
    }
}

async fn join(mut socket: TcpStream, allowed: SocketAddr, server: SocketAddr) -> std::io::Result<()> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(socket.read_u8().await?.into());
    }
    if !head.contains("\r\nProxy-Authorization: Basic bWU6czNjcmV0IQ==\r\n") {
        return socket.write_all(b"HTTP/1.1 407 Who\r\n\r\n").await;
    }
    if !head.starts_with(&format!("CONNECT {allowed} HTTP/1.1\r\n")) {
        return socket.write_all(b"HTTP/1.1 403 No\r\n\r\n").await;
    }
    let mut server = TcpStream::connect(server).await?;
    socket.write_all(b"HTTP/1.0 200 Joined\r\nVia: test\r\n\r\n").await?;
    tokio::io::copy_bidirectional(&mut socket, &mut server).await.map(drop)
}

#[test]
fn a_client_a_worker_and_its_keeper_speak_tls_through_a_proxy() {
    let cluster = cluster();
    make_certificate(&cluster);
    let server = start(&cluster, &TLS);
    let gateway = Gateway::to(server.address());
    let url = format!("https://{}", gateway.alias.address());
    let trusted = cluster.dir().join("trusted.pem");
    let caller = Caller::new(Client::builder(&url).token(ADMIN).tls_ca_file(trusted).proxy(&gateway.url()));
    let mut command =
        cluster.command(&["worker", "--server", &url, "--token", ADMIN, "--tls-ca", "trusted.pem"]);
    command.env("LEASEHOLD_PROXY", gateway.url());
    let mut worker = cluster.spawn("worker", command);
    let id = caller.submit(json!({"run": r#"echo "[\"$LEASEHOLD_PROXY\"]" > $LEASEHOLD_OUTPUT"#}));
    assert_eq!(output(&caller.finished(id)), r#"[""]"#, "a command must not get the password");

    let gate = cluster.gate();
    let id = caller.submit(gate.task());
    gate.wait_for_run(1);
    worker.kill();
    wait_until("the keeper's report", || caller.task(id).attempts[0].error.is_some());
    assert_eq!(error_code(&caller.task(id), 1), "worker_died");
    assert!(!worker.log().contains("s3cret"), "{}", worker.log());
}

#[test]
fn only_the_option_names_a_proxy_and_its_refusals_name_their_remedy() {
    let cluster = cluster();
    let server = cluster.server(&[]);
    let (gateway, absent) = (Gateway::to(server.address()), Port::reserve());
    let mut direct = cluster.command(&["list", "--server", &server.url()]);
    for name in ["http_proxy", "https_proxy", "all_proxy", "grpc_proxy"] {
        direct.env(name, gateway.url()).env(name.to_uppercase(), gateway.url());
    }
    assert!(direct.env_remove("no_proxy").env_remove("NO_PROXY").output().unwrap().status.success());
    assert_eq!(gateway.connections.load(SeqCst), 0);

    for (url, proxy, status, words) in [
        (gateway.alias.url(), gateway.url(), 0, ""),
        (gateway.alias.url(), gateway.address.to_string(), 3, "user name and password"),
        (server.url(), gateway.url(), 3, "allow CONNECT"),
        (server.url(), absent.url(), 3, "the proxy 127.0.0.1:"),
        (server.url(), gateway.url().replace("http", "socks5"), 2, "http://"),
    ] {
        let ended = cluster.command(&["list", "--server", &url, "--proxy", &proxy]).output().unwrap();
        let said = String::from_utf8_lossy(&ended.stderr);
        assert_eq!(ended.status.code(), Some(status), "{proxy}: {said}");
        assert!(said.contains(words) && !said.contains("s3cret"), "{proxy}: {said}");
    }
}

/// The proxy's first name server is down.
#[test]
fn a_worker_connects_though_its_proxy_takes_longer_than_any_dial() {
    let cluster = cluster();
    make_certificate(&cluster);
    let server = start(&cluster, &TLS);
    let gateway = Gateway::looking_up_for(Duration::from_millis(5500), server.address());
    let url = format!("https://{}", gateway.alias.address());
    let options = ["--token", ADMIN, "--tls-ca", "trusted.pem", "--proxy", &gateway.url()];
    let _worker = cluster.spawn_worker(&url, "distant", &options);

    let caller = Caller::admin(&cluster, &https(&server));
    assert_succeeded_first_time(&caller.finished(caller.submit(json!({"run": "true"}))));
}
