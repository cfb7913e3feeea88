//! A database of the user's own, which is reached in the same way as a store.

use std::sync::Arc;
use std::time::Duration;

use tokio_postgres::{Client, Error};

use super::pool::{Pool, Target};
use super::{names, target};
use crate::{Result, StoreError, describe};

/// One connection to a PostgreSQL database that need not be a store. It is made anew after any failure.
pub struct UsersDatabase {
    target: Arc<Target>,
    pool: Pool,
}

impl UsersDatabase {
    /// Reads the URL and the files that it names, and does not connect. This blocks.
    pub fn open(url: &str) -> Result<Self> {
        if !matches!(url.split_once("://"), Some(("postgres" | "postgresql", _))) {
            // With no scheme, there is no telling which part is a password.
            let shown = if url.contains("://") { describe(url) } else { "given".into() };
            return Err(StoreError::Unusable(format!(
                "the database {shown} is not a URL like postgres://USER@HOST/DATABASE"
            )));
        }
        let target = target(url, |variable| std::env::var(variable).ok(), &names::system_resolver())?;
        Ok(Self { pool: Pool::new(&target, 1), target })
    }

    /// Its URL without the password.
    pub fn name(&self) -> &str {
        &self.target.name
    }

    /// Connects if need be and makes the call, all within `timeout`. If the call fails or is given up, the
    /// connection is closed, which rolls back any transaction that it has left open.
    pub async fn call<T>(
        &self,
        timeout: Duration,
        call: impl AsyncFnOnce(&Client) -> Result<T>,
    ) -> Result<T> {
        self.pool.call(timeout, |session| async move { call(&session.client).await }).await
    }

    /// An error of a call in words for a log, which name the database and quote none of its data.
    pub fn error(&self, error: &Error) -> StoreError {
        self.target.error(error)
    }
}
