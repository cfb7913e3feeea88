//! How a handler's argument is assembled from a task's item and needs.
//!
//! The builder writes the recipe as the task's input, `{"$from": WIRE}`, and the worker follows it. Both ends
//! are here so that they cannot drift apart. Stored jobs hold this form, so it may only be added to.

use std::collections::BTreeMap;

use leasehold_model::Json;
use leasehold_model::limits::{NEEDS_BYTES, VALUE_BYTES};
use serde::{Deserialize, Serialize};

/// Where a value comes from.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Wire {
    /// It is given here.
    Value(Json),
    /// It is the task's element of an `each`.
    Item,
    /// It is the output of the need of this name.
    Need(String),
    /// It is a list of these.
    All(Vec<Wire>),
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Recipe {
    #[serde(rename = "$from")]
    from: Wire,
}

/// A recipe may name one need many times, so the limits of its parts do not bound the whole.
const ARGUMENT_BYTES: usize = NEEDS_BYTES + 2 * VALUE_BYTES;

impl Wire {
    fn of_input(input: &Json) -> Option<Self> {
        // Serde would also read a struct from a list, such as `["item"]`.
        let recipe: Recipe = input.as_str().starts_with('{').then(|| input.parse().ok())??;
        Some(recipe.from)
    }

    /// A plain value is the input itself, unless it would be taken for a recipe.
    pub(super) fn into_input(self) -> serde_json::Result<Json> {
        match self {
            Self::Value(value) if Self::of_input(&value).is_none() => Ok(value),
            from => Json::from_value(&Recipe { from }),
        }
    }

    /// The wires that are not lists, in order.
    pub(super) fn parts(&self) -> Vec<&Self> {
        match self {
            Self::All(wires) => wires.iter().flat_map(Self::parts).collect(),
            single => vec![single],
        }
    }

    fn write(&self, item: &Json, needs: &BTreeMap<String, Json>, json: &mut String) -> Result<(), String> {
        match self {
            Self::Value(value) => json.push_str(value.as_str()),
            Self::Item => json.push_str(item.as_str()),
            Self::Need(name) => {
                let missing = || format!("the input refers to {name:?}, which is not among the task's needs");
                json.push_str(needs.get(name).ok_or_else(missing)?.as_str());
            }
            Self::All(wires) => {
                json.push('[');
                for (index, wire) in wires.iter().enumerate() {
                    json.extend((index > 0).then_some(','));
                    wire.write(item, needs, json)?;
                }
                json.push(']');
            }
        }
        if json.len() > ARGUMENT_BYTES {
            return Err(format!("the argument is past the limit of {} MiB", ARGUMENT_BYTES >> 20));
        }
        Ok(())
    }
}

/// The argument for the handler of a task in a job: its input, or what the recipe in its input makes.
pub(crate) fn argument(input: Json, item: Option<&Json>, needs: Option<&Json>) -> Result<Json, String> {
    let Some(wire) = Wire::of_input(&input) else { return Ok(input) };
    let needs = needs.map(Json::parse).transpose().map_err(|error| error.to_string())?.unwrap_or_default();
    let mut json = String::new();
    wire.write(item.unwrap_or(&Json::default()), &needs, &mut json)?;
    Json::from_text(json).map_err(|error| error.to_string())
}
