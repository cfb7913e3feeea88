//! Plans, schedules and stored forms, through the crate's public functions.

mod plan;
mod schedule;
mod stored;

#[track_caller]
fn assert_has(message: impl ToString, parts: &[&str]) {
    let message = message.to_string();
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in {message:?}");
    }
}
