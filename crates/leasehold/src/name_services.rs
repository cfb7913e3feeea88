//! Keeps a binary that is linked statically with glibc from loading the system's name services.
//!
//! glibc loads whatever `/etc/nsswitch.conf` names, even then. Those modules are built for the system's own glibc,
//! and can crash another. Since glibc 2.34, `files` and `dns` need no module.

use std::ffi::{c_char, c_int};

/// Must be called before any other thread is started.
#[expect(unsafe_code, reason = "no crate wraps this function of glibc")]
pub fn use_only_those_built_in() {
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }
    for (database, services) in [(c"hosts", c"files dns"), (c"passwd", c"files")] {
        // SAFETY: both are strings that end in NUL, and no other thread is looking up a name.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}
