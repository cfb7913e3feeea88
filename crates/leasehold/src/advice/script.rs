//! A rough reading of a shell script, which is enough for a warning.

use leasehold_model::interpreter;

/// Whether a shell would run several commands of this script, whatever becomes of the earlier ones.
pub fn goes_on_after_a_failure(script: &str, shell: Option<&str>) -> bool {
    let words = || interpreter(script, shell).unwrap_or("sh").split_whitespace();
    let is_shell =
        |word: &str| matches!(word.rsplit('/').next(), Some("sh" | "bash" | "dash" | "ash" | "ksh" | "zsh"));
    // `set +e` shows that the author knows.
    let is_errexit = |word: &str| {
        word == "errexit" || (word.starts_with(['-', '+']) && !word.starts_with("--") && word.contains('e'))
    };
    let sets_it = |command: &str| {
        let mut words = command.split_whitespace();
        words.next() == Some("set") && words.any(is_errexit)
    };
    words().any(is_shell)
        && !words().any(is_errexit)
        && !script.split(['\n', ';']).any(sets_it)
        && count_commands(script) > 1
}

/// The lines that end a command: those that are not in quotes or a here-document, do not go on in the next,
/// and do more than open or close a block.
fn count_commands(script: &str) -> usize {
    let (mut count, mut quote, mut lines) = (0, None, script.lines());
    while let Some(line) = lines.next() {
        let code = code_of(line, &mut quote);
        if let Some((_, rest)) =
            code.split_once("<<").filter(|(_, rest)| !rest.starts_with('<') && quote.is_none())
        {
            let end = rest.trim_start_matches('-').split_whitespace().next().unwrap_or_default();
            lines.find(|line| line.trim() == end.trim_matches(['\'', '"']));
        }
        let last = code.split_whitespace().last();
        let is_structure =
            matches!(last, Some("then" | "else" | "fi" | "do" | "done" | "in" | "esac" | "{" | "}"));
        let is_alone = code.split_whitespace().count() == 1;
        let opens = matches!(last, Some("then" | "do" | "in" | "{"));
        let goes_on = quote.is_some() || code.ends_with(['\\', '|']) || code.ends_with("&&");
        count += usize::from(last.is_some() && !goes_on && !(is_structure && (is_alone || opens)));
    }
    count
}

/// A line without its comment. `quote` is the mark that is open, before the line and after it.
fn code_of<'a>(line: &'a str, quote: &mut Option<char>) -> &'a str {
    let (mut characters, mut before) = (line.char_indices(), ' ');
    while let Some((at, character)) = characters.next() {
        match (*quote, character) {
            (None | Some('"'), '\\') => drop(characters.next()),
            (None, '\'' | '"') => *quote = Some(character),
            (None, '#') if before.is_whitespace() => return line[..at].trim(),
            (Some(open), _) if open == character => *quote = None,
            _ => {}
        }
        before = character;
    }
    line.trim()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_several_unguarded_commands_of_a_shell_go_on() {
        for (script, shell, goes_on) in [
            ("make\nmake test", None, true),
            ("#!/bin/bash\nmake # don't\nmake test", None, true),
            ("make\nmake test", Some("bash -o pipefail"), true),
            ("cat <<END\ndon't\nEND\nmake", None, true),
            ("make\nmake test", Some("bash -euo pipefail"), false),
            ("#!/bin/sh -e\nmake\nmake test", None, false),
            ("#!/usr/bin/env python3\nprint(1)\nprint(2)", None, false),
            ("set -eu\nmake\nmake test", None, false),
            ("set +e\nmake\nmake test", None, false),
            ("# builds\n\nmake \\\n  all &&\n  make test |\n  tee log\n", None, false),
            ("awk '{\n print\n print\n}' file", None, false),
            ("python3 - <<'END'\nprint(1)\nprint(2)\nEND", None, false),
            ("if [ -e x ]; then\n  make\nfi", None, false),
        ] {
            assert_eq!(goes_on_after_a_failure(script, shell), goes_on, "{script}");
        }
    }
}
