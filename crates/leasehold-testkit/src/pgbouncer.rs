//! A throw-away PgBouncer.

use crate::daemon::{Daemon, Home};
use crate::postgres::USER;
use crate::{Postgres, programs};

/// A PgBouncer in transaction mode, which ends when this is dropped.
///
/// It hands out its server connections in turn and wipes each after every transaction, so that
/// anything that leans on a session fails at once.
pub struct PgBouncer {
    /// Before the folder, so that it ends first.
    _daemon: Daemon,
    home: Home,
    server_port: u16,
}

impl PgBouncer {
    /// Starts one in front of all the databases of a server.
    pub fn start(server: &Postgres) -> Option<Self> {
        let (program, home) = (programs::find("pgbouncer")?, Home::new());
        let (port, server_port) = (home.port(), server.port());
        home.write("users", &format!("\"{USER}\" \"{}\"\n", server.password()));
        let settings = [
            "[databases]",
            &format!("* = host=127.0.0.1 port={server_port}"),
            "[pgbouncer]",
            "listen_addr = 127.0.0.1",
            &format!("listen_port = {port}"),
            "unix_socket_dir =",
            "auth_type = plain",
            "auth_file = users",
            "pool_mode = transaction",
            "server_round_robin = 1",
            "server_reset_query_always = 1",
            "server_login_retry = 1",
            "",
        ];
        home.write("pgbouncer.ini", &settings.join("\n"));
        let daemon = Daemon::start(&home, &program, &["pgbouncer.ini"], "TERM", "process up");
        Some(Self { _daemon: daemon, home, server_port })
    }

    /// The URL that leads through this to the same database as a URL of the server.
    pub fn url(&self, direct: &str) -> String {
        direct.replace(&format!(":{}/", self.server_port), &format!(":{}/", self.home.port()))
    }
}
