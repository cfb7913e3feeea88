//! What every operation works with, and the one door to it.
//!
//! The scheduler and the store are private to this module. An operation reaches them through the
//! [`Scope`] that [`Api::enter`] gives it, so it cannot skip the check of its caller's role.

mod costly;
mod scope;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use leasehold_engine::{Node, Role, Settings};
use leasehold_model::{Refusal, Server, ServerRole, code};
use leasehold_store::{Options, Store, StoreError};
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;

use self::costly::Costly;
pub(crate) use self::scope::Scope;
use crate::access::{Keyring, Principal, Rule, Secret};
use crate::files::{FileSettings, Files};
use crate::measures::{FleetMeasures, QueueMeasures, Reading};
use crate::needs_cache::NeedsCache;
use crate::refusals::shutting_down;
use crate::revivals::Revivals;
use crate::scheduler::{self, Scheduler};
use crate::spans::{self, Collector, Export};

/// How many blobs are read at once. Their replies are bounded from then on.
const BLOB_READS: usize = 32;

/// A store that has been opened, and what to do with it.
pub struct Setup {
    store: Arc<dyn Store>,
    /// Absent if the store is only read.
    pub(crate) settings: Option<Settings>,
    log_half: u64,
    collector: Option<Collector>,
}

impl Setup {
    /// Opens a folder or a PostgreSQL URL, in order to schedule on it.
    pub async fn scheduling(store: &str, settings: Settings, options: Options) -> Result<Self, StoreError> {
        let opened = leasehold_store::open_with(store, options).await?;
        tracing::info!(store = %leasehold_store::describe(store), "using the store");
        Ok(Self { store: opened, settings: Some(settings), log_half: options.log_half, collector: None })
    }

    /// Opens a folder that another server may be using, only to answer queries.
    pub async fn reading(store: &Path) -> Result<Self, StoreError> {
        Ok(Self {
            store: leasehold_store::open_read_only(store).await?,
            settings: None,
            log_half: 0,
            collector: None,
        })
    }

    /// Has the spans of the work sent there.
    #[must_use]
    pub fn exporting(self, collector: Option<Collector>) -> Self {
        Self { collector, ..self }
    }
}

/// The operations of one server. A clone is another handle on the same one.
#[derive(Clone)]
pub struct Api(Arc<Shared>);

struct Shared {
    scheduler: Scheduler,
    store: Arc<dyn Store>,
    keyring: Keyring,
    costly: Costly,
    needs_cache: NeedsCache,
    files: Arc<Files>,
    blob_reads: Semaphore,
    readings: Readings,
    revivals: Revivals,
    export: Option<Arc<Export>>,
    /// How much the store keeps of the start of a log, and again of its end.
    log_half: u64,
    url: String,
    prefix: String,
    stopping: CancellationToken,
}

/// The measures that take a read of the store or a commit.
pub(crate) struct Readings {
    pub queues: Arc<Reading<QueueMeasures>>,
    pub fleet: Arc<Reading<FleetMeasures>>,
}

impl Api {
    /// The part of [`start`](Self::start) that needs no layer above this one.
    pub(crate) fn assemble(
        setup: Setup,
        files: FileSettings,
        (url, prefix): (String, String),
        admin: Option<Secret>,
        halt: &CancellationToken,
    ) -> Self {
        let Setup { store, settings, log_half, collector } = setup;
        let sampling = collector.as_ref().map(|collector| collector.sampling);
        let (queue, export) =
            collector.map(|collector| spans::start(collector, store.clone(), halt.clone())).unzip();
        let scheduler = match settings {
            Some(settings) => {
                let node = Node::new(Settings { sampling, ..settings }, url.clone(), rand::random());
                scheduler::spawn(node, store.clone(), url.clone(), queue, halt.clone())
            }
            None => Scheduler::absent(),
        };
        let keyring = Keyring::new(admin, store.clone(), scheduler.role());
        let (costly, readings) = (Costly::new(), Readings { queues: Reading::new(), fleet: Reading::new() });
        let shared = Arc::new(Shared {
            scheduler,
            store,
            keyring,
            costly,
            needs_cache: NeedsCache::default(),
            files: Files::new(files),
            blob_reads: Semaphore::new(BLOB_READS),
            readings,
            revivals: Revivals::default(),
            export,
            log_half,
            url,
            prefix,
            stopping: halt.child_token(),
        });
        if shared.keyring.is_on() {
            let shared = shared.clone();
            tokio::spawn(
                async move { shared.stopping.run_until_cancelled(shared.keyring.follow_store()).await },
            );
        }
        Self(shared)
    }

    /// Does some work of the server's own, until it stops.
    pub(crate) fn in_background<F: Future<Output = ()> + Send + 'static>(
        &self,
        work: impl FnOnce(Scope) -> F,
    ) {
        let own = Scope::new(self.0.clone(), Principal::OBSERVER, Rule::Work);
        tokio::spawn(self.0.stopping.clone().run_until_cancelled_owned(work(own)));
    }

    /// Holds a caller against an operation's rule.
    pub(crate) fn enter(&self, principal: &Principal, rule: Rule) -> Result<Scope, Refusal> {
        principal.check(rule)?;
        Ok(Scope::new(self.0.clone(), principal.clone(), rule))
    }

    /// Whose token this is. While authentication is off, everyone is an admin.
    pub async fn identify(&self, secret: Option<&Secret>) -> Result<Principal, Refusal> {
        self.0.keyring.identify(secret).await
    }

    /// Whether authentication is on.
    pub fn needs_tokens(&self) -> bool {
        self.0.keyring.is_on()
    }

    /// Runs the reader of a caller's text of this many bytes, on another thread and in the caller's turn if it is large.
    pub async fn parse<T: Send + 'static>(
        &self,
        principal: &Principal,
        bytes: usize,
        read: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        self.0.costly.parse(principal, bytes, read).await
    }

    /// Where other replicas reach this one.
    pub fn url(&self) -> &str {
        &self.0.url
    }

    /// Where a hook's links lead, unless it says otherwise.
    pub(crate) fn dashboard_url(&self) -> String {
        format!("{}{}", self.0.url, self.0.prefix)
    }

    /// What this server can do with a request, now and as that changes.
    pub fn role(&self) -> watch::Receiver<Role> {
        self.0.scheduler.role()
    }

    /// This replica, if it can serve requests, itself or by forwarding. Anyone may ask.
    pub fn readiness(&self) -> Result<Server, Refusal> {
        let unavailable = |message: String| Err(Refusal::new(code::UNAVAILABLE, message));
        let (role, epoch) = match &*self.role().borrow() {
            _ if self.0.stopping.is_cancelled() => return Err(shutting_down()),
            Role::Active(epoch) => (ServerRole::Active, epoch.0),
            Role::Standby(epoch, _) => (ServerRole::Standby, epoch.0),
            Role::StoreDown(reason) => return unavailable(format!("the store is unavailable: {reason}")),
            Role::Between | Role::Stopped => return unavailable("no server is active just now".into()),
        };
        Ok(Server::new(self.0.url.clone(), role, epoch))
    }

    /// It is cancelled when the server begins to shut down, which ends whatever only waits.
    pub fn stopping(&self) -> &CancellationToken {
        &self.0.stopping
    }

    /// Waits until the commit loop has met something that trying again cannot cure, and says what.
    pub async fn failed(&self) -> String {
        self.0.scheduler.failed().await
    }

    /// Has the commit loop commit and give up the store, and waits until it has.
    pub async fn resign(&self) {
        self.0.scheduler.shut_down().await;
    }

    /// Waits, after [`resign`](Self::resign), until the last spans have been sent.
    pub async fn flush_spans(&self) {
        if let Some(export) = &self.0.export {
            export.ended.cancelled().await;
        }
    }

    /// How many spans have been dropped since the server started.
    pub(crate) fn dropped_spans(&self) -> u64 {
        self.0.export.as_ref().map_or(0, |export| export.dropped.load(Ordering::Relaxed))
    }
}
