//! A job's parameters, in a form that starts a run with other values.

use std::collections::BTreeMap;

use maud::{Markup, html};

use crate::button::Button;

/// Nothing for a job without parameters. Without a button the values can only be read.
pub(super) fn card(params: &BTreeMap<String, String>, button: Option<Button>) -> Markup {
    html! {
        @if !params.is_empty() {
            section #params .card {
                header { h2 { "Parameters" } }
                form.filters.send.params {
                    @for (name, value) in params {
                        label data-key=(name) {
                            span { (name) }
                            input name=(name) value=(value) readonly[button.is_none()] autocomplete="off"
                                autocapitalize="off" spellcheck="false";
                        }
                    }
                    @if let Some(button) = &button { (button) }
                }
            }
        }
    }
}
