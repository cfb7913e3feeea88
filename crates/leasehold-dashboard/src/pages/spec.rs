//! What a task was given: its command, its settings and its JSON values.

use leasehold_model::wording::resources;
use leasehold_model::{Json, TaskSpec};
use maud::{Markup, html};
use serde_json::Value;

use crate::widgets::tags;
use crate::words::{number, shorten, work};

/// How much of a command or a value a page shows.
const SHOWN_CHARACTERS: usize = 16_384;
/// The same for one setting.
const SETTING_CHARACTERS: usize = 1024;
/// The most entries of `env` that are named.
const VARIABLES: usize = 100;

pub(super) fn card(spec: &TaskSpec) -> Markup {
    // The values of `env` are dropped here, before anything could print them.
    let mut rest = spec.clone();
    (rest.run, rest.input, rest.name) = (None, None, None);
    let variables = std::mem::take(&mut rest.env).into_keys();
    rest.on_failure.iter_mut().for_each(|own| own.env.clear());
    let settings = match serde_json::to_value(&rest) {
        Ok(Value::Object(settings)) => settings,
        _ => Default::default(),
    };
    let text = |value: &Value| {
        shorten(&value.as_str().map_or_else(|| value.to_string(), String::from), SETTING_CHARACTERS)
            .into_owned()
    };
    html! {
        section.card {
            header { h2 { "Definition" } }
            @if spec.run.is_some() { (code(&work(spec))) }
            @if !settings.is_empty() || variables.len() > 0 {
                dl.fields {
                    @for (name, value) in &settings {
                        dt { (name) }
                        dd {
                            @match value {
                                _ if name == "resources" => (tags(resources(&spec.resources))),
                                Value::Object(entries) => (tags(
                                    entries.iter().map(|(name, value)| format!("{name}={}", text(value)))
                                )),
                                Value::Array(names) => (tags(names.iter().map(text))),
                                value => (text(value)),
                            }
                        }
                    }
                    @if variables.len() > 0 {
                        dt { "env" }
                        dd title="The dashboard never shows the values" {
                            (tags(variables.take(VARIABLES).map(|name| name + "=•••")))
                        }
                    }
                }
            }
        }
    }
}

pub(super) fn value(title: &str, json: Option<&Json>) -> Markup {
    html! {
        @if let Some(json) = json {
            section.card data-key=(title) {
                header { h2 { (title) } span.aside { (number(json.as_str().len() as u64)) " bytes" } }
                (code(&indent(json.as_str())))
            }
        }
    }
}

fn code(text: &str) -> Markup {
    html! { pre.code tabindex="0" { (shorten(text, SHOWN_CHARACTERS)) } }
}

/// Lays out as much of a JSON text as is shown. Parsing it would round long numbers, and read it all.
fn indent(json: &str) -> String {
    let (mut out, mut depth, mut in_string, mut is_escaped) = (String::new(), 0_usize, false, false);
    let mut has_opened = false;
    for letter in json.chars() {
        if out.len() > 4 * SHOWN_CHARACTERS {
            break;
        } else if in_string {
            (in_string, is_escaped) = (is_escaped || letter != '"', !is_escaped && letter == '\\');
        } else if letter.is_whitespace() {
            continue;
        } else {
            let closes = matches!(letter, '}' | ']');
            depth = depth.saturating_sub(closes.into());
            if closes != has_opened || out.ends_with(',') {
                out += &format!("\n{}", "  ".repeat(depth));
            } else if out.ends_with(':') {
                out.push(' ');
            }
            (has_opened, in_string) = (matches!(letter, '{' | '['), letter == '"');
            depth += usize::from(has_opened);
        }
        out.push(letter);
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_is_laid_out_and_otherwise_left_as_it_is() {
        let text = r#"{"a, [b": [1, {}, [ ]], "c\\":"\" }:", "d": {"e": null}}"#;
        assert_eq!(indent(text), serde_json::to_string_pretty(&text.parse::<Value>().unwrap()).unwrap());
        assert_eq!(indent("123456789012345678901234567890.10"), "123456789012345678901234567890.10");
    }
}
