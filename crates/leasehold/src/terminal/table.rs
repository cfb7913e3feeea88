//! Columns of text with no borders, one line a row, so that `grep` and `awk` can read them.

use std::fmt;

use console::{measure_text_width, style};

/// Cells may be coloured. Users' text in them must have been through [`safe`](super::text::safe).
pub struct Table<const COLUMNS: usize> {
    heading: Option<[String; COLUMNS]>,
    rows: Vec<[String; COLUMNS]>,
}

impl<const COLUMNS: usize> Table<COLUMNS> {
    pub fn new(heading: [&str; COLUMNS], rows: impl IntoIterator<Item = [String; COLUMNS]>) -> Self {
        Self { heading: Some(heading.map(|title| style(title).dim().to_string())), ..Self::bare(rows) }
    }

    pub fn bare(rows: impl IntoIterator<Item = [String; COLUMNS]>) -> Self {
        Self { heading: None, rows: rows.into_iter().collect() }
    }
}

impl<const COLUMNS: usize> fmt::Display for Table<COLUMNS> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = || self.heading.iter().chain(&self.rows);
        let widths: [usize; COLUMNS] = std::array::from_fn(|column| {
            lines().map(|cells| measure_text_width(&cells[column])).max().unwrap_or(0)
        });
        for cells in lines() {
            let mut line = String::new();
            for (cell, width) in cells.iter().zip(widths) {
                line.push_str(cell);
                line.push_str(&" ".repeat(width - measure_text_width(cell) + 2));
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
}
