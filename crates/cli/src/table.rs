//! Columns of text. What the cells hold was chosen by other people, so it is escaped.

use serde_json::Value;

use crate::escape;

pub(crate) struct Table(Vec<Vec<String>>);

impl Table {
    /// A row for each object, under a heading made from the field names.
    pub(crate) fn of(fields: &[&str], objects: &[Value]) -> Self {
        let heading = fields.iter().map(|field| field.to_uppercase().replace('_', "-")).collect();
        let rows = objects.iter().map(|object| fields.iter().map(|f| cell(&object[f])).collect());
        Self(std::iter::once(heading).chain(rows).collect())
    }

    pub(crate) fn render(&self) -> Vec<u8> {
        let width = |column: usize| self.0.iter().map(|row| row[column].chars().count()).max();
        let widths: Vec<usize> = (0..self.0[0].len()).filter_map(width).collect();
        let mut output = Vec::new();
        for row in &self.0 {
            let padded = row
                .iter()
                .zip(&widths)
                .map(|(cell, width)| cell.clone() + &" ".repeat(width + 2 - cell.chars().count()));
            output.extend(line(padded.collect::<String>().trim_end()));
        }
        output
    }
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
