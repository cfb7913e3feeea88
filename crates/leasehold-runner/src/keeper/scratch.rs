//! The files through which a command gets its input and gives its output.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use leasehold_client::{Failure, Json, code};
use leasehold_model::limits::VALUE_BYTES;

use crate::protocol::Input;

/// The part of the worker's folder that holds the files of running attempts.
pub struct Scratch(PathBuf);

impl Scratch {
    pub fn of(dir: &Path) -> Self {
        Self(dir.join("scratch"))
    }

    /// What cannot be removed only takes up room, since no two attempts share a name.
    pub fn clear(&self) {
        let _ = fs::remove_dir_all(&self.0);
    }

    pub fn prepare(&self, name: &str, input: &Input) -> Result<Files, String> {
        let path = |ending| self.0.join(format!("{name}.{ending}"));
        let files = Files { input: path("input.json"), output: path("output") };
        let write = || {
            let mut text = serde_json::to_vec(input)?;
            text.push(b'\n');
            fs::write(&files.input, &text).or_else(|_| {
                DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
                fs::write(&files.input, &text)
            })
        };
        write().map_err(|error| format!("the worker cannot write {}: {error}", files.input.display()))?;
        Ok(files)
    }
}

/// One attempt's files, which are removed when this is dropped. The command creates `output`, or does not.
pub struct Files {
    pub input: PathBuf,
    pub output: PathBuf,
}

impl Files {
    pub fn read_output(&self) -> Result<Option<Json>, Failure> {
        let unreadable = |cause: &dyn std::fmt::Display| {
            Failure::new(code::BAD_OUTPUT, format!("cannot read the output in $LEASEHOLD_OUTPUT: {cause}"))
        };
        // Opening a FIFO would otherwise wait for a writer.
        let file = match File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&self.output) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened.map_err(|error| unreadable(&error))?,
        };
        let found = file.metadata().map_err(|error| unreadable(&error))?;
        if !found.is_file() {
            return Err(unreadable(&"it is not a regular file"));
        }
        let mut bytes = Vec::new();
        file.take(VALUE_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(|error| unreadable(&error))?;
        if bytes.len() > VALUE_BYTES {
            return Err(too_large(format!("{} bytes", found.len())));
        }
        let text = String::from_utf8(bytes).map_err(|_| {
            unreadable(&"it is not UTF-8 text; encode binary data, for example with `base64`")
        })?;
        let output = serde_json::from_str::<Json>(&text)
            .or_else(|_| Json::from_value(text.strip_suffix('\n').unwrap_or(&text)))
            .map_err(|error| unreadable(&error))?;
        match output.as_str().len() {
            bytes if bytes > VALUE_BYTES => Err(too_large(format!("{bytes} bytes as a JSON string"))),
            _ => Ok(Some(output)),
        }
    }
}

fn too_large(size: String) -> Failure {
    let message = format!(
        "the output is too large: {size}, and the limit is 1 MiB ({VALUE_BYTES} bytes); put large results in \
         shared storage and output their address"
    );
    Failure::new(code::TOO_LARGE, message)
}

impl Drop for Files {
    fn drop(&mut self) {
        for path in [&self.input, &self.output] {
            if fs::remove_file(path).is_err_and(|error| error.kind() != io::ErrorKind::NotFound) {
                let _ = fs::remove_dir_all(path);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn output_of(bytes: &[u8]) -> Result<String, String> {
        let dir = tempfile::tempdir().unwrap();
        let files = Files { input: dir.path().join("input"), output: dir.path().join("output") };
        fs::write(&files.output, bytes).unwrap();
        files.read_output().map(|output| output.unwrap().into()).map_err(|failure| failure.code)
    }

    #[test]
    fn an_output_is_json_if_it_parses_and_otherwise_a_string() {
        for (written, output) in [
            ("123\n", "123"),
            (" {\"a\": 1e400}\n", "{\"a\": 1e400}"),
            ("007\n", r#""007""#),
            ("two\nlines\n\n", r#""two\nlines\n""#),
            ("1 2", r#""1 2""#),
            ("", r#""""#),
        ] {
            assert_eq!(output_of(written.as_bytes()).as_deref(), Ok(output));
        }
        assert_eq!(output_of(b"\xff"), Err(code::BAD_OUTPUT.into()));
    }

    #[test]
    fn the_limit_applies_to_the_output_as_json() {
        assert!(output_of(&vec![b'1'; VALUE_BYTES]).is_ok());
        assert_eq!(output_of(&vec![b'1'; VALUE_BYTES + 1]), Err(code::TOO_LARGE.into()));
        assert!(output_of(&vec![b'a'; VALUE_BYTES - 2]).is_ok());
        assert_eq!(output_of(&vec![b'a'; VALUE_BYTES - 1]), Err(code::TOO_LARGE.into()));
    }
}
