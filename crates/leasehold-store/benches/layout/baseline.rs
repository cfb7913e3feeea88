//! The usual layouts, at their best: a primary key and no other index, and rows that the database makes
//! up itself, so that nothing is encoded or sent.

use std::path::Path;

use crate::host::Host;
use crate::load::BATCH;

pub const TASKS: u64 = 100_000;

/// Submits, leases and completes the tasks, with a synced commit for each step of each batch.
pub fn run(host: &Host, in_place: bool) {
    let (spec, lease, result) = ("s".repeat(90), "l".repeat(65), "r".repeat(85));
    let mut statements = vec![
        "CREATE TABLE tasks (seq INTEGER PRIMARY KEY, data TEXT)".to_owned(),
        "CREATE TABLE leases (seq INTEGER PRIMARY KEY, data TEXT)".to_owned(),
        "CREATE TABLE results (seq INTEGER PRIMARY KEY, data TEXT)".to_owned(),
        format!(
            "CREATE TABLE batch AS WITH RECURSIVE up(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up WHERE n < {BATCH})
             SELECT n FROM up"
        ),
    ];
    for base in (0..TASKS).step_by(BATCH as usize) {
        let insert = |table, data| format!("INSERT INTO {table} SELECT {base} + n, '{data}' FROM batch");
        let update = format!("UPDATE leases SET data = '{result}' WHERE seq > {base}");
        statements.extend([insert("tasks", &spec), insert("leases", &lease)]);
        statements.push(if in_place { update } else { insert("results", &result) });
    }
    let location = host.new_store();
    match host {
        Host::Sqlite(_) => {
            let connection = rusqlite::Connection::open(Path::new(&location).join("rows.db")).unwrap();
            connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL").unwrap();
            statements.iter().for_each(|sql| connection.execute_batch(sql).unwrap());
        }
        Host::Postgres(server) => {
            let mut psql = server.program("psql");
            psql.args(["-Xq", "-v", "ON_ERROR_STOP=1", "-d", &location]);
            assert!(psql.args(statements.iter().flat_map(|sql| ["-c", sql])).status().unwrap().success());
        }
    }
}
