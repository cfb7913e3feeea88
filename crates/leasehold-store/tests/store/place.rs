//! Somewhere for a throw-away store to live.

use std::sync::Arc;
use std::time::{Duration, Instant};

use leasehold_record::{Batch, Epoch};
use leasehold_store::{Options, Retention, Store, StoreError};
use leasehold_testkit::{PgBouncer, Postgres};

pub const URL: &str = "http://127.0.0.1:1";

pub struct Place {
    pub location: String,
    _owner: Box<dyn std::any::Any>,
}

impl Place {
    pub fn sqlite() -> Option<Self> {
        let dir = tempfile::tempdir().unwrap();
        Some(Self { location: dir.path().join("store").to_str().unwrap().to_owned(), _owner: Box::new(dir) })
    }

    pub fn postgres() -> Option<Self> {
        Some(Self { location: Postgres::shared()?.create_database(), _owner: Box::new(()) })
    }

    pub fn pgbouncer() -> Option<Self> {
        let server = Postgres::shared()?;
        let bouncer = PgBouncer::start(server)?;
        Some(Self { location: bouncer.url(&server.create_database()), _owner: Box::new(bouncer) })
    }

    pub async fn activate(&self) -> Active {
        Active::open(&self.location).await
    }

    /// Runs a statement behind the store's back. In it `@` stands before a table's name, and `x'00'` for bytes.
    /// It gives the first column of each row, as text.
    pub fn sql(&self, sql: &str) -> Vec<String> {
        if self.location.contains("://") {
            let sql = sql.replace('@', "leasehold.").replace("x'", "'\\x");
            return Postgres::shared().unwrap().sql(&self.location, &sql).lines().map(Into::into).collect();
        }
        let connection =
            rusqlite::Connection::open(std::path::Path::new(&self.location).join("state.db")).unwrap();
        let mut statement = connection.prepare(&sql.replace('@', "")).unwrap();
        let text = |row: &rusqlite::Row| {
            row.get::<_, i64>(0).map(|number| number.to_string()).or_else(|_| row.get(0))
        };
        statement.query_map([], text).unwrap().map(Result::unwrap).collect()
    }
}

/// A store at which we have registered.
pub struct Active {
    pub store: Arc<dyn Store>,
    pub epoch: Epoch,
}

impl Active {
    pub async fn open(location: &str) -> Self {
        Self::open_with(location, Options::default()).await
    }

    pub async fn open_with(location: &str, options: Options) -> Self {
        // A store that was just dropped keeps its folder until its last fold has ended.
        let store = eventually(|| leasehold_store::open_with(location, options)).await;
        let seat = store.observe(URL).await.unwrap();
        let epoch = store.register(&seat, URL).await.unwrap();
        Self { store, epoch }
    }

    pub async fn write(&self, batch: Batch) {
        self.store.commit(self.epoch, batch).await.unwrap();
    }

    /// Runs a whole tour, and returns its number of steps.
    pub async fn tour(&self, rule: &Retention) -> usize {
        let mut steps = 1;
        while self.store.prune(self.epoch, rule.clone()).await.unwrap() {
            steps += 1;
            assert!(steps < 1000, "the tour does not end");
        }
        steps
    }
}

impl std::ops::Deref for Active {
    type Target = dyn Store;

    fn deref(&self) -> &Self::Target {
        &*self.store
    }
}

/// Repeats a call until it succeeds.
pub async fn eventually<T, F: Future<Output = Result<T, StoreError>>>(mut call: impl FnMut() -> F) -> T {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        match call().await {
            Ok(answer) => return answer,
            Err(error) => assert!(Instant::now() < deadline, "it still fails: {error}"),
        }
        tokio::time::sleep(Duration::from_millis(25)).await;
    }
}

/// Waits for what the store does in the background.
pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds().await {
        assert!(Instant::now() < deadline, "it is still not so that {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// The message of the error that this must be.
#[track_caller]
pub fn unusable<T>(result: Result<T, StoreError>) -> String {
    match result.err() {
        Some(StoreError::Unusable(message)) => message,
        other => panic!("not unusable: {other:?}"),
    }
}

/// The message of the error that this must be.
#[track_caller]
pub fn unavailable<T>(result: Result<T, StoreError>) -> String {
    match result.err() {
        Some(StoreError::Unavailable(message)) => message,
        other => panic!("not unavailable: {other:?}"),
    }
}
