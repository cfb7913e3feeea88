//! nginx and HAProxy, on the configurations in `deploy`.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::path::Path;

use crate::daemon::{Daemon, Home};
use crate::{programs, wait_until};

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy");
/// What a distribution's own nginx.conf would have, with every file in our folder.
const AROUND_NGINX: &str = "daemon off; pid pid; error_log stderr info; events {}
    http {
        access_log off; client_body_temp_path temp; proxy_temp_path temp;
        fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
        include leasehold.conf;
    }";

/// A load balancer that ends TLS on loopback, and ends when this is dropped.
pub struct Balancer {
    /// Before the folder, so that it ends first.
    _daemon: Daemon,
    home: Home,
}

impl Balancer {
    /// Starts nginx with the `cert.pem` and `key.pem` in `dir`, if it is installed.
    pub fn nginx(replicas: [SocketAddr; 2], dir: &Path) -> Option<Self> {
        let (program, home) = (programs::tool("nginx")?, Home::new());
        for name in ["cert.pem", "key.pem"] {
            home.write(name, &read(dir, name));
        }
        home.write("leasehold.conf", &adapt("nginx.conf", ("listen ", "443"), replicas, &home));
        home.write("nginx.conf", AROUND_NGINX);
        let folder = home.path("").display().to_string();
        Some(Self::start(home, &program, &["-e", "stderr", "-p", &folder, "-c", "nginx.conf"]))
    }

    /// The same for HAProxy.
    pub fn haproxy(replicas: [SocketAddr; 2], dir: &Path) -> Option<Self> {
        let (program, home) = (programs::tool("haproxy")?, Home::new());
        home.write("cert-and-key.pem", &(read(dir, "cert.pem") + &read(dir, "key.pem")));
        home.write("haproxy.cfg", &adapt("haproxy.cfg", ("bind ", ":443"), replicas, &home));
        Some(Self::start(home, &program, &["-db", "-n", "200", "-f", "haproxy.cfg"]))
    }

    fn start(home: Home, program: &Path, arguments: &[&str]) -> Self {
        let this = Self { _daemon: Daemon::start(&home, program, arguments, "TERM", ""), home };
        wait_until("the load balancer to listen", || {
            let log = this.log();
            assert!(!log.contains("[emerg]") && !log.contains("[ALERT]"), "{log}");
            TcpStream::connect(("127.0.0.1", this.home.port())).is_ok()
        });
        this
    }

    /// Such as `https://127.0.0.1:23456`.
    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.home.port())
    }

    /// What it has printed.
    pub fn log(&self) -> String {
        fs::read_to_string(self.home.path("log")).unwrap_or_default()
    }
}

impl Drop for Balancer {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- the load balancer\n{}", self.log());
        }
    }
}

fn read(dir: &Path, name: &str) -> String {
    fs::read_to_string(dir.join(name)).expect(name)
}

/// Changes only what the file tells its reader to change: the addresses and the certificate.
fn adapt(file: &str, (word, port): (&str, &str), replicas: [SocketAddr; 2], home: &Home) -> String {
    let changes = [
        ("127.0.0.1:7411", replicas[0].to_string()),
        ("127.0.0.1:7412", replicas[1].to_string()),
        (&format!("{word}{port}"), format!("{word}127.0.0.1:{}", home.port())),
        ("/etc/leasehold/", home.path("").display().to_string()),
    ];
    changes.iter().fold(read(Path::new(DEPLOY), file), |text, (old, new)| {
        assert!(text.contains(old), "the configuration has no {old}");
        text.replace(old, new)
    })
}
