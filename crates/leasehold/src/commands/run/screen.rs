//! Where a run says how it is going: stderr, with a part that is redrawn if that is a terminal.

use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use console::{Term, style};

use crate::terminal::note;

const BAR_COLUMNS: u64 = 20;
/// Erases from the start of the cursor's line to the end of the screen.
const ERASE: &str = "\r\x1b[J";

/// The cursor rests at the top of the live part, so an echoed `^C` or a warning cannot shift what is erased.
pub struct Screen {
    terminal: Option<Term>,
    drawn: AtomicBool,
}

impl Screen {
    pub fn new() -> Self {
        let terminal = Some(Term::stderr()).filter(|terminal| terminal.is_term() && !console::is_dumb());
        Self { terminal, drawn: AtomicBool::new(false) }
    }

    pub fn is_live(&self) -> bool {
        self.terminal.is_some()
    }

    /// Adds a line that stays. The live part returns at the next drawing.
    pub fn note(&self, line: impl Display) {
        self.clear();
        note(line);
    }

    /// Redraws the live part: a bar with its caption, and as many lines under it as fit.
    pub fn draw(&self, done: u64, total: u64, caption: &str, lines: &str) {
        let Some(terminal) = &self.terminal else { return };
        let (rows, columns) = terminal.size();
        let filled = (done * BAR_COLUMNS).checked_div(total).unwrap_or(0).min(BAR_COLUMNS);
        let full = style("━".repeat(filled as usize)).for_stderr().green();
        let empty = style("─".repeat((BAR_COLUMNS - filled) as usize)).for_stderr().dim();
        let bar = format!("{full}{empty} {caption}");
        let lines = [bar.as_str()].into_iter().chain(lines.lines());
        let fitting: Vec<_> = (lines.take(usize::from(rows).saturating_sub(2).max(1)))
            .map(|line| console::truncate_str(line, usize::from(columns).saturating_sub(1).max(4), "..."))
            .collect();
        let _ = terminal.write_str(&format!("{ERASE}\n{}\r\x1b[{}A", fitting.join("\n"), fitting.len()));
        self.drawn.store(true, Relaxed);
    }

    /// Breaks text between words, so that none of it is cut off in the live part.
    pub fn wrap(&self, text: &str) -> String {
        let columns = self.terminal.as_ref().map_or(u16::MAX, |terminal| terminal.size().1).into();
        let mut wrapped = String::new();
        for line in text.lines() {
            let mut used = 0;
            for word in line.split_inclusive(' ') {
                let width = console::measure_text_width(word);
                if used > 0 && used + width >= columns {
                    wrapped.push('\n');
                    used = 0;
                }
                wrapped.push_str(word);
                used += width;
            }
            wrapped.push('\n');
        }
        wrapped
    }

    /// Takes the live part away.
    pub fn clear(&self) {
        if let Some(terminal) = self.terminal.as_ref().filter(|_| self.drawn.swap(false, Relaxed)) {
            let _ = terminal.write_str(ERASE);
        }
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.clear();
    }
}
