//! Columns of text. What the cells hold was chosen by other people, so it is escaped.

use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use crate::escape;

/// How wide a cell may make a column that is [`overflowing`](Table::overflowing).
const WIDEST: usize = 40;

pub(crate) struct Table {
    /// The first is the heading.
    rows: Vec<Vec<String>>,
    overflowing: Option<usize>,
}

impl Table {
    /// A row for each object, under a heading made from the field names.
    pub(crate) fn of(fields: &[&str], objects: &[Value]) -> Self {
        let heading = fields.iter().map(|field| heading(field)).collect();
        let rows = objects.iter().map(|object| fields.iter().map(|f| cell(&object[f])).collect());
        Self { rows: std::iter::once(heading).chain(rows).collect(), overflowing: None }
    }

    /// A long cell of this field pushes the rest of its own row aside, and leaves the other rows
    /// narrow. The last column has no need of that, since it is not padded.
    pub(crate) fn overflowing(self, field: &str) -> Self {
        Self { overflowing: self.rows[0].iter().position(|it| *it == heading(field)), ..self }
    }

    pub(crate) fn render(&self) -> Vec<u8> {
        let widths: Vec<usize> = (0..self.rows[0].len()).map(|it| self.width_of(it)).collect();
        let mut output = Vec::new();
        for row in &self.rows {
            let mut padding = 0;
            for (cell, width) in row.iter().zip(&widths) {
                output.extend(std::iter::repeat_n(b' ', padding).chain(cell.bytes()));
                padding = width.saturating_sub(cell.width()) + 2;
            }
            output.push(b'\n');
        }
        output
    }

    /// In a terminal's columns, of which a character may take none, one or two.
    fn width_of(&self, column: usize) -> usize {
        let widths = self.rows.iter().map(|row| row[column].width());
        let counts = |width: &usize| self.overflowing != Some(column) || *width <= WIDEST;
        widths.filter(counts).max().unwrap_or(0)
    }
}

fn heading(field: &str) -> String {
    field.to_uppercase().replace('_', "-")
}

/// Never empty, so that a script can split a row at its spaces.
fn cell(value: &Value) -> String {
    let text = match value {
        Value::Null => String::new(),
        Value::String(text) => one_line(text),
        Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    };
    if text.is_empty() { "-".to_owned() } else { text }
}

fn one_line(text: &str) -> String {
    let mut escaped = Vec::new();
    escape::for_terminal(&mut escaped, text.as_bytes());
    String::from_utf8_lossy(&escaped).replace('\n', "\\n").replace('\t', "\\t")
}

pub(crate) fn line(text: &str) -> Vec<u8> {
    (one_line(text) + "\n").into_bytes()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn table(cells: &[&str]) -> Table {
        Table::of(
            &["name", "n"],
            &Vec::from_iter(cells.iter().map(|it| json!({"name": it, "n": 1}))),
        )
    }

    #[test]
    fn wide_and_combining_characters_line_up() {
        let expected = "NAME    N\n注文票  1\ne\u{301}       1\n🚀      1\n";
        assert_eq!(table(&["注文票", "e\u{301}", "🚀"]).render(), expected.as_bytes());
    }

    #[test]
    fn a_long_cell_may_overflow_in_its_own_row() {
        let long = "x".repeat(100);
        let expected = format!("NAME   N\n{long}  1\nshort  1\n");
        assert_eq!(table(&[&long, "short"]).overflowing("name").render(), expected.as_bytes());
    }
}
