//! Where a run says how it is going: stderr, with a part that is redrawn if that is a terminal.

use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use console::{Term, style};

use super::note;

const BAR_COLUMNS: u64 = 20;
/// Erases from the start of the cursor's line to the end of the screen.
const ERASE: &str = "\r\x1b[J";

/// The cursor rests at the top of the live part, so an echoed `^C` or a warning cannot shift what is erased. A
/// question stands on that line, with the live part under it.
pub struct Screen {
    terminal: Option<Term>,
    drawn: AtomicBool,
    asking: AtomicBool,
    /// A command's output has the cursor's line, so nothing may be drawn or erased.
    lent: AtomicBool,
}

impl Screen {
    pub fn new() -> Self {
        let terminal = Some(Term::stderr()).filter(|terminal| terminal.is_term() && !console::is_dumb());
        Self { terminal, drawn: false.into(), asking: false.into(), lent: false.into() }
    }

    pub fn is_live(&self) -> bool {
        self.terminal.is_some()
    }

    /// Adds a line that stays. The live part returns at the next drawing.
    pub fn note(&self, line: impl Display) {
        self.take_a_fresh_line();
        note(line);
    }

    fn take_a_fresh_line(&self) {
        self.clear();
        if self.lent.swap(false, Relaxed) && self.is_live() {
            note("");
        }
    }

    /// Makes way for a command's output, until [`Screen::take_back`].
    pub fn lend(&self) {
        self.clear();
        self.lent.store(true, Relaxed);
    }

    /// The output has ended its line.
    pub fn take_back(&self) {
        self.lent.store(false, Relaxed);
    }

    /// Shows a question, with the cursor after it. Whatever else is printed takes it away.
    pub fn ask(&self, question: &str) {
        self.take_a_fresh_line();
        let _ = Term::stderr().write_str(&format!("{} ", style(question).for_stderr().bold()));
        self.asking.store(true, Relaxed);
    }

    pub fn is_asking(&self) -> bool {
        self.asking.load(Relaxed)
    }

    /// The user has ended the question's line, which stays.
    pub fn answered(&self) {
        self.asking.store(false, Relaxed);
        self.clear();
    }

    /// A bar for the live part.
    pub fn bar(done: u64, total: u64) -> String {
        let filled = (done * BAR_COLUMNS).checked_div(total).unwrap_or(0).min(BAR_COLUMNS);
        let full = style("━".repeat(filled as usize)).for_stderr().green();
        let empty = style("─".repeat((BAR_COLUMNS - filled) as usize)).for_stderr().dim();
        format!("{full}{empty}")
    }

    /// Redraws the live part, with as many of these lines as fit.
    pub fn draw(&self, lines: &str) {
        let Some(terminal) = self.terminal.as_ref().filter(|_| !self.lent.load(Relaxed)) else { return };
        let (rows, columns) = terminal.size();
        let fitting: Vec<_> = (lines.lines().take(usize::from(rows).saturating_sub(2).max(1)))
            .map(|line| console::truncate_str(line, usize::from(columns).saturating_sub(1).max(4), "..."))
            .collect();
        let (text, count) = (fitting.join("\n"), fitting.len());
        let drawing = match (self.is_asking(), count) {
            (true, 0) => "\x1b[J".into(),
            // The cursor must come back to its column, and a saved position does not follow a scroll. So it first
            // goes down as far as the lines will, in a way that keeps the column.
            (true, _) => format!("\x1b[J{}\x1b[{count}A\x1b7\n{text}\x1b8", "\x1bD".repeat(count)),
            (false, 0) => return self.clear(),
            (false, _) => format!("{ERASE}\n{text}\r\x1b[{count}A"),
        };
        let _ = terminal.write_str(&drawing);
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

    /// Takes the live part and any question away.
    pub fn clear(&self) {
        let (drawn, asking) = (self.drawn.swap(false, Relaxed), self.asking.swap(false, Relaxed));
        match &self.terminal {
            Some(terminal) if drawn || asking => _ = terminal.write_str(ERASE),
            None if asking => note(""),
            _ => {}
        }
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        self.clear();
    }
}
