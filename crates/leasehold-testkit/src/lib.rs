//! Throw-away PostgreSQL and PgBouncer servers for Leasehold's tests and benchmarks.
//!
//! Each listens on a free loopback port, runs as `nobody` under root, and ends with the process that
//! started it, even if that is killed. The calls block, and panic if they fail.
//!
//! Where a program is not installed, starting it gives `None` and prints which test is left out. With
//! `LEASEHOLD_TEST_REQUIRE_POSTGRES=1` it panics instead. `PG_BIN` names a folder with PostgreSQL's
//! programs, in place of the newest that is installed.

mod daemon;
mod pgbouncer;
mod postgres;
mod programs;

pub use pgbouncer::PgBouncer;
pub use postgres::Postgres;
