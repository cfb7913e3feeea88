//! How SQLite is set up in this process, the same in every build.
//!
//! The bundled SQLite syncs with `fsync` unless its compiler is told of `fdatasync`, and nothing in a package can tell it.
//! Every commit then also waits for the time of the WAL to be written. So this VFS is the system's own, except that it
//! syncs a WAL by a descriptor of its own. A WAL has no locks that the closing of that could drop.

#![expect(unsafe_code, reason = "a VFS is a table of C functions, for which rusqlite has no wrapper")]

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;

use rusqlite::ffi::{self, sqlite3_file, sqlite3_io_methods, sqlite3_vfs};

const NAME: &CStr = c"leasehold";

/// What is kept for an open WAL, behind the system's own part of the file.
#[repr(C)]
struct Wal {
    /// The file's `pMethods` points here, which is how the rest is found. So it comes first.
    methods: sqlite3_io_methods,
    system: sqlite3_io_methods,
    /// SQLite keeps it until the file is closed.
    path: *const c_char,
    /// It is opened at the first sync, so a reader has none.
    own: Option<File>,
}

/// The VFS to open connections with. Call it before anything else of SQLite.
pub(super) fn name() -> &'static CStr {
    static CHOSEN: OnceLock<&CStr> = OnceLock::new();
    // On macOS `fdatasync` does not reach the drive.
    CHOSEN.get_or_init(|| if register() && cfg!(target_os = "linux") { NAME } else { c"unix" })
}

fn register() -> bool {
    // SAFETY: the option takes one `int`. If SQLite is in use already, it refuses and changes nothing. Without its
    // statistics, no allocation takes a global lock.
    unsafe { ffi::sqlite3_config(ffi::SQLITE_CONFIG_MEMSTATUS, 0 as c_int) };
    let Some(system) = system_vfs() else { return false };
    let ours = sqlite3_vfs {
        zName: NAME.as_ptr(),
        szOsFile: (offset_in(system) + size_of::<Wal>()) as c_int,
        xOpen: Some(open),
        ..*system
    };
    // SAFETY: it is whole, and is never freed.
    unsafe { ffi::sqlite3_vfs_register(Box::into_raw(Box::new(ours)), 0) == ffi::SQLITE_OK }
}

/// A copy, since SQLite writes to the original whenever another VFS is registered.
fn system_vfs() -> Option<&'static sqlite3_vfs> {
    struct Shared(sqlite3_vfs);
    // SAFETY: nothing writes to the copy, and the pointers that are used lead to SQLite's own constants.
    unsafe impl Send for Shared {}
    // SAFETY: as above.
    unsafe impl Sync for Shared {}

    static SYSTEM: OnceLock<Option<Shared>> = OnceLock::new();
    // SAFETY: the name is a C string, and what is found by it is a static of SQLite's. It is read once, before this
    // module registers anything.
    let find = || unsafe { ffi::sqlite3_vfs_find(c"unix".as_ptr()).as_ref() }.copied().map(Shared);
    SYSTEM.get_or_init(find).as_ref().map(|shared| &shared.0)
}

/// Where in a file its [`Wal`] is. SQLite aligns a file to 8 bytes.
fn offset_in(system: &sqlite3_vfs) -> usize {
    const { assert!(align_of::<Wal>() <= 8) };
    (system.szOsFile as usize).next_multiple_of(8)
}

unsafe extern "C" fn open(
    vfs: *mut sqlite3_vfs,
    path: *const c_char,
    file: *mut sqlite3_file,
    flags: c_int,
    opened: *mut c_int,
) -> c_int {
    let Some((system, Some(system_open))) = system_vfs().map(|system| (system, system.xOpen)) else {
        return ffi::SQLITE_CANTOPEN;
    };
    // SAFETY: the arguments are SQLite's, and `vfs` has all that the system's own has.
    let status = unsafe { system_open(vfs, path, file, flags, opened) };
    if status == ffi::SQLITE_OK && flags & ffi::SQLITE_OPEN_WAL != 0 {
        // SAFETY: an open file has its methods, and `szOsFile` has made room for a `Wal` at that offset. The file does
        // not move while it is open.
        unsafe {
            let (wal, system) = (file.byte_add(offset_in(system)).cast::<Wal>(), *(*file).pMethods);
            let methods = sqlite3_io_methods { xSync: Some(sync), xClose: Some(close), ..system };
            wal.write(Wal { methods, system, path, own: None });
            (*file).pMethods = wal.cast();
        }
    }
    status
}

unsafe extern "C" fn sync(file: *mut sqlite3_file, flags: c_int) -> c_int {
    // SAFETY: only a file that has a `Wal` has this method, and one thread at a time uses a connection.
    let wal = unsafe { &mut *(*file).pMethods.cast::<Wal>().cast_mut() };
    if let Some(own) = &wal.own {
        return own.sync_data().map_or(ffi::SQLITE_IOERR_FSYNC, |()| ffi::SQLITE_OK);
    }
    // SAFETY: a WAL has a name, which is a C string.
    let path = unsafe { CStr::from_ptr(wal.path) };
    // The first sync is the system's, which also syncs the folder of a new file. A descriptor hears of the failures of
    // all writes that follow its opening, so that comes before.
    let own = File::open(OsStr::from_bytes(path.to_bytes())).ok();
    // SAFETY: it is the file that the system has opened.
    let status = wal.system.xSync.map_or(ffi::SQLITE_IOERR_FSYNC, |sync| unsafe { sync(file, flags) });
    wal.own = own.filter(|_| status == ffi::SQLITE_OK);
    status
}

unsafe extern "C" fn close(file: *mut sqlite3_file) -> c_int {
    // SAFETY: as in `sync`. SQLite closes a file once, and uses nothing of it afterwards.
    let Wal { system, own, .. } = unsafe { (*file).pMethods.cast::<Wal>().read() };
    drop(own);
    // SAFETY: it is the file that the system has opened.
    system.xClose.map_or(ffi::SQLITE_OK, |close| unsafe { close(file) })
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use rusqlite::{Connection, OpenFlags};

    #[test]
    fn a_wal_that_is_synced_has_a_second_descriptor_until_it_is_closed() {
        let folder = tempfile::tempdir().unwrap();
        let (path, wal) =
            (folder.path().join("a.db"), folder.path().canonicalize().unwrap().join("a.db-wal"));
        let descriptors = || {
            let targets =
                std::fs::read_dir("/proc/self/fd").unwrap().flatten().flat_map(|it| it.path().read_link());
            targets
                .filter(|target| {
                    target.as_os_str().as_encoded_bytes().starts_with(wal.as_os_str().as_encoded_bytes())
                })
                .count()
        };
        let open =
            || Connection::open_with_flags_and_vfs(&path, OpenFlags::default(), super::name()).unwrap();
        let connection = open();
        let script = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE t (n); INSERT INTO t VALUES (7)";
        connection.execute_batch(script).unwrap();
        assert_eq!(descriptors(), 2);
        drop(connection);
        assert_eq!(descriptors(), 0);
        assert_eq!(open().query_row("SELECT n FROM t", [], |row| row.get(0)), Ok(7));
    }
}
