//! Creates the schema `leasehold` and brings it up to date.

use tokio_postgres::Client;
use tokio_postgres::error::SqlState;

use super::pool::{Target, explain};
use crate::database::too_new;
use crate::{Result, StoreError};

/// The script at position N takes the schema from version N to the next. Each runs as PL/pgSQL.
const MIGRATIONS: &[&str] =
    &[include_str!("../../schema/postgres/0001.sql"), include_str!("../../schema/postgres/0002.sql")];

/// The version that this release works with.
pub(super) const VERSION: i64 = MIGRATIONS.len() as i64;

/// Servers that start together take turns through the advisory lock, whose number is "Leasehol" in
/// ASCII. Nothing is created that exists, so a schema that an administrator has made needs no rights
/// on the database.
const PREAMBLE: &str = "
    PERFORM pg_advisory_xact_lock(x'4c65617365686f6c'::bigint);
    IF current_setting('server_version_num')::integer < 140000 THEN
        RAISE feature_not_supported USING message = 'PostgreSQL 14 or later is needed';
    END IF;
    IF current_setting('server_encoding') NOT IN ('UTF8', 'SQL_ASCII') THEN
        RAISE feature_not_supported USING message = 'a database with the encoding UTF8 is needed';
    END IF;
    IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'leasehold') THEN
        CREATE SCHEMA leasehold;
    END IF;
    IF NOT EXISTS (SELECT FROM pg_tables WHERE schemaname = 'leasehold' AND tablename = 'schema_version') THEN
        CREATE TABLE leasehold.schema_version (version bigint NOT NULL);
        INSERT INTO leasehold.schema_version VALUES (0);
    END IF;";

/// It is one message, so that a client that freezes holds no lock. A newer schema is not changed.
pub(super) async fn migrate(client: &Client, target: &Target) -> Result<()> {
    let steps = MIGRATIONS.iter().enumerate().map(|(from, script)| {
        format!(
            "IF (SELECT version FROM leasehold.schema_version) = {from} THEN
                {script}
                UPDATE leasehold.schema_version SET version = version + 1;
            END IF;"
        )
    });
    let script = format!(
        "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = 0;
         DO $migrate$ BEGIN {PREAMBLE} {} END $migrate$",
        steps.collect::<String>()
    );
    let failed = |error: tokio_postgres::Error| {
        let remedy = match error.code() {
            Some(&SqlState::INSUFFICIENT_PRIVILEGE) => {
                "Grant the user CREATE on the database, or give it that schema"
            }
            Some(&(SqlState::FEATURE_NOT_SUPPORTED | SqlState::DUPLICATE_TABLE)) => "Choose another database",
            _ => return target.error(&error),
        };
        let (name, cause) = (&target.name, explain(&error));
        StoreError::Unusable(format!("cannot set up the schema `leasehold` in {name}: {cause}. {remedy}"))
    };
    client.batch_execute(&script).await.map_err(failed)?;
    let row = client.query_typed_one("SELECT version FROM leasehold.schema_version", &[]).await;
    match row.and_then(|row| row.try_get(0)).map_err(failed)? {
        VERSION => Ok(()),
        found => Err(too_new(&target.name, found, MIGRATIONS.len())),
    }
}
