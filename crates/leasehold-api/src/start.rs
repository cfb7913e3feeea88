//! Starting a server's side of the API, with the work that it does by itself.

use tokio_util::sync::CancellationToken;

use crate::access::Secret;
use crate::api::{Api, Setup};
use crate::collection::collect;
use crate::files::FileSettings;

impl Api {
    /// Starts the commit loop, which runs until [`resign`](Self::resign) or `halt`. Other replicas reach
    /// this one at `url`, and people its dashboard under `prefix`. An `admin` token turns authentication on.
    pub fn start(
        setup: Setup,
        files: FileSettings,
        (url, prefix): (String, String),
        admin: Option<Secret>,
        halt: &CancellationToken,
    ) -> Self {
        let retain = setup.settings.as_ref().map(|settings| settings.retain);
        let api = Self::assemble(setup, files, (url, prefix), admin, halt);
        if let Some(retain) = retain {
            api.in_background(crate::cache::serve);
            api.in_background(|scope| collect(scope, retain));
            api.in_background(crate::indexing::keep_up);
            api.in_background(|scope| crate::hooks::serve(scope, api.dashboard_url()));
        }
        api
    }
}
