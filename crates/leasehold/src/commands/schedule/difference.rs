//! How two versions of a schedule differ, field by field.

use std::collections::{BTreeMap, BTreeSet};

use leasehold_client::{Json, Schedule};
use leasehold_model::format_duration;
use serde::Serialize;

use crate::terminal::text;

/// A variable may hold a secret, and this ends up in the logs of CI.
const HIDDEN: &str = "<hidden>";

/// One field, as JSON. A side that lacks it has nothing.
#[derive(Serialize)]
pub struct Difference {
    pub field: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

impl Difference {
    /// Of long values it shows the part at which they begin to differ.
    pub fn line(&self) -> String {
        const WIDTH: usize = 100;
        let [before, after] = [&self.before, &self.after].map(|side| side.as_deref().unwrap_or("(none)"));
        let same = before.chars().zip(after.chars()).take_while(|(old, new)| old == new).count();
        let skipped = if same > WIDTH / 2 { same - WIDTH / 4 } else { 0 };
        let side = |value: &str| {
            let start = if skipped > 0 { "..." } else { "" };
            text::clipped(&String::from_iter(start.chars().chain(value.chars().skip(skipped))), WIDTH)
        };
        format!("{}: {} -> {}", text::safe(&self.field), side(before), side(after))
    }
}

pub fn between(before: &Schedule, after: &Schedule) -> Vec<Difference> {
    let (mut before, mut after) = (fields(before), fields(after));
    let paths: BTreeSet<Vec<String>> = before.keys().chain(after.keys()).cloned().collect();
    let difference = |path: Vec<String>| {
        let (before, after) = (before.remove(&path), after.remove(&path));
        let is_variable = path.iter().rev().nth(1).is_some_and(|field| field == "env");
        let shown =
            |value: Option<String>| value.map(|value| if is_variable { HIDDEN.into() } else { value });
        (before != after).then(|| Difference {
            field: path.join("."),
            before: shown(before),
            after: shown(after),
        })
    };
    paths.into_iter().filter_map(difference).collect()
}

fn fields(schedule: &Schedule) -> BTreeMap<Vec<String>, String> {
    let own = [
        ("cron", schedule.cron.clone()),
        ("every", schedule.every.map(format_duration)),
        ("at", schedule.at.map(|at| at.to_string())),
        ("timezone", Some(schedule.timezone.clone())),
        ("overlap", Some(schedule.overlap.to_string())),
        ("missed", Some(schedule.missed.to_string())),
    ];
    let field = |(name, value): (&str, Option<String>)| {
        Some((vec!["schedule".into(), name.into()], format!("{:?}", value?)))
    };
    let mut fields = own.into_iter().filter_map(field).collect();
    schedule.task.iter().for_each(|task| flatten(task, vec!["task".into()], &mut fields));
    schedule.job.iter().for_each(|job| flatten(job, Vec::new(), &mut fields));
    fields
}

fn flatten(json: &Json, path: Vec<String>, fields: &mut BTreeMap<Vec<String>, String>) {
    match json.parse::<BTreeMap<String, Json>>() {
        Ok(entries) if !entries.is_empty() => {
            for (name, value) in entries {
                flatten(&value, [&path[..], &[name]].concat(), fields);
            }
        }
        _ => _ = fields.insert(path, json.to_string()),
    }
}
