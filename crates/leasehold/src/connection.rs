//! The options that say which server to talk to.

use leasehold_client::{Client, DEFAULT_SERVER};

use crate::exit::Failure;

// A worker hands this to its keeper, as JSON over a socket.
#[derive(clap::Args, Clone, serde::Serialize, serde::Deserialize)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// The server's URL, or several with commas between [default: http://127.0.0.1:7411]
    #[arg(long, env = "LEASEHOLD_SERVER", value_name = "URL", global = true)]
    server: Option<String>,
}

impl Connection {
    /// The servers that were named, or else the default one.
    pub fn urls(&self) -> String {
        // Tests replace the default, so that they never meet a developer's own server.
        let default = || std::env::var("LEASEHOLD_TEST_DEFAULT_SERVER").unwrap_or(DEFAULT_SERVER.into());
        self.server.clone().unwrap_or_else(default)
    }

    pub fn client(&self) -> Result<Client, Failure> {
        Ok(Client::new(&self.urls())?)
    }
}
