//! Every write to PostgreSQL waits, for a standby that is not there, and the replicas give up call after call.

use std::thread::sleep;
use std::time::{Duration, Instant};

use leasehold_testkit::{PgBouncer, Postgres, wait_until};
use serde_json::json;

use crate::{Drill, Figure, cluster};

pub const DRILLS: &[Drill] = &[
    Drill { name: "PostgreSQL waits 60 s for an absent standby", run: || absent_standby(false) },
    Drill {
        name: "PostgreSQL waits 60 s for an absent standby, behind PgBouncer",
        run: || absent_standby(true),
    },
];

/// What one replica may use. Those that only watch the seat use far fewer.
const CONNECTIONS: usize = 10;

fn absent_standby(is_pooled: bool) -> Vec<Figure> {
    let postgres = Postgres::start().expect("PostgreSQL to be installed");
    let bouncer = is_pooled.then(|| PgBouncer::start(&postgres).expect("PgBouncer to be installed"));
    let url = bouncer.as_ref().map_or_else(|| postgres.url(), |bouncer| bouncer.url(&postgres.url()));
    let cluster = cluster().with_store(url);
    let servers = [(); 3].map(|()| cluster.server(&[]));
    let api = servers[0].api();
    let count = "SELECT count(*) FROM pg_stat_activity
        WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()";

    postgres.set("synchronous_standby_names", "absent");
    let (began, mut most) = (Instant::now(), 0);
    while began.elapsed() < Duration::from_secs(60) {
        most = most.max(postgres.sql(&postgres.url(), count).parse().expect("a count"));
        sleep(Duration::from_millis(250));
    }
    postgres.set("synchronous_standby_names", "");
    let back = Instant::now();
    wait_until("a submit to be taken", || {
        let reply = api.request("POST", "/v1/tasks", &[], Some(&json!({"run": "true"})));
        reply.is_ok_and(|reply| reply.status == 200)
    });
    vec![
        Figure::at_most("most connections of all three replicas", most, CONNECTIONS),
        Figure::time("submits are taken, after the wait's end", back.elapsed(), Duration::from_secs(10)),
    ]
}
