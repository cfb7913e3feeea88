//! One suite for every database, and the tests that concern only one of them.

/// Makes three tests of each function: on SQLite, on PostgreSQL, and through PgBouncer.
macro_rules! on_every_database {
    ($($test:ident),* $(,)?) => {
        on_every_database!(@on sqlite: $($test),*);
        on_every_database!(@on postgres: $($test),*);
        on_every_database!(@on pgbouncer: $($test),*);
    };
    (@on $kind:ident: $($test:ident),*) => {
        mod $kind {
            $(
                #[tokio::test]
                async fn $test() {
                    if let Some(place) = crate::place::Place::$kind() {
                        super::$test(&place).await;
                    }
                }
            )*
        }
    };
}

/// The same without PgBouncer, for tests that take long and use no other kind of statement.
macro_rules! on_both_databases {
    ($($test:ident),* $(,)?) => {
        on_every_database!(@on sqlite: $($test),*);
        on_every_database!(@on postgres: $($test),*);
    };
}

mod budgets;
mod connecting;
mod contexts;
mod damage;
mod disk;
mod engine_calls;
mod files;
mod fixtures;
mod folder;
mod given_up;
mod kept;
mod lanes;
mod limits;
mod locations;
mod logs;
mod model;
mod model_contexts;
mod model_lists;
mod place;
mod postgres;
mod records;
mod retention;
mod samples;
mod searches;
mod simulated;
mod steps;
mod takeover;
mod upgrade;
mod workload;
