//! Connection settings, from a URL and then from the `PG*` variables, as libpq takes them.
//!
//! No error repeats a value, since a mistyped URL can have its password in any position.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;

/// Each parameter, with the variable that stands in for it.
const PARAMETERS: &[(&str, Option<&str>)] = &[
    ("application_name", Some("PGAPPNAME")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("dbname", Some("PGDATABASE")),
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("keepalives", None),
    ("keepalives_idle", None),
    ("keepalives_interval", None),
    ("load_balance_hosts", Some("PGLOADBALANCEHOSTS")),
    ("options", Some("PGOPTIONS")),
    ("passfile", Some("PGPASSFILE")),
    ("password", Some("PGPASSWORD")),
    ("port", Some("PGPORT")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslmode", Some("PGSSLMODE")),
    ("sslnegotiation", Some("PGSSLNEGOTIATION")),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    ("user", Some("PGUSER")),
];

/// What is asked of TLS.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct TlsSettings {
    pub check: Check,
    /// A file of trusted certificates. Without one, the system's are trusted.
    pub roots: Option<PathBuf>,
    /// The files of the client's certificate and key.
    pub identity: Option<(PathBuf, PathBuf)>,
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

pub(super) fn parse(
    url: &str,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<(Config, TlsSettings), String> {
    let mut given = split(url)?;
    given.retain(|_, value| !value.is_empty());
    for (name, fallback) in PARAMETERS {
        if let Some(value) = fallback.and_then(&variable).filter(|value| !value.is_empty()) {
            given.entry(name).or_insert(value);
        }
    }
    let in_home = |name: &str| Some(PathBuf::from(variable("HOME")?).join(name)).filter(|path| path.exists());
    if !given.contains_key("hostaddr") {
        given.entry("host").or_insert("localhost".into());
    }
    if given.get("host").is_some_and(|hosts| hosts.contains(',')) {
        given.entry("target_session_attrs").or_insert("read-write".into());
    }
    for (name, value) in [
        ("application_name", "leasehold"),
        ("connect_timeout", "2"),
        ("keepalives_idle", "10"),
        ("keepalives_interval", "2"),
    ] {
        given.entry(name).or_insert(value.into());
    }
    let tls = take_tls(&mut given, in_home(".postgresql/root.crt"))?;
    let passfile = given.remove("passfile").map(PathBuf::from).or_else(|| in_home(".pgpass"));
    if let Some(path) = passfile.filter(|_| !given.contains_key("password")) {
        let text = std::fs::read_to_string(&path).map_err(|error| format!("{}: {error}", path.display()))?;
        let password = find_password(&text, &given, variable("USER").unwrap_or_default());
        given.extend(password.map(|password| ("password", password)));
    }
    // The client library takes a list as one parameter after another.
    let quoted = given.iter().flat_map(|(&name, value)| {
        let is_list = matches!(name, "host" | "hostaddr" | "port");
        (value.split(move |c| is_list && c == ','))
            .map(move |value| format!("{name}='{}' ", value.replace('\\', r"\\").replace('\'', r"\'")))
    });
    let mut config: Config = quoted.collect::<String>().parse().map_err(|error: tokio_postgres::Error| {
        std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string)
    })?;
    // Keepalives notice a dead peer only while nothing is being sent to it.
    config.tcp_user_timeout(Duration::from_secs(20));
    Ok((config, tls))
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
            let known: Vec<_> = PARAMETERS.iter().map(|(name, _)| *name).collect();
            return Err(format!("parameter number {} is not one of {}", position + 1, known.join(", ")));
        };
        given.insert(name, decode(value)?);
    }
    Ok(given)
}

/// Takes out what the client library does not know of, and leaves it an `sslmode` that it does.
fn take_tls(given: &mut Parameters, default_roots: Option<PathBuf>) -> Result<TlsSettings, String> {
    let roots = given.remove("sslrootcert");
    let system = roots.as_deref() == Some("system");
    let roots = roots.map(PathBuf::from).or(default_roots).filter(|_| !system);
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
    let identity = match (given.remove("sslcert"), given.remove("sslkey")) {
        (Some(certificate), Some(key)) => Some((certificate.into(), key.into())),
        (None, None) => None,
        _ => return Err("sslcert and sslkey go together".into()),
    };
    Ok(TlsSettings { check, roots, identity })
}

/// Looks through lines of the form `host:port:database:user:password`, where `*` matches anything.
fn find_password(text: &str, given: &Parameters, login: String) -> Option<String> {
    let first = |name| given.get(name).and_then(|list| list.split(',').next());
    let user = given.get("user").unwrap_or(&login);
    let host = first("host").or(first("hostaddr")).filter(|host| !host.starts_with('/'));
    let wanted = [
        host.unwrap_or("localhost"),
        first("port").unwrap_or("5432"),
        given.get("dbname").unwrap_or(user),
        user,
    ];
    text.lines().find_map(|line| {
        let (mut fields, mut chars) = (vec![String::new()], line.chars());
        while let Some(c) = chars.next() {
            match c {
                ':' => fields.push(String::new()),
                '\\' => fields.last_mut()?.extend(chars.next()),
                c => fields.last_mut()?.push(c),
            }
        }
        let matches = fields.iter().zip(wanted).all(|(field, wanted)| field == "*" || field == wanted);
        fields.into_iter().nth(4).filter(|_| matches)
    })
}

#[cfg(test)]
mod tests {
    use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};

    use super::*;

    fn with(url: &str, variables: &[(&str, &str)]) -> Result<(Config, TlsSettings), String> {
        parse(url, |name| {
            variables.iter().find(|(known, _)| *known == name).map(|(_, value)| (*value).into())
        })
    }

    #[test]
    fn the_url_comes_before_the_variables() {
        let variables =
            [("PGHOST", "other"), ("PGPORT", "6432"), ("PGUSER", "env"), ("PGPASSWORD", r"it's \")];
        let (config, _) = with("postgres://ann@db/my%20db", &variables).unwrap();
        assert_eq!(config.get_hosts(), [Host::Tcp("db".into())]);
        assert_eq!(config.get_ports(), [6432]);
        assert_eq!((config.get_user(), config.get_dbname()), (Some("ann"), Some("my db")));
        assert_eq!(config.get_password(), Some(br"it's \".as_slice()));
        assert_eq!(with("postgres://", &variables).unwrap().0.get_hosts(), [Host::Tcp("other".into())]);
    }

    #[test]
    fn several_hosts_mean_the_one_that_takes_writes() {
        let (config, _) = with("postgresql://u:p@ss/@[::1],b:7/db", &[]).unwrap();
        assert_eq!(config.get_hosts(), [Host::Tcp("::1".into()), Host::Tcp("b".into())]);
        assert_eq!(config.get_ports(), [5432, 7]);
        assert_eq!(config.get_password(), Some(b"p@ss/".as_slice()));
        assert_eq!(config.get_target_session_attrs(), TargetSessionAttrs::ReadWrite);
    }

    #[test]
    fn the_system_roots_are_trusted_only_with_the_host_name() {
        let (config, tls) = with("postgres://db?sslrootcert=system", &[]).unwrap();
        assert_eq!((config.get_ssl_mode(), tls.check, tls.roots), (SslMode::Require, Check::Host, None));
        assert!(with("postgres://db?sslrootcert=system", &[("PGSSLMODE", "require")]).is_err());
        assert!(with("postgres://db?sslmode=verify-ca", &[]).is_err());
    }

    #[test]
    fn a_password_file_gives_its_first_match() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "# note\ndb:1:*:ann:no\ndb:5432:*:ann:a\\:b\n*:*:*:*:late\n").unwrap();
        let (config, _) =
            with("postgres://ann@db", &[("PGPASSFILE", file.path().to_str().unwrap())]).unwrap();
        assert_eq!(config.get_password(), Some(b"a:b".as_slice()));
    }
}
