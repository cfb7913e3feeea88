//! The password file, whose lines are `host:port:database:user:password`, where `*` matches anything.

use super::settings::{Host, Settings};

/// A file that is missing, or in a folder that cannot be searched, has no passwords. This blocks.
pub(super) fn read(settings: &Settings) -> Result<String, String> {
    let Some(path) = &settings.passfile else { return Ok(String::new()) };
    match std::fs::read(path) {
        Ok(bytes) => Ok(String::from_utf8_lossy(&bytes).into_owned()),
        Err(_) if !path.exists() => Ok(String::new()),
        Err(error) => Err(format!("{}: {error}", path.display())),
    }
}

/// The password of a host, or else that of the first host.
pub(super) fn find(text: &str, settings: &Settings, host: &Host) -> Option<String> {
    first_match(text, settings, host).or_else(|| first_match(text, settings, settings.hosts.first()?))
}

fn first_match(text: &str, settings: &Settings, host: &Host) -> Option<String> {
    let user = settings.config.get_user().unwrap_or(&settings.login);
    let name = if host.is_socket() { "localhost" } else { &host.name };
    let wanted = [name, &host.port.to_string(), settings.config.get_dbname().unwrap_or(user), user];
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
    use super::*;

    #[test]
    fn each_host_gets_its_first_match() {
        let settings = crate::postgres::settings::parse("postgres://ann@db,other", |_| None).unwrap();
        let text = "# note\ndb:1:*:ann:no\ndb:5432:*:ann:a\\:b\n*:*:*:*:late\n";
        let found: Vec<_> = settings.hosts.iter().filter_map(|host| find(text, &settings, host)).collect();
        assert_eq!(found, ["a:b", "late"]);
    }
}
