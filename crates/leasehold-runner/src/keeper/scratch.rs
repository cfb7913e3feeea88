//! The files through which a command gets its input and gives its output.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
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

    /// What cannot be removed only takes up room.
    pub fn clear(&self) {
        let _ = fs::remove_dir_all(&self.0);
    }

    /// A reaper uses one input file for all its attempts, since making and deleting a file can cost more than
    /// a short command does. No process of the last attempt is left to see the next one's input.
    pub fn prepare(&self, name: &str, input: &Input) -> Result<Files, String> {
        let path = self.0.join(format!("{}.input.json", std::process::id()));
        let write = || {
            let mut text = serde_json::to_vec(input)?;
            text.push(b'\n');
            let (mut file, length) =
                reopen(&path).map_or_else(|| self.create(&path).map(|file| (file, 0)), Ok)?;
            file.write_all(&text)?;
            if length > text.len() as u64 { file.set_len(text.len() as u64) } else { Ok(()) }
        };
        write().map_err(|error| format!("the worker cannot write {}: {error}", path.display()))?;
        let output = self.0.join(format!("{name}.output"));
        Ok(Files { input: path, output, script: None, has_input: !input.is_empty() })
    }

    fn create(&self, path: &Path) -> io::Result<File> {
        remove(path);
        DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
        File::create_new(path)
    }
}

/// The input file and its length, unless a command has put something else in its place, or has linked to it to
/// keep it.
fn reopen(path: &Path) -> Option<(File, u64)> {
    let file =
        File::options().write(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path).ok()?;
    let found = file.metadata().ok()?;
    (found.is_file() && found.nlink() == 1).then_some((file, found.len()))
}

fn remove(path: &Path) {
    if fs::remove_file(path).is_err_and(|error| error.kind() != io::ErrorKind::NotFound) {
        let _ = fs::remove_dir_all(path);
    }
}

/// One attempt's files, whose content goes when this is dropped. The command creates `output`, or does not.
pub struct Files {
    pub input: PathBuf,
    pub output: PathBuf,
    pub script: Option<PathBuf>,
    /// Whether `input` holds anything of the user's.
    has_input: bool,
}

impl Files {
    pub fn add_script(&mut self, script: &str) -> Result<(), String> {
        let path = self.script.insert(self.output.with_extension("script"));
        fs::write(&path, script)
            .map_err(|error| format!("the worker cannot write {}: {error}", path.display()))
    }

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
        "the output is too large: {size}, and the limit is 1 MiB ({VALUE_BYTES} bytes); write large results to \
         files, and name those in `keep`"
    );
    Failure::new(code::TOO_LARGE, message)
}

impl Drop for Files {
    fn drop(&mut self) {
        // One byte stays, because ext4 flushes a file that is written to after being emptied.
        if self.has_input && reopen(&self.input).is_none_or(|(input, _)| input.set_len(1).is_err()) {
            remove(&self.input);
        }
        self.script.iter().chain([&self.output]).for_each(|path| remove(path));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn output_of(bytes: &[u8]) -> Result<String, String> {
        let dir = tempfile::tempdir().unwrap();
        let files = Files {
            input: dir.path().join("input"),
            output: dir.path().join("output"),
            script: None,
            has_input: false,
        };
        fs::write(&files.output, bytes).unwrap();
        files.read_output().map(|output| output.unwrap().into()).map_err(|failure| failure.code)
    }

    #[test]
    fn an_input_file_is_used_again_only_if_the_command_left_it_alone() {
        let dir = tempfile::tempdir().unwrap();
        let (scratch, kept) = (Scratch::of(dir.path()), dir.path().join("kept"));
        let prepare = |text: &str| {
            let input =
                serde_json::from_str(&format!(r#"{{"input": "{text}", "item": null, "needs": {{}}}}"#))
                    .unwrap();
            let files = scratch.prepare("attempt", &input).unwrap();
            let read: serde_json::Value = serde_json::from_slice(&fs::read(&files.input).unwrap()).unwrap();
            assert_eq!(read["input"], text);
            files
        };
        let path = prepare("a long secret").input.clone();
        assert_eq!(fs::read(&path).unwrap(), b"{");

        let nothing = serde_json::from_str(r#"{"input": null, "item": null, "needs": {}}"#).unwrap();
        let files = scratch.prepare("attempt", &nothing).unwrap();
        fs::write(&files.input, "a command's own scribbles, which are longer than the next input").unwrap();
        drop(files);
        drop(prepare("short"));

        type Meddling = fn(&Path, &Path) -> io::Result<()>;
        let meddlings: [Meddling; 3] = [
            |input, kept| fs::hard_link(input, kept),
            |input, kept| fs::rename(input, kept),
            |input, kept| fs::rename(input, kept).and_then(|()| std::os::unix::fs::symlink(kept, input)),
        ];
        for meddle in meddlings {
            let files = prepare("to keep");
            meddle(&files.input, &kept).unwrap();
            drop(files);
            drop(prepare("next"));
            assert!(fs::read_to_string(&kept).unwrap().contains("to keep"));
            fs::remove_file(&kept).unwrap();
        }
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
