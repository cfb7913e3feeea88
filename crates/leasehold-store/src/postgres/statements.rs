//! Turns the shared queries and writes into PostgreSQL's statements.
//!
//! All are unnamed and leave nothing in the session, so they work through PgBouncer.

use std::fmt::Write as _;
use std::sync::Arc;

use leasehold_record::Epoch;
use tokio::runtime::Handle;
use tokio_postgres::types::{ToSql, Type};

use super::pool::Target;
use super::session::{Parameter, Session};
use crate::Result;
use crate::database::{Answer, Reading, Row, Snapshot, Step, Value, Write, blocking};

/// The timeouts end the transaction of a client that has gone, which would hold back vacuum.
const BEGIN_READ: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
    SET LOCAL search_path = leasehold; SET LOCAL statement_timeout = '60s';
    SET LOCAL idle_in_transaction_session_timeout = '60s'; SELECT leasehold.use_indexes()";

#[derive(Default)]
struct Parameters<'a>(Vec<(Box<dyn ToSql + Send + Sync + 'a>, Type)>);

impl<'a> Parameters<'a> {
    fn push(&mut self, value: &'a Value) {
        self.0.push(match value {
            Value::Int(number) => (Box::new(number), Type::INT8),
            Value::Text(text) => (Box::new(text), Type::TEXT),
            Value::Bytes(bytes) => (Box::new(bytes), Type::BYTEA),
        });
    }

    /// Adds an array for each column of the rows, and returns their placeholders.
    fn push_columns(&mut self, width: usize, rows: &'a [Value]) -> String {
        let mut placeholders = Vec::new();
        for column in 0..width {
            let (mut numbers, mut texts, mut blobs) = (Vec::new(), Vec::new(), Vec::new());
            for value in rows[column..].iter().step_by(width) {
                match value {
                    Value::Int(number) => numbers.push(*number),
                    Value::Text(text) => texts.push(text),
                    Value::Bytes(bytes) => blobs.push(bytes),
                }
            }
            self.0.push(match rows[column] {
                Value::Int(_) => (Box::new(numbers), Type::INT8_ARRAY),
                Value::Text(_) => (Box::new(texts), Type::TEXT_ARRAY),
                Value::Bytes(_) => (Box::new(blobs), Type::BYTEA_ARRAY),
            });
            placeholders.push(format!("${}", self.0.len()));
        }
        placeholders.join(", ")
    }

    fn typed(&self) -> Vec<Parameter<'_>> {
        self.0.iter().map(|(value, kind)| (&**value as &(dyn ToSql + Sync), kind.clone())).collect()
    }
}

const fn function(step: Step) -> &'static str {
    match step {
        Step::Fold => "fold",
        Step::PutTally => "put_tallies",
        Step::DropTally => "drop_tallies",
        Step::AddPack => "add_packs",
        Step::ShrinkPack => "shrink_packs",
        Step::MaskPack => "mask_packs",
        Step::DropPack => "drop_packs",
        Step::AddDeleted => "add_deleted",
        Step::DropDeleted => "drop_deleted",
        Step::AddJournal => "add_journal",
        Step::AddJob => "add_jobs",
        Step::SetJob => "set_jobs",
        Step::AddPlanPack => "add_plan_packs",
        Step::DropPlanPack => "drop_plan_packs",
        Step::PutOutline => "put_outlines",
        Step::DropJob => "drop_jobs",
        Step::PutKey => "put_keys",
        Step::DropKey => "drop_keys",
        Step::PutRequest => "put_requests",
        Step::DropRequest => "drop_requests",
        Step::DropEntry => "drop_entries",
        Step::AddEntry => "add_entries",
        Step::DropProgress => "drop_progress",
        Step::PutJobCourse => "put_job_courses",
        Step::DropJobCourse => "drop_job_courses",
        Step::AddChild => "add_children",
        Step::DropChild => "drop_children",
        Step::PutAttempt => "put_attempts",
        Step::DropAttempts => "drop_attempts",
        Step::ForgetAll => "forget_all",
        Step::DropSaved => "drop_saved",
        Step::TrimSaved => "trim_saved",
        Step::PutSaved => "put_saved",
        Step::DropMessages => "drop_messages",
        Step::AddMessage => "add_messages",
        Step::AddEvent => "add_events",
        Step::DropEvents => "drop_events",
        Step::PutContext => "put_contexts",
        Step::DropContext => "drop_contexts",
        Step::DropDiscarded => "drop_discarded",
        Step::PutDiscarded => "put_discarded",
        Step::PutTreeUse => "put_tree_uses",
        Step::DropTreeUse => "drop_tree_uses",
        Step::DropTreeOwner => "drop_tree_owners",
        Step::PutCached => "put_cached",
        Step::TouchCached => "touch_cached",
        Step::DropCached => "drop_cached",
        Step::AddFeed => "add_feed",
        Step::TrimFeed => "trim_feed",
        Step::AddExpiry => "add_expiries",
        Step::DropExpiry => "drop_expiries",
        Step::DropIndexed => "drop_indexed",
        Step::DropTerms => "drop_terms",
        Step::AddIndexed => "add_indexed",
        Step::AddTerms => "add_terms",
        Step::AddRevived => "add_revived",
        Step::DropRevived => "drop_revived",
    }
}

pub(super) async fn write(
    session: &Session,
    epoch: Epoch,
    write: &Write,
) -> Result<(), tokio_postgres::Error> {
    let epoch = Value::from(epoch.0);
    let mut parameters = Parameters::default();
    parameters.push(&epoch);
    let mut sql = String::from("SELECT leasehold.fence($1)");
    let only_inserts = |step: &Step| {
        matches!(
            step,
            Step::AddPack
                | Step::AddJournal
                | Step::AddJob
                | Step::AddPlanPack
                | Step::PutOutline
                | Step::PutKey
                | Step::PutRequest
                | Step::PutJobCourse
                | Step::AddChild
                | Step::PutAttempt
                | Step::AddFeed
                | Step::AddExpiry
                | Step::AddRevived
        )
    };
    if !write.steps.keys().all(only_inserts) {
        sql += ", leasehold.use_indexes()";
    }
    for (&step, rows) in &write.steps {
        let arrays = parameters.push_columns(rows.width, &rows.values);
        let _ = write!(sql, ", leasehold.{}({arrays})", function(step));
    }
    session.statement(&sql, &parameters.typed()).await.map(drop)
}

pub(super) async fn read(session: Arc<Session>, target: &Arc<Target>, reading: Reading) -> Result<Answer> {
    session.client.batch_execute(BEGIN_READ).await.map_err(|error| target.error(&error))?;
    let reader =
        Reader { session: Arc::clone(&session), target: Arc::clone(target), runtime: Handle::current() };
    let answer = blocking(move || reading(&reader)).await?;
    session.client.batch_execute("COMMIT").await.map_err(|error| target.error(&error))?;
    Ok(answer)
}

/// If the read is given up the query that is under way is cancelled, and fails.
struct Reader {
    session: Arc<Session>,
    target: Arc<Target>,
    runtime: Handle,
}

impl Reader {
    fn run(&self, sql: &str, parameters: &Parameters) -> Result<Vec<Row>> {
        let convert = |row: tokio_postgres::Row| {
            let columns = row.columns().iter().enumerate().map(|(at, column)| match *column.type_() {
                Type::INT2 => row.try_get(at).map(|number: i16| Value::Int(number.into())),
                Type::INT4 => row.try_get(at).map(|number: i32| Value::Int(number.into())),
                Type::INT8 => row.try_get(at).map(Value::Int),
                Type::TEXT => row.try_get(at).map(Value::Text),
                _ => row.try_get(at).map(Value::Bytes),
            });
            columns.collect::<Result<_, _>>().map(Row::new)
        };
        (self.runtime.block_on(self.session.client.query_typed(sql, &parameters.typed())))
            .and_then(|rows| rows.into_iter().map(convert).collect())
            .map_err(|error| self.target.error(&error))
    }
}

impl Snapshot for Reader {
    fn query(&self, sql: &str, values: &[Value]) -> Result<Vec<Row>> {
        let mut parameters = Parameters::default();
        values.iter().for_each(|value| parameters.push(value));
        self.run(&sql.replace('?', "$"), &parameters)
    }

    fn query_many(&self, sql: &str, width: usize, values: &[Value]) -> Result<Vec<Row>> {
        let mut parameters = Parameters::default();
        let arrays = parameters.push_columns(width, values);
        let names = (1..=width).map(|number| format!("p{number}")).collect::<Vec<_>>().join(", ");
        // `OFFSET 0` keeps the planner from merging the query into a join.
        let sql = format!(
            "SELECT found.* FROM unnest({arrays}) AS given({names}), LATERAL ({} OFFSET 0) found",
            sql.replace('?', "given.p")
        );
        self.run(&sql, &parameters)
    }
}
