//! Columns of text with no borders, one line a row, so that `grep` and `awk` can read them.

use std::fmt;

use console::{Term, measure_text_width, style, truncate_str};

const GAP: usize = 2;
/// Columns are dropped before any is cut to less than the first of these, and none is cut to less than the second.
const COMFORTABLE: usize = 32;
const NARROWEST: usize = 16;

/// Cells may be coloured. Users' text in them must have been through [`safe`](super::text::safe).
///
/// One with a heading is fitted to the terminal, if stdout is one. A pipe gets all of it.
pub struct Table<const COLUMNS: usize> {
    heading: Option<[&'static str; COLUMNS]>,
    rows: Vec<[String; COLUMNS]>,
    dispensable: &'static [&'static str],
    room: usize,
}

impl<const COLUMNS: usize> Table<COLUMNS> {
    pub fn new(heading: [&'static str; COLUMNS], rows: impl IntoIterator<Item = [String; COLUMNS]>) -> Self {
        let room = Term::stdout().size_checked().map_or(usize::MAX, |(_, columns)| columns.into());
        Self { heading: Some(heading), room, ..Self::bare(rows) }
    }

    pub fn bare(rows: impl IntoIterator<Item = [String; COLUMNS]>) -> Self {
        Self { heading: None, rows: rows.into_iter().collect(), dispensable: &[], room: usize::MAX }
    }

    /// Names the columns that a narrow terminal does without, the least useful first.
    pub fn dispensing_with(self, dispensable: &'static [&'static str]) -> Self {
        Self { dispensable, ..self }
    }

    /// Whether the last column has no title. It holds remarks, which go on a line of their own rather than be cut.
    fn has_remarks(&self) -> bool {
        self.heading.is_some_and(|heading| heading[COLUMNS - 1].is_empty())
    }

    /// The width of each column, or nothing for one that is dropped.
    fn widths(&self) -> [Option<usize>; COLUMNS] {
        let mut widths = std::array::from_fn(|column| {
            let cells = self.rows.iter().map(|cells| measure_text_width(&cells[column]));
            cells.chain(self.heading.map(|heading| heading[column].len())).max()
        });
        if self.has_remarks() {
            widths[COLUMNS - 1] = None;
        }
        let fits = |widths: &[Option<usize>; COLUMNS], most: usize| {
            widths.iter().flatten().map(|width| most.min(*width) + GAP).sum::<usize>().saturating_sub(GAP)
                <= self.room
        };
        for title in self.dispensable {
            if !fits(&widths, COMFORTABLE)
                && let Some(column) = self.heading.iter().flatten().position(|known| known == title)
            {
                widths[column] = None;
            }
        }
        let widest = widths.iter().flatten().copied().max().unwrap_or(0);
        let most = (NARROWEST..=widest).rfind(|most| fits(&widths, *most)).unwrap_or(NARROWEST);
        widths.map(|width| width.map(|width| width.min(most)))
    }
}

/// Cuts the middle out of plain text, since names that begin alike often differ in their ends.
fn cut(cell: &str, width: usize) -> String {
    if measure_text_width(cell) <= width {
        return cell.into();
    }
    let plain = console::strip_ansi_codes(cell);
    let start = truncate_str(&plain, width / 2 + 1, "...");
    let left = width - measure_text_width(&start);
    let ends = plain.char_indices().rev().map(|(at, _)| &plain[at..]);
    format!("{start}{}", ends.take_while(|end| measure_text_width(end) <= left).last().unwrap_or_default())
}

impl<const COLUMNS: usize> fmt::Display for Table<COLUMNS> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widths = self.widths();
        let heading = self.heading.map(|heading| heading.map(|title| style(title).dim().to_string()));
        for cells in heading.iter().chain(&self.rows) {
            let mut line = String::new();
            for (cell, width) in cells.iter().zip(widths) {
                let Some(width) = width else { continue };
                let cell = cut(cell, width);
                line.push_str(&cell);
                line.push_str(&" ".repeat(width - measure_text_width(&cell) + GAP));
            }
            let remark = if self.has_remarks() { cells[COLUMNS - 1].as_str() } else { "" };
            if measure_text_width(&line) + measure_text_width(remark) <= self.room {
                line.push_str(remark);
            } else if measure_text_width(remark) > 0 {
                line = format!("{}\n    {remark}", line.trim_end());
            }
            writeln!(f, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_under_wide_characters_and_colours() {
        let rows = [["日本", "a"], ["\x1b[31mx\x1b[0m", "b"], ["long1", ""]];
        let table = Table::bare(rows.map(|row| row.map(String::from)));
        assert_eq!(table.to_string(), "日本   a\n\x1b[31mx\x1b[0m      b\nlong1\n");
    }

    #[test]
    fn a_remark_that_does_not_fit_has_a_line_of_its_own() {
        let rows = [["a", "short"], ["b", "a remark of some length"]].map(|row| row.map(String::from));
        let shown = Table { room: 20, ..Table::new(["ID", ""], rows) }.to_string();
        assert_eq!(console::strip_ansi_codes(&shown), "ID\na   short\nb\n    a remark of some length\n");
    }

    #[test]
    fn a_narrow_terminal_loses_dispensable_columns_and_then_the_middle_of_long_cells() {
        let row = ["t1-4qz0ke", "default", "integration-test-on-a-long-named-platform-shard-07"];
        let shown = |room| {
            let table =
                Table::new(["ID", "QUEUE", "TASK"], [row.map(String::from)]).dispensing_with(&["QUEUE"]);
            console::strip_ansi_codes(&Table { room, ..table }.to_string()).lines().last().unwrap().to_owned()
        };
        assert_eq!(shown(70), row.join("  "));
        assert_eq!(shown(52), "t1-4qz0ke  default  integration-te...atform-shard-07");
        assert_eq!(shown(31), "t1-4qz0ke  integrat...-shard-07");
    }
}
