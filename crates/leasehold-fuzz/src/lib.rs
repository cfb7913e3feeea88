//! What must hold for any bytes that are given to one of Leasehold's parsers. The `run` script fuzzes each.
//!
//! No parser may panic or hang. Besides, each target checks what the rest of the program takes for granted of a
//! value that its parser has accepted.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use leasehold_model::limits::BLOB_BYTES;
use leasehold_model::schedule::Timing;
use leasehold_model::tree::{Listing, path_bytes};
use leasehold_model::{Digest, FileError, Timestamp, check, read_crontab, read_job_file};
use leasehold_record::plan::Plan;

/// Panics if a rule is broken, and otherwise says whether the parser has accepted the input.
pub type Target = fn(&[u8]) -> bool;

/// Each has a folder of that name in `seeds`.
pub const TARGETS: [(&str, Target); 6] = [
    ("cron", cron),
    ("crontab", crontab),
    ("job-file", job_file),
    ("pack", leasehold_store::fuzz_pack),
    ("manifest", manifest),
    ("frames", leasehold_runner::fuzz_frames),
];

/// The lines are an expression, a zone, and a time in seconds.
fn cron(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let mut lines = text.split('\n');
    let (expression, zone) = (lines.next().unwrap_or_default(), lines.next().unwrap_or("UTC"));
    let seconds: u32 = lines.next().and_then(|line| line.parse().ok()).unwrap_or(0);
    let start = Timestamp::from_millis(i64::from(seconds) * 1000);
    let Ok(timing) = Timing::of(Some(expression), None, None, zone) else { return false };

    // Stepping and counting are separate code, so each checks the other.
    let instants: Vec<Timestamp> = timing.after(start).take(3).collect();
    for (count, &instant) in (1..).zip(&instants) {
        assert_eq!(timing.count(start, instant), count, "up to {instant}");
        let just_before = Timestamp::from_millis(instant.as_millis() - 1);
        assert_eq!(timing.count(start, just_before), count - 1, "up to {just_before}");
    }
    if let Timing::Cron(cron, zone) = &timing {
        cron.clock_warnings(zone, start);
    }
    true
}

fn check_error(error: &FileError, input: &[u8]) {
    assert!((1..=input.len() + 1).contains(&error.line), "{error} is not in the file");
    assert!(!error.refusal.message.is_empty());
}

/// What is imported must be what a server takes.
fn crontab(input: &[u8]) -> bool {
    let read = |is_system: bool| {
        let crontab = match read_crontab("crontab", input, is_system) {
            Ok(crontab) => crontab,
            Err(errors) => {
                assert!(!errors.is_empty());
                errors.iter().for_each(|error| check_error(error, input));
                return false;
            }
        };
        let mut names = BTreeSet::new();
        for entry in &crontab.entries {
            assert!(names.insert(&entry.name), "{} is there twice", entry.name);
            check::name(&entry.name).expect("its name is one");
            let spec = &entry.spec;
            let zone = spec.timezone.as_deref().unwrap_or("UTC");
            Timing::of(spec.cron.as_deref(), spec.every, spec.at, zone).expect("it has a timing");
            check::task(spec.task.as_ref().expect("it has a task")).expect("its task is valid");
        }
        true
    };
    read(false) | read(true)
}

/// A job travels as JSON, and must be the same job at the server.
fn job_file(input: &[u8]) -> bool {
    let job = match read_job_file("job.yaml", input) {
        Ok(job) => job,
        Err(error) => {
            check_error(&error, input);
            return false;
        }
    };
    let lacks_a_param = job.params.values().any(Option::is_none);
    assert_eq!(Plan::of(&job).is_err(), lacks_a_param, "a job that has been checked has a plan");
    let json = serde_json::to_vec(&job).expect("a job has a JSON form");
    assert_eq!(read_job_file("job.json", &json).expect("its JSON is read"), job);
    true
}

/// No entry may lead out of its folder, or past the end of a blob.
fn manifest(input: &[u8]) -> bool {
    let name = Digest::of(input);
    let Ok(listing) = Listing::read(name, input, false) else { return false };
    for entry in &listing.entries {
        let path = path_bytes(&entry.path);
        let parts = Path::new(OsStr::from_bytes(&path)).components();
        assert!(parts.clone().all(|part| matches!(part, Component::Normal(_))) && !path.contains(&0));
        let mut depth = parts.count().checked_sub(1).expect("a path has a name");

        let target = path_bytes(entry.link.as_deref().unwrap_or_default());
        for part in Path::new(OsStr::from_bytes(&target)).components() {
            match part {
                Component::Normal(_) => depth += 1,
                Component::CurDir => {}
                Component::ParentDir => depth = depth.checked_sub(1).expect("a link stays inside"),
                Component::RootDir | Component::Prefix(_) => panic!("a link is relative"),
            }
        }

        let mut size = 0;
        for extent in entry.extents() {
            assert!(extent.position == size && !extent.range.is_empty() && extent.range.end <= BLOB_BYTES);
            size += extent.range.len() as u64;
        }
        assert_eq!(size, entry.size);
    }
    let again = Listing::read(name, &listing.to_bytes(), false).expect("what was written is read");
    assert_eq!((again.entries, again.parts), (listing.entries, listing.parts));
    true
}
