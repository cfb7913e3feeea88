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

mod fixtures;
mod folder;
mod locations;
mod logs;
mod model;
mod place;
mod postgres;
mod records;
mod retention;
mod samples;
mod steps;
mod takeover;
mod workload;
