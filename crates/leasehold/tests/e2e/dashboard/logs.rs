//! What a task's page makes of its log.

use serde_json::{Value, json};

use super::{assert_shows, open, report, site, take};
use crate::{cluster, patient};

const TEXT: &str = "document.querySelector('.log').textContent";

#[test]
fn a_progress_bar_is_redrawn_in_place_and_pushes_nothing_out() {
    let Some((_cluster, server, api, mut browser)) = site() else { return };
    let (id, bar) = (api.submit(json!({"kind": "k"})), "#".repeat(100));
    let token = take(&api);
    let frames: String = (1..=3000).map(|nth| format!("\r{nth} {bar}")).collect();
    report(&api, "log", &token, json!({"text": format!("real\n{frames}")}));
    open(&mut browser, &server, &format!("/ui/tasks/{id}"));
    assert!(browser.eval(TEXT) == format!("real\n3000 {bar}"));
    for (text, shown) in [("\rnearly", "real\nnearly"), ("\rdone\nafter\n", "real\ndone\nafter\n")] {
        report(&api, "log", &token, json!({"text": text}));
        browser.wait_until(&format!("{TEXT} == {}", json!(shown)));
    }
}

/// What keeps a page quick is that new text has only a small block laid out again.
#[test]
fn a_long_log_is_kept_in_small_blocks_and_followed_to_its_end() {
    let Some((_cluster, server, api, mut browser)) = site() else { return };
    let id = api.submit(json!({"kind": "k"}));
    let token = take(&api);
    open(&mut browser, &server, &format!("/ui/tasks/{id}"));
    let lines = "これは日本語のログの一行です。処理は順調に進んでいます。\n".repeat(3000);
    let mut whole = String::new();
    for (nth, text) in [lines.clone(), "🙂a".repeat(20_000), lines].into_iter().enumerate() {
        let text = format!("{text}\nend {nth}\n");
        report(&api, "log", &token, json!({"text": text}));
        browser.wait_for_text(".log", &format!("end {nth}"));
        whole += &text;
    }
    assert!(browser.eval(TEXT) == whole);
    let is_small = "(block) => block instanceof Element
        && block.textContent.length < 20000 && block.textContent.isWellFormed()";
    assert_eq!(
        browser.eval(&format!("[...document.querySelector('.log').childNodes].every({is_small})")),
        true
    );
    browser.wait_until(
        "((log) => log.scrollHeight - log.scrollTop - log.clientHeight < 24)(document.querySelector('.log'))",
    );

    for nth in 3..7 {
        report(
            &api,
            "log",
            &token,
            json!({"text": format!("{}end {nth}\n", "a plain line\n".repeat(20_000))}),
        );
        browser.wait_for_text(".log", &format!("end {nth}"));
    }
    assert_eq!(
        browser.eval(&format!("{TEXT}.length <= 1e6 && !!document.querySelector('[data-cut]')")),
        true
    );
    assert_eq!(browser.errors(), [""; 0]);
}

#[test]
fn a_page_has_the_end_of_a_log_and_an_update_what_follows() {
    let cluster = cluster();
    let server = cluster.server(&patient(&[]));
    let api = server.api();
    let id = api.submit(json!({"kind": "k"}));
    let token = take(&api);
    let text = format!("first{}\u{1b}[31mred\n", ".".repeat(300_000));
    report(&api, "log", &token, json!({"text": text}));
    let from = format!("data-from=\"{}\"", text.len());
    assert!(
        !assert_shows(&api, &format!("/ui/tasks/{id}"), &["...red\n", "data-cut", &from]).contains("first.")
    );
    report(&api, "log", &token, json!({"text": "more\nhalf"}));
    let update: Value = api.get(&format!("/ui/tasks/{id}/logs?attempt=1&from={}", text.len()));
    assert_eq!(update, json!({"cut": false, "settled": "more\n", "open": "half", "next": text.len() + 5}));
}
