//! A worker's secrets: a folder with a file for each, as Kubernetes and systemd provide them.
//!
//! The names are listed once, for the offer. A value is read for each attempt, so one that is rotated needs no restart.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use leasehold_model::check;
use leasehold_model::limits::OFFER_ENTRIES;

/// Linux passes no variable of 128 KiB.
const MOST_BYTES: usize = 64 << 10;

#[derive(Debug)]
pub(super) struct Secrets {
    folder: PathBuf,
    pub names: Vec<String>,
    /// The only tenant whose tasks may have them.
    pub tenant: Option<String>,
}

impl Secrets {
    /// Gives the secrets that could be given to a task, and what is wrong with the others or with the folder.
    pub fn open(folder: &Path, tenant: Option<String>) -> (Self, Vec<String>) {
        let folder = std::path::absolute(folder).unwrap_or_else(|_| folder.into());
        let (mut secrets, mut problems) = (Self { folder, names: Vec::new(), tenant }, Vec::new());
        let listed = fs::read_dir(&secrets.folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let entries = listed.unwrap_or_else(|error| {
            problems.push(format!("cannot read the folder of secrets {}: {error}", secrets.folder.display()));
            Vec::new()
        });
        for entry in entries {
            let (path, name) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
            // Kubernetes keeps the real files in folders whose names begin with dots.
            if name.starts_with('.') || path.is_dir() {
                continue;
            }
            if check::secrets(std::slice::from_ref(&name), 1).is_err() {
                tracing::warn!(
                    "{path:?} is no secret: name it as a variable, in letters, digits and `_`, without LEASEHOLD_"
                );
                continue;
            }
            match secrets.value(&name) {
                Err(problem) => problems.push(problem),
                Ok(value) => {
                    if value.is_empty() {
                        tracing::warn!("the secret {path:?} is empty");
                    }
                    secrets.names.push(name);
                }
            }
        }
        secrets.names.sort_unstable();
        if secrets.names.len() > OFFER_ENTRIES {
            problems.push(format!("a worker has at most {OFFER_ENTRIES} secrets, and the folder has more"));
            secrets.names.truncate(OFFER_ENTRIES);
        }
        (secrets, problems)
    }

    /// Reads those that a task of this tenant has asked for. It blocks.
    pub fn read(&self, tenant: &str, names: &[String]) -> Result<BTreeMap<String, String>, String> {
        let is_allowed =
            |name| self.names.contains(name) && self.tenant.as_deref().is_none_or(|own| own == tenant);
        let read = |name| match is_allowed(name) {
            true => Ok((String::clone(name), self.value(name)?)),
            false => Err(format!("the worker has no secret {name:?} for the tenant {tenant:?}")),
        };
        names.iter().map(read).collect()
    }

    /// An editor or `echo` ends a file with a line break, which is no part of the value.
    fn value(&self, name: &str) -> Result<String, String> {
        let path = self.folder.join(name);
        let unusable =
            |cause: &dyn std::fmt::Display| format!("cannot use the secret {}: {cause}", path.display());
        if !fs::metadata(&path).map_err(|error| unusable(&error))?.is_file() {
            return Err(unusable(&"it is not a regular file"));
        }
        let mut bytes = Vec::new();
        let read =
            File::open(&path).and_then(|file| file.take(MOST_BYTES as u64 + 3).read_to_end(&mut bytes));
        read.map_err(|error| unusable(&error))?;
        let bytes = bytes.strip_suffix(b"\r\n").or(bytes.strip_suffix(b"\n")).unwrap_or(&bytes);
        if bytes.len() > MOST_BYTES {
            return Err(unusable(&format_args!("it is past the limit of {} KiB", MOST_BYTES >> 10)));
        }
        let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0')).map(String::from);
        text.ok_or_else(|| {
            unusable(&"it is not UTF-8 text without NULs; encode it, for example with `base64`")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_as_kubernetes_makes_it_gives_its_latest_values_to_its_tenant() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name: &str| folder.path().join(name);
        fs::create_dir(at("..data")).unwrap();
        fs::write(at("..data/KEY"), "one\n").unwrap();
        std::os::unix::fs::symlink("..data/KEY", at("KEY")).unwrap();
        fs::write(at("tls.crt"), "no variable has such a name").unwrap();
        let (secrets, problems) = Secrets::open(folder.path(), Some("red".into()));
        assert!(problems.is_empty());
        assert_eq!(secrets.names, ["KEY"]);
        assert_eq!(secrets.read("red", &secrets.names).unwrap()["KEY"], "one");
        fs::write(at("..data/KEY"), "two\r\n").unwrap();
        assert_eq!(secrets.read("red", &secrets.names).unwrap()["KEY"], "two");
        assert!(
            secrets.read("blue", &secrets.names).is_err()
                && secrets.read("red", &["tls.crt".into()]).is_err()
        );

        for (content, cause) in
            [(vec![0xff], "UTF-8"), (vec![0], "UTF-8"), (vec![b'a'; MOST_BYTES + 1], "64 KiB")]
        {
            fs::write(at("BAD"), content).unwrap();
            let (secrets, problems) = Secrets::open(folder.path(), None);
            assert!(problems[0].contains(cause) && secrets.names == ["KEY"]);
        }
    }
}
