//! Two replicas under a path prefix, behind nginx and HAProxy on the files in `deploy`.

use std::net::SocketAddr;
use std::path::Path;

use leasehold_testkit::{Balancer, Cluster, Server};
use serde_json::json;

use crate::secured::{ADMIN, Caller, make_certificate, start};
use crate::{PROGRAM, assert_succeeded_first_time, output};

pub type Start = fn([SocketAddr; 2], &Path) -> Option<Balancer>;

pub struct Balanced {
    pub url: String,
    pub balancer: Balancer,
    pub active: Server,
    pub standby: Server,
    pub cluster: Cluster,
}

impl Balanced {
    pub fn behind(balancer: Start) -> Option<Self> {
        let cluster = Cluster::on_postgres(PROGRAM)?;
        make_certificate(&cluster);
        let [active, standby] = [(); 2].map(|()| start(&cluster, &["--path-prefix", "/tools/leasehold"]));
        let balancer = balancer([active.address(), standby.address()], cluster.dir())?;
        Some(Self { url: balancer.url() + "/tools/leasehold", balancer, active, standby, cluster })
    }
}

fn work_goes_through(balancer: Start) {
    let Some(mut site) = Balanced::behind(balancer) else { return };
    let (cluster, url) = (&site.cluster, &site.url);
    let admin = Caller::admin(cluster, url);
    let access = ["--token", ADMIN, "--tls-ca", "trusted.pem"];
    let worker = cluster.spawn_worker(url, "w", &access);

    // Together these pass nginx's default limit on a body, which a worker's stream is.
    let large = r#"printf '"%0700000d"' 0 > $LEASEHOLD_OUTPUT"#;
    for id in [(); 4].map(|()| admin.submit(json!({"run": large, "input": "x".repeat(700_000)}))) {
        assert_eq!(output(&admin.finished(id)).len(), 700_002);
    }
    assert_eq!(worker.log().matches("connected to").count(), 1, "{}", worker.log());
    let command = |words: &[&str]| {
        let ended =
            cluster.command(&[&words[..1], &["--server", url], &access, &words[1..]].concat()).output();
        let ended = ended.unwrap();
        assert!(ended.status.success(), "{}", String::from_utf8_lossy(&ended.stderr));
        String::from_utf8(ended.stdout).unwrap()
    };
    assert_eq!(command(&["run", "--", "echo", "through"]), "through\n");
    command(&["queue", "pause", "a/../b"]);
    assert!(command(&["queue", "list"]).contains("a/../b"));

    let gate = cluster.gate();
    let id = admin.submit(gate.task());
    gate.wait_for_run(1);
    assert!(!site.balancer.log().contains("DOWN"), "{}", site.balancer.log());
    site.active.kill();
    gate.open();
    assert_succeeded_first_time(&admin.finished(id));
    assert_eq!(gate.runs().len(), 1);
}

#[test]
fn work_goes_through_nginx_and_a_takeover() {
    work_goes_through(Balancer::nginx);
}

#[test]
fn work_goes_through_haproxy_and_a_takeover() {
    work_goes_through(Balancer::haproxy);
}
