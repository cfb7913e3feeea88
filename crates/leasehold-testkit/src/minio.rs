//! A throw-away S3 server.

use std::path::Path;

use crate::daemon::{Daemon, Home, run};
use crate::programs;

const KEY: &str = "leasehold";
const SECRET: &str = "only-for-tests";

/// A MinIO with one bucket, which ends when this is dropped.
pub struct Minio {
    /// Before the folder, so that it ends first.
    _daemon: Daemon,
    home: Home,
}

impl Minio {
    /// A value for `--blobs`.
    pub const URL: &str = "s3://bucket/some/prefix";

    /// Starts one, if it is installed.
    pub fn start() -> Option<Self> {
        let (program, home) = (programs::tool("minio")?, Home::new());
        // It runs as another user under root, who may not reach the folder that it is installed in.
        std::fs::copy(program, home.path("minio")).expect("a copy of the program");
        run(home.command("mkdir").args(["-p", "data/bucket"]));
        let (user, password) = (format!("MINIO_ROOT_USER={KEY}"), format!("MINIO_ROOT_PASSWORD={SECRET}"));
        let address = format!("127.0.0.1:{}", home.port());
        let quiet = ["HOME=.", "MINIO_UPDATE=off", "MINIO_BROWSER=off", "MINIO_CALLHOME_ENABLE=off"];
        let arguments =
            [&quiet[..], &[&user, &password, "./minio", "server", "data", "--address", &address]].concat();
        Some(Self { _daemon: Daemon::start(&home, Path::new("env"), &arguments, "KILL", "API: "), home })
    }

    /// The variables by which a server reaches it. With these it asks no metadata service for a key.
    pub fn variables(&self) -> Vec<(String, String)> {
        let endpoint = format!("http://127.0.0.1:{}", self.home.port());
        let variables = [
            ("AWS_ENDPOINT_URL", &*endpoint),
            ("AWS_ACCESS_KEY_ID", KEY),
            ("AWS_SECRET_ACCESS_KEY", SECRET),
            ("AWS_REGION", "us-east-1"),
            ("NO_PROXY", "127.0.0.1"),
        ];
        variables.map(|(name, value)| (name.into(), value.into())).into()
    }
}
