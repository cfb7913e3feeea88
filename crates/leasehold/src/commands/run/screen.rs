//! Where a run says how it is going: stderr, with a part that is redrawn if that is a terminal.

use std::fmt::Display;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use console::Term;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::terminal::note;

const TEMPLATE: &str = "{spinner:.cyan} {bar:20.green/dim} {msg}";
/// What the spinner and the bar take of their line.
const BAR_COLUMNS: usize = 24;
const SPIN: Duration = Duration::from_millis(100);

pub struct Screen {
    terminal: Option<Term>,
    bar: Mutex<Option<ProgressBar>>,
}

impl Screen {
    pub fn new() -> Self {
        let terminal = Some(Term::stderr()).filter(|terminal| terminal.is_term() && !console::is_dumb());
        Self { terminal, bar: Mutex::default() }
    }

    pub fn is_live(&self) -> bool {
        self.terminal.is_some()
    }

    /// Adds a line that stays.
    pub fn note(&self, line: impl Display) {
        match &*self.bar.lock().unwrap_or_else(PoisonError::into_inner) {
            Some(bar) => bar.suspend(|| note(line)),
            None => note(line),
        }
    }

    /// As [`Self::note`], after the terminal has echoed a `^C`.
    pub fn note_interrupt(&self, line: &str) {
        if let Some(terminal) = &self.terminal {
            let _ = terminal.clear_line();
        }
        self.note(line);
    }

    /// Redraws the live part: a bar with its caption, and as many lines under it as fit.
    pub fn draw(&self, done: u64, total: u64, caption: &str, lines: &str) {
        let Some(terminal) = &self.terminal else { return };
        let (rows, columns) = terminal.size();
        let fit = |line: &str, taken: usize| {
            console::truncate_str(line, usize::from(columns).saturating_sub(taken).max(4), "...").into_owned()
        };
        let lines = lines.lines().take(usize::from(rows).saturating_sub(3)).map(|line| fit(line, 1));
        let message: Vec<_> = [fit(caption, BAR_COLUMNS)].into_iter().chain(lines).collect();
        let mut bar = self.bar.lock().unwrap_or_else(PoisonError::into_inner);
        let bar = bar.get_or_insert_with(|| {
            let style =
                ProgressStyle::with_template(TEMPLATE).expect("the template is valid").progress_chars("━╸─");
            let bar = ProgressBar::new(total).with_style(style).with_finish(ProgressFinish::AndClear);
            bar.enable_steady_tick(SPIN);
            bar
        });
        bar.set_length(total);
        bar.set_position(done);
        // The empty last line keeps the cursor, and so an echoed `^C`, off the lines that are redrawn.
        bar.set_message(message.join("\n") + "\n");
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

    /// Takes the live part away, as dropping the screen does too.
    pub fn clear(&self) {
        self.bar.lock().unwrap_or_else(PoisonError::into_inner).take();
    }
}
