//! The readers and the rules, through the crate's public functions.

mod arbitrary;
mod batch;
#[cfg(feature = "schedules")]
mod cron;
#[cfg(feature = "schedules")]
mod crontab;
mod job_file;
mod replies;
#[cfg(feature = "schema")]
mod schema;
mod task;

/// The same text as editors and shells save it.
fn saved_forms(text: &str) -> Vec<Vec<u8>> {
    let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect();
    let windows = text.replace('\n', "\r\n");
    let marked = format!("\u{feff}{windows}");
    vec![
        text.trim_end().into(),
        text.replace('\n', "\r").into(),
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
        utf16(text, u16::to_le_bytes),
        utf16(text, u16::to_be_bytes),
        windows.into(),
        marked.into(),
    ]
}

fn nested(levels: usize) -> String {
    "[".repeat(levels) + &"]".repeat(levels)
}

#[track_caller]
fn assert_has(message: impl ToString, parts: &[&str]) {
    let message = message.to_string();
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in {message:?}");
    }
}
