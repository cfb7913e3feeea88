//! The items of a job's fan-outs with their results: as a table, as JSON, or as CSV.

use futures_util::{StreamExt, TryStreamExt, stream};
use leasehold_client::{Client, Error, Failure, JobId, Json, Task, TaskId, TaskState, Timestamp};
use serde::Serialize;

use crate::job_tasks;
use crate::terminal::{Table, text};

/// A sweep with more items than this is summed up, unless they are asked for.
pub const ROWS: u64 = 200;
const REQUESTS_AT_ONCE: usize = 16;

#[derive(Serialize)]
pub struct Item {
    item: Json,
    state: TaskState,
    /// From the start of its last attempt to the end.
    seconds: Option<f64>,
    output: Option<Json>,
    error: Option<Failure>,
    task: String,
    id: TaskId,
}

/// In the order of the entries, and then of their items.
pub async fn fetch(client: &Client, job: JobId) -> Result<Vec<Item>, Error> {
    let mut ids = Vec::new();
    let is_of_an_item = |name: &String| job_tasks::step_name(name) != name;
    job_tasks::visit(client, job, |task| ids.extend(task.name.filter(is_of_an_item).map(|_| task.id)))
        .await?;
    // A list has neither outputs nor whole items.
    let tasks = stream::iter(ids.into_iter().rev()).map(|id| client.task(id)).buffered(REQUESTS_AT_ONCE);
    tasks.try_filter_map(async |task| Ok(Item::of(task))).try_collect().await
}

impl Item {
    fn of(task: Task) -> Option<Self> {
        let span =
            task.attempts.last().map(|it| it.ended_at.unwrap_or_else(Timestamp::now).since(it.started_at));
        Some(Self {
            item: task.item?,
            state: task.state,
            seconds: span.map(|span| span.as_millis() as f64 / 1000.0),
            output: task.output.filter(|output| output.as_str() != "null"),
            error: task.error,
            task: task.name?,
            id: task.id,
        })
    }
}

/// A string as the text that it holds, and anything else as JSON.
fn as_text(json: &Json) -> String {
    json.parse().unwrap_or_else(|_| json.to_string())
}

pub fn table(items: &[Item]) -> Table<5> {
    let rows = items.iter().map(|item| {
        let result = item.output.as_ref().map(as_text).or_else(|| item.error.as_ref().map(Failure::headline));
        let time = item.seconds.map(|seconds| text::duration(std::time::Duration::from_secs_f64(seconds)));
        [
            text::clipped(&as_text(&item.item), 200),
            text::state(item.state).to_string(),
            text::or_dash(time),
            text::clipped(&item.task, 60),
            text::clipped(result.unwrap_or_default().trim_end(), 200),
        ]
    });
    Table::new(["ITEM", "STATE", "TIME", "TASK", "OUTPUT"], rows).dispensing_with(&["TASK"])
}

pub fn csv(items: &[Item]) -> String {
    let row = |item: &Item| {
        let cells = [
            value_cell(&item.item),
            item.state.to_string(),
            item.seconds.map(|seconds| seconds.to_string()).unwrap_or_default(),
            item.output.as_ref().map(value_cell).unwrap_or_default(),
            item.error.as_ref().map(|error| text_cell(&error.headline())).unwrap_or_default(),
            text_cell(&item.task),
            item.id.to_string(),
        ];
        cells.join(",") + "\r\n"
    };
    "item,state,seconds,output,error,task,id\r\n".to_owned() + &items.iter().map(row).collect::<String>()
}

fn value_cell(json: &Json) -> String {
    let is_number = json.as_str().starts_with(|c: char| c == '-' || c.is_ascii_digit());
    if is_number { json.to_string() } else { text_cell(&as_text(json)) }
}

/// A spreadsheet runs a cell that begins like a formula, even one in quotes, unless an apostrophe comes first.
fn text_cell(text: &str) -> String {
    const FORMULA: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
    let is_risky = text.starts_with(['\t', '\r', '\n']) || text.trim_start().starts_with(FORMULA);
    // The file may be printed on a terminal, which would obey these.
    let text = text.replace(|c: char| c.is_control() && !"\t\r\n".contains(c), "\u{fffd}");
    format!("\"{}{}\"", if is_risky { "'" } else { "" }, text.replace('"', "\"\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_in_a_cell_is_never_a_formula_and_a_number_stays_one() {
        let cell = |json: &str| value_cell(&Json::from_text(json.into()).unwrap());
        let cells = [r#""=1+1""#, r#"" @A1""#, r#""-1""#, "-1", r#""a,\"b\"""#, r#"{"a":1}"#].map(cell);
        assert_eq!(cells, [r#""'=1+1""#, r#""' @A1""#, r#""'-1""#, "-1", r#""a,""b""""#, r#""{""a"":1}""#]);
    }
}
