//! What a command needs of the worker's machine, whatever the task: a folder to run in, and room for its output.

use std::io::ErrorKind;
use std::path::Path;

/// Sees to it that this process is in the folder where the worker was started, which may have been made anew.
pub fn enter(home: Option<&Path>) -> Result<(), String> {
    if !std::env::current_dir().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        return Ok(());
    }
    let home = home.ok_or("the worker was started in a folder that is deleted: start it in another")?;
    std::env::set_current_dir(home).map_err(|error| {
        format!(
            "the folder in which the worker was started, {}, is gone ({error}): make it again",
            home.display()
        )
    })
}

/// The input file is used again, so that it can be written says nothing of room for the output.
pub fn check_room(file: &Path) -> Result<(), String> {
    let Ok(disk) = rustix::fs::statvfs(file) else { return Ok(()) };
    // Some file systems count nothing, and most keep some blocks back for root.
    let is_out_of_blocks = disk.f_blocks > 0
        && disk.f_bavail == 0
        && (disk.f_bfree == 0 || !rustix::process::geteuid().is_root());
    if is_out_of_blocks || (disk.f_files > 0 && disk.f_ffree == 0) {
        return Err(format!("the disk of {} is full", file.parent().unwrap_or(file).display()));
    }
    Ok(())
}
