//! Connection settings, from a URL and then from the `PG*` variables, as libpq takes them.
//!
//! No error repeats a value, since a mistyped URL can have its password in any position.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;

/// Each parameter, with the variable that stands in for it.
const PARAMETERS: &[(&str, Option<&str>)] = &[
    ("application_name", Some("PGAPPNAME")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("client_encoding", None),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("dbname", Some("PGDATABASE")),
    ("fallback_application_name", None),
    ("gssencmode", Some("PGGSSENCMODE")),
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("keepalives", None),
    ("keepalives_count", None),
    ("keepalives_idle", None),
    ("keepalives_interval", None),
    ("load_balance_hosts", Some("PGLOADBALANCEHOSTS")),
    ("options", Some("PGOPTIONS")),
    ("passfile", Some("PGPASSFILE")),
    ("password", Some("PGPASSWORD")),
    ("port", Some("PGPORT")),
    ("require_auth", Some("PGREQUIREAUTH")),
    ("requirepeer", Some("PGREQUIREPEER")),
    ("service", Some("PGSERVICE")),
    ("ssl_max_protocol_version", Some("PGSSLMAXPROTOCOLVERSION")),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslcertmode", Some("PGSSLCERTMODE")),
    ("sslcompression", None),
    ("sslcrl", Some("PGSSLCRL")),
    ("sslcrldir", Some("PGSSLCRLDIR")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslmode", Some("PGSSLMODE")),
    ("sslnegotiation", Some("PGSSLNEGOTIATION")),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslsni", Some("PGSSLSNI")),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    ("user", Some("PGUSER")),
];

/// What we cannot do, with the values that ask for nothing and the remedy. To ignore one of these would connect
/// somewhere else, or with fewer checks, than psql does.
const REFUSED: &[(&str, &[&str], &str)] = &[
    ("gssencmode", &["disable", "prefer"], "use sslmode for encryption"),
    ("require_auth", &[], "insist on SCRAM with channel_binding=require"),
    ("requirepeer", &[], "protect the socket's folder"),
    ("service", &[], "write the service's parameters in the URL"),
    ("sslcertmode", &["disable", "allow"], "let pg_hba.conf demand the certificate"),
    ("sslcrl", &[], NO_REVOCATION),
    ("sslcrldir", &[], NO_REVOCATION),
];
const NO_REVOCATION: &str = "in place of revoking, name only certificates that are still good in sslrootcert";

/// Where and how to connect. The files that it names are read for each connection.
pub(super) struct Settings {
    /// All that the client library knows of, but for the hosts.
    pub config: Config,
    pub hosts: Vec<Host>,
    pub wanted: Wanted,
    pub tls: TlsSettings,
    /// Absent if a password is given.
    pub passfile: Option<PathBuf>,
    /// The user, if none is given.
    pub login: String,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Host {
    /// A name, an address, or the folder of a socket.
    pub name: String,
    /// Present if it needs no look-up.
    pub address: Option<IpAddr>,
    pub port: u16,
}

impl Host {
    pub fn is_socket(&self) -> bool {
        self.address.is_none() && self.name.starts_with('/')
    }
}

/// Which of several hosts will do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Wanted {
    Any,
    ReadWrite,
    Primary,
}

/// What is asked of TLS.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct TlsSettings {
    pub check: Check,
    /// A file of trusted certificates. Without one, the system's are trusted.
    pub roots: Option<PathBuf>,
    /// The files of the client's certificate and key.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// Whether nobody has named those files, so that they are passed over if they cannot be used.
    pub is_default_identity: bool,
    /// The minor versions of TLS 1 that may be used.
    pub versions: std::ops::RangeInclusive<u8>,
    /// Whether the handshake names the host.
    pub sni: bool,
}

/// How much of the server's certificate is checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Check {
    Nothing,
    /// That the server has its key, on which channel binding rests.
    Key,
    /// Also who has signed it.
    Issuer,
    /// Also that it names the host.
    Host,
}

type Parameters = BTreeMap<&'static str, String>;

pub(super) fn parse(url: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Settings, String> {
    let mut given = split(url)?;
    given.retain(|_, value| !value.is_empty());
    for (name, fallback) in PARAMETERS {
        if let Some(value) = fallback.and_then(&variable).filter(|value| !value.is_empty()) {
            given.entry(name).or_insert(value);
        }
    }
    if variable("PGREQUIRESSL").is_some_and(|value| value.starts_with('1')) {
        given.entry("sslmode").or_insert("require".into());
    }
    let home = variable("HOME").map(PathBuf::from);
    let in_home = |name: &str| Some(home.as_ref()?.join(name));
    let hosts = take_hosts(&mut given)?;
    if hosts.iter().all(Host::is_socket) {
        // A socket never has TLS, so what is asked of it does not matter.
        given.retain(|name, _| !name.starts_with("ssl"));
        given.insert("sslmode", "disable".into());
    }
    refuse(&given)?;
    let wanted = match given.remove("target_session_attrs").as_deref() {
        None if hosts.len() > 1 => Wanted::ReadWrite,
        None | Some("any") => Wanted::Any,
        Some("read-write") => Wanted::ReadWrite,
        Some("primary") => Wanted::Primary,
        Some(_) => {
            return Err("target_session_attrs is not one of any, read-write, primary: a server writes".into());
        }
    };
    let tls = take_tls(&mut given, |name| {
        in_home(".postgresql").map(|dir| dir.join(name)).filter(|path| path.exists())
    })?;
    let passfile = given.remove("passfile").map(PathBuf::from).or_else(|| in_home(".pgpass"));
    let passfile = passfile.filter(|_| !given.contains_key("password"));
    Ok(Settings {
        config: config(given)?,
        hosts,
        wanted,
        tls,
        passfile,
        login: variable("USER").unwrap_or_default(),
    })
}

fn refuse(given: &Parameters) -> Result<(), String> {
    for (name, harmless, remedy) in REFUSED {
        if given.get(name).is_some_and(|value| !harmless.contains(&value.as_str())) {
            let variable =
                PARAMETERS.iter().find(|(known, _)| known == name).and_then(|(_, variable)| *variable);
            let variable = variable.unwrap_or_default();
            return Err(format!(
                "Leasehold cannot do what {name} or {variable} asks: remove it, and {remedy}"
            ));
        }
    }
    Ok(())
}

/// Hands the rest to the client library.
fn config(mut given: Parameters) -> Result<Config, String> {
    // These change nothing here: text is always sent as UTF-8, and neither compressed nor wrapped by GSSAPI.
    given.retain(|name, _| !matches!(*name, "client_encoding" | "gssencmode" | "sslcompression"));
    if let Some(count) = given.remove("keepalives_count") {
        given.insert("keepalives_retries", count);
    }
    let application = given.remove("fallback_application_name");
    for (name, value) in [
        ("application_name", application.as_deref().unwrap_or("leasehold")),
        ("connect_timeout", "2"),
        ("keepalives_idle", "10"),
        ("keepalives_interval", "2"),
    ] {
        given.entry(name).or_insert(value.into());
    }
    let quoted = given
        .iter()
        .map(|(name, value)| format!("{name}='{}' ", value.replace('\\', r"\\").replace('\'', r"\'")));
    let mut config: Config = quoted.collect::<String>().parse().map_err(|error: tokio_postgres::Error| {
        std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string)
    })?;
    // Keepalives notice a dead peer only while nothing is being sent to it.
    config.tcp_user_timeout(Duration::from_secs(20));
    Ok(config)
}

fn take_hosts(given: &mut Parameters) -> Result<Vec<Host>, String> {
    let [names, addresses, ports] = ["host", "hostaddr", "port"].map(|name| {
        given.remove(name).map_or_else(Vec::new, |list| list.split(',').map(String::from).collect())
    });
    let count = names.len().max(addresses.len()).max(1);
    if ![0, count].contains(&names.len()) || ![0, count].contains(&addresses.len()) {
        return Err("host and hostaddr must list equally many".into());
    }
    if ![0, 1, count].contains(&ports.len()) {
        return Err("give one port, or one for each host".into());
    }
    let host = |at: usize| {
        let item = |list: &[String], at: usize| list.get(at).filter(|item| !item.is_empty()).cloned();
        let address = item(&addresses, at);
        let name = item(&names, at).or(address.clone()).unwrap_or("localhost".into());
        let address = match address {
            Some(address) => Some(address.parse().map_err(|_| "hostaddr is not an IP address")?),
            None => name.parse().ok(),
        };
        let port = item(&ports, if ports.len() == 1 { 0 } else { at });
        let port = port.map_or(Ok(5432), |port| port.parse()).map_err(|_| "the port is not a number")?;
        Ok(Host { name, address, port })
    };
    (0..count).map(host).collect()
}

fn split(url: &str) -> Result<Parameters, String> {
    const HINT: &str = "write special characters in a password with %, like %3F for ?";
    let decode = |text: &str| match percent_decode_str(text).decode_utf8() {
        Ok(text) if !text.contains('\0') => Ok(text.into_owned()),
        _ => Err(format!("a % escape is not text: {HINT}")),
    };
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (credentials, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (places, database) = rest.split_once('/').unwrap_or((rest, ""));

    let (mut hosts, mut ports) = (Vec::new(), Vec::new());
    for place in places.split(',') {
        let (host, port) = place.rsplit_once(':').filter(|_| !place.ends_with(']')).unwrap_or((place, ""));
        if !port.is_empty() && port.parse::<u16>().is_err() {
            return Err(format!("the port is not a number: {HINT}"));
        }
        hosts.push(decode(host.trim_start_matches('[').trim_end_matches(']'))?);
        ports.push(port);
    }
    let ports = if ports.iter().all(|port| port.is_empty()) { String::new() } else { ports.join(",") };
    let mut given = Parameters::from([
        ("user", decode(user)?),
        ("password", decode(password)?),
        ("host", hosts.join(",")),
        ("port", ports),
        ("dbname", decode(database)?),
    ]);
    for (position, pair) in query.split('&').enumerate().filter(|(_, pair)| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').unwrap_or_default();
        let Some((name, _)) = PARAMETERS.iter().find(|(known, _)| *known == name) else {
            let is_refused =
                |name| REFUSED.iter().any(|(refused, harmless, _)| *refused == name && harmless.is_empty());
            let known: Vec<_> =
                PARAMETERS.iter().map(|(name, _)| *name).filter(|name| !is_refused(*name)).collect();
            return Err(format!("parameter number {} is not one of {}", position + 1, known.join(", ")));
        };
        given.insert(name, decode(value)?);
    }
    Ok(given)
}

/// Takes out what the client library does not know of, and leaves it an `sslmode` that it does.
fn take_tls(
    given: &mut Parameters,
    by_default: impl Fn(&str) -> Option<PathBuf>,
) -> Result<TlsSettings, String> {
    let roots = given.remove("sslrootcert");
    let system = roots.as_deref() == Some("system");
    let roots = roots.map(PathBuf::from).or_else(|| by_default("root.crt")).filter(|_| !system);
    let binding = given.get("channel_binding").is_some_and(|binding| binding == "require");
    let least = if binding { Check::Key } else { Check::Nothing };
    let (mode, check) = match given.get("sslmode").map(String::as_str) {
        Some("verify-full") => ("require", Check::Host),
        None if system => ("require", Check::Host),
        // Anyone can have a certificate that the system trusts, so only its name means anything.
        Some(_) if system => return Err("sslrootcert=system needs sslmode=verify-full".into()),
        Some("verify-ca") if roots.is_none() => return Err("sslmode=verify-ca needs an sslrootcert".into()),
        Some("verify-ca" | "require") if roots.is_some() => ("require", Check::Issuer),
        Some("require") => ("require", least),
        None | Some("prefer" | "allow") => ("prefer", least),
        Some("disable") => ("disable", least),
        Some(_) => {
            return Err(
                "sslmode is not one of disable, allow, prefer, require, verify-ca, verify-full".into()
            );
        }
    };
    given.insert("sslmode", mode.into());
    if let Some(list) = by_default("root.crl").filter(|_| check >= Check::Issuer) {
        return Err(format!("Leasehold cannot check {}: remove it, and {NO_REVOCATION}", list.display()));
    }
    let is_default_identity = !given.contains_key("sslcert") && !given.contains_key("sslkey");
    let mut file = |name, default| given.remove(name).map(PathBuf::from).or_else(|| by_default(default));
    let files = (file("sslcert", "postgresql.crt"), file("sslkey", "postgresql.key"));
    let is_sent = given.remove("sslcertmode").as_deref() != Some("disable") && mode != "disable";
    let identity = match files {
        (Some(certificate), Some(key)) if is_sent => Some((certificate, key)),
        (Some(certificate), None) if is_sent && is_default_identity => {
            tracing::warn!("{} is not sent to the database, since it has no key", certificate.display());
            None
        }
        (Some(certificate), None) if is_sent => {
            return Err(format!("the client certificate {} needs an sslkey", certificate.display()));
        }
        _ => None,
    };
    let mut version = |name, default| match given.remove(name).map(|text| text.to_lowercase()).as_deref() {
        None => Ok(default),
        Some("tlsv1") => Ok(0),
        Some("tlsv1.1") => Ok(1),
        Some("tlsv1.2") => Ok(2),
        Some("tlsv1.3") => Ok(3),
        Some(_) => Err(format!("{name} is not one of TLSv1.2, TLSv1.3")),
    };
    let versions = version("ssl_min_protocol_version", 2)?..=version("ssl_max_protocol_version", 3)?;
    Ok(TlsSettings {
        check,
        roots,
        identity,
        is_default_identity,
        versions,
        sni: given.remove("sslsni").as_deref() != Some("0"),
    })
}

#[cfg(test)]
mod tests {
    use tokio_postgres::config::SslMode;

    use super::*;

    fn with(url: &str, variables: &[(&str, &str)]) -> Result<Settings, String> {
        parse(url, |name| {
            variables.iter().find(|(known, _)| *known == name).map(|(_, value)| (*value).into())
        })
    }

    fn hosts(settings: &Settings) -> Vec<(&str, u16)> {
        settings.hosts.iter().map(|host| (&*host.name, host.port)).collect()
    }

    #[test]
    fn the_url_comes_before_the_variables() {
        let variables =
            [("PGHOST", "other"), ("PGPORT", "6432"), ("PGUSER", "env"), ("PGPASSWORD", r"it's \")];
        let settings = with("postgres://ann@db/my%20db", &variables).unwrap();
        assert_eq!(hosts(&settings), [("db", 6432)]);
        assert_eq!((settings.config.get_user(), settings.config.get_dbname()), (Some("ann"), Some("my db")));
        assert_eq!(settings.config.get_password(), Some(br"it's \".as_slice()));
        assert_eq!(hosts(&with("postgres://", &variables).unwrap()), [("other", 6432)]);
    }

    #[test]
    fn several_hosts_mean_the_one_that_takes_writes() {
        let settings = with("postgresql://u:p@ss/@[::1],b:7/db", &[]).unwrap();
        assert_eq!((hosts(&settings), settings.wanted), (vec![("::1", 5432), ("b", 7)], Wanted::ReadWrite));
        assert_eq!(settings.config.get_password(), Some(b"p@ss/".as_slice()));
    }

    #[test]
    fn the_system_roots_are_trusted_only_with_the_host_name() {
        let Settings { config, tls, .. } = with("postgres://db?sslrootcert=system", &[]).unwrap();
        assert_eq!((config.get_ssl_mode(), tls.check, tls.roots), (SslMode::Require, Check::Host, None));
        assert!(with("postgres://db?sslrootcert=system", &[("PGSSLMODE", "require")]).is_err());
        assert!(with("postgres://db?sslmode=verify-ca", &[]).is_err());
    }

    #[test]
    fn no_variable_that_asks_for_a_check_is_ignored() {
        for name in ["PGSSLCRL", "PGSSLCRLDIR", "PGSERVICE", "PGREQUIREAUTH", "PGREQUIREPEER", "PGGSSENCMODE"]
        {
            assert!(with("postgres://db", &[(name, "require")]).is_err_and(|message| message.contains(name)));
        }
        let settings =
            with("postgres://db", &[("PGREQUIRESSL", "1"), ("PGSSLMINPROTOCOLVERSION", "TLSv1.3")]);
        let Settings { config, tls, .. } = settings.unwrap();
        assert_eq!((config.get_ssl_mode(), tls.versions), (SslMode::Require, 3..=3));
    }

    #[test]
    fn the_files_in_the_home_folder_count() {
        let home = tempfile::tempdir().unwrap();
        let (dir, variables) = (home.path().join(".postgresql"), [("HOME", home.path().to_str().unwrap())]);
        std::fs::create_dir(&dir).unwrap();
        for name in ["postgresql.crt", "postgresql.key", "root.crt", "root.crl"] {
            std::fs::write(dir.join(name), "").unwrap();
        }
        let identity = |url| with(url, &variables).map(|settings| settings.tls.identity);
        assert_eq!(
            identity("postgres://db"),
            Ok(Some((dir.join("postgresql.crt"), dir.join("postgresql.key"))))
        );
        assert_eq!(identity("postgres://db?sslcertmode=disable"), Ok(None));
        // The files are empty, which is an error only if they were asked for.
        let is_usable =
            |url: &str| crate::postgres::tls::connector(&with(url, &variables).unwrap().tls).is_ok();
        assert!(is_usable("postgres://db") && !is_usable("postgres://db?sslkey=missing"));
        assert!(identity("postgres://db?sslmode=require").is_err_and(|message| message.contains("root.crl")));
    }
}
