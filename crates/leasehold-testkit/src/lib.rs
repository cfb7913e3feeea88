//! Real servers, workers and databases for Leasehold's own tests.
//!
//! Everything listens on loopback, and ends when it is dropped. A call that cannot do its job panics.
//!
//! PostgreSQL and PgBouncer run as `nobody` under root, and end with the process that started them, even if
//! that is killed. Where one is not installed, starting it gives `None` and prints which test is left out. With
//! `LEASEHOLD_TEST_REQUIRE_POSTGRES=1` it panics instead. `PG_BIN` names a folder with PostgreSQL's
//! programs, in place of the newest that is installed.
//!
//! Chromium is left out in the same way, unless `LEASEHOLD_TEST_REQUIRE_CHROMIUM=1`. `CHROMIUM` names its
//! program, in place of the one on the `PATH`. So are nginx, HAProxy, MinIO and `openapi-spec-validator`, unless
//! `LEASEHOLD_TEST_REQUIRE_TOOLS=1`.

mod api;
mod balancer;
mod browser;
mod cluster;
mod daemon;
mod disk;
mod gate;
mod ledger;
mod minio;
mod network;
mod pgbouncer;
mod pid;
mod port;
mod postgres;
mod process;
mod programs;
mod proxy;
mod receiver;
mod wait;

pub use api::{Api, Reply};
pub use balancer::Balancer;
pub use browser::Browser;
pub use cluster::{Cluster, Server, Worker};
pub use disk::small_disk;
pub use gate::{Gate, GateRun};
pub use ledger::Ledger;
pub use minio::Minio;
pub use network::in_own_network;
pub use pgbouncer::PgBouncer;
pub use pid::Pid;
pub use port::Port;
pub use postgres::Postgres;
pub use process::Process;
pub use programs::tool;
pub use proxy::Proxy;
pub use receiver::{Delivery, Receiver};
pub use rustix::process::Signal;
pub use wait::{wait_for, wait_until};
