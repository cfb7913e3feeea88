//! The files in which results wait for a server.
//!
//! Results that fall due together share a file, and so one sync. It is named `INCARNATION-NUMBER.results`,
//! and holds a JSON [`Header`] followed by the bytes of each stretch of log that the header lists. It is
//! removed once all its results are acknowledged. Until then some may be delivered again, which is harmless.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use leasehold_model::Digest;
use leasehold_wire::Report;
use serde::{Deserialize, Serialize};

use super::folder::{VERSION, results_in, write_whole};
use super::log::Chunk;

pub(super) const RESULTS: &str = "results";

/// A result, with what was unsent of its log.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Saved {
    pub report: Report,
    pub log: Vec<Chunk>,
    /// The tree that must reach the server before the report, from the attempt's outbox.
    pub kept: Option<Digest>,
}

#[derive(Serialize, Deserialize)]
struct Header<R> {
    version: u32,
    results: Vec<Entry<R>>,
}

#[derive(Serialize, Deserialize)]
struct Entry<R> {
    report: R,
    log: Vec<Extent>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    kept: Option<Digest>,
}

#[derive(Serialize, Deserialize)]
struct Extent {
    offset: u64,
    length: u32,
}

pub(super) fn path(folder: &Path, incarnation: u64, number: u64) -> PathBuf {
    results_in(folder).join(format!("{incarnation}-{number}.{RESULTS}"))
}

pub(super) fn write(path: &Path, results: &[Saved]) -> io::Result<()> {
    let extent = |chunk: &Chunk| Extent { offset: chunk.offset, length: chunk.bytes.len() as u32 };
    let entries = results.iter().map(|saved| Entry {
        report: &saved.report,
        log: saved.log.iter().map(extent).collect(),
        kept: saved.kept,
    });
    let header = Header { version: VERSION, results: entries.collect() };
    write_whole(path, |file| {
        serde_json::to_writer(&mut *file, &header)?;
        results.iter().flat_map(|saved| &saved.log).try_for_each(|chunk| file.write_all(&chunk.bytes))
    })
}

/// Reads a file. One that has just been removed holds nothing, and one that makes no sense gives
/// [`ErrorKind::InvalidData`].
pub(super) fn read(path: &Path) -> io::Result<Vec<Saved>> {
    match fs::read(path) {
        Ok(bytes) => decode(&bytes).map_err(|cause| io::Error::new(ErrorKind::InvalidData, cause)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}

fn decode(bytes: &[u8]) -> Result<Vec<Saved>, String> {
    let mut values = serde_json::Deserializer::from_slice(bytes).into_iter::<Header<Report>>();
    let header = values.next().ok_or("it is empty")?.map_err(|error| error.to_string())?;
    if header.version != VERSION {
        return Err(format!("its format is {}", header.version));
    }
    let mut rest = &bytes[values.byte_offset()..];
    let mut take = |Extent { offset, length }| {
        offset.checked_add(length.into()).ok_or("an offset is out of range")?;
        Ok(Chunk { offset, bytes: rest.split_off(..length as usize).ok_or("it is cut short")?.to_vec() })
    };
    let results = header.results.into_iter().map(|Entry { report, log, kept }| {
        Ok(Saved { report, kept, log: log.into_iter().map(&mut take).collect::<Result<_, String>>()? })
    });
    results.collect()
}

/// Removes a file that may be gone already: a keeper and the next incarnation can both deliver it.
pub(super) fn remove(path: &Path) {
    if let Err(error) = fs::remove_file(path)
        && error.kind() != ErrorKind::NotFound
    {
        tracing::warn!("cannot remove {}: {error}", path.display());
    }
}

#[cfg(test)]
mod tests {
    use leasehold_model::{Failure, Json, TaskId, Token};
    use leasehold_wire::Ending;

    use super::*;

    /// Folders outlive upgrades, so every later version must read this.
    const VERSION_1: &[u8] = b"{\"version\":1,\"results\":[\
        {\"report\":{\"token\":\"t1-000000.1.07070707070707070707070707070707\",\
        \"ending\":{\"succeeded\":{\"output\":[1,\n2],\"exit_code\":0}}},\
        \"log\":[{\"offset\":0,\"length\":2},{\"offset\":90,\"length\":3}]},\
        {\"report\":{\"token\":\"t2-000000.1.07070707070707070707070707070707\",\
        \"ending\":{\"failed\":{\"error\":{\"code\":\"panic\",\"message\":\"no\"},\"exit_code\":null,\"retry\":true}}},\"log\":[]},\
        {\"report\":{\"token\":\"t3-000000.1.07070707070707070707070707070707\",\"ending\":\"timed_out\"},\"log\":[]},\
        {\"report\":{\"token\":\"t4-000000.1.07070707070707070707070707070707\",\
        \"ending\":{\"released\":{\"started\":true}}},\"log\":[]},\
        {\"report\":{\"token\":\"t5-000000.1.07070707070707070707070707070707\",\"ending\":\"fenced\"},\"log\":[]}\
        ]} \n\xff\0z";

    fn samples() -> Vec<Saved> {
        let endings = [
            Ending::Succeeded { output: Json::from_text("[1,\n2]".into()).ok(), exit_code: Some(0) },
            Ending::Failed { error: Failure::new("panic", "no"), exit_code: None, retry: true },
            Ending::TimedOut,
            Ending::Released { started: true },
            Ending::Fenced,
        ];
        let token = |seq| Token { task: TaskId::new(seq, 0), attempt: 1, secret: [7; 16] };
        let mut samples: Vec<_> = (endings.into_iter().zip(1..))
            .map(|(ending, seq)| Saved {
                report: Report { token: token(seq), ending, usage: None },
                log: Vec::new(),
                kept: None,
            })
            .collect();
        samples[0].log =
            vec![Chunk { offset: 0, bytes: b" \n".into() }, Chunk { offset: 90, bytes: b"\xff\0z".into() }];
        samples
    }

    #[test]
    fn the_first_format_is_written_and_read_byte_for_byte() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("1-1.results");
        write(&path, &samples()).unwrap();
        assert_eq!(fs::read(&path).unwrap(), VERSION_1);
        assert_eq!(read(&path).unwrap(), samples());
    }

    #[test]
    fn a_file_that_is_cut_anywhere_is_refused() {
        for length in 0..VERSION_1.len() {
            assert!(decode(&VERSION_1[..length]).is_err(), "{length}");
        }
    }
}
