//! Writing the results into the manual.

use std::fs;

use anyhow::{Context, Result};

use super::results::Results;
use super::{chart, summary, tables, targets};
use crate::workspace;

/// The line that ends a part.
const END: &str = "<!-- to here -->\n";

/// Each part's page, its name in the line that starts it, and what renders it.
type Part = (&'static str, &'static str, fn(&Results) -> String);

const PARTS: &[Part] = &[
    ("performance.md", "the summary", summary::render),
    ("benchmark-results.md", "the tables", |results| tables::render(results, |_| true)),
    ("benchmark-results.md", "the targets", |results| targets::render(results, |_| true)),
];

pub(super) fn publish(results: &Results) -> Result<()> {
    let docs = workspace::root().join("docs");
    for (page, part, render) in PARTS {
        let path = docs.join(page);
        fs::write(&path, replace(&fs::read_to_string(&path)?, part, &render(results))?)?;
    }
    Ok(fs::write(docs.join("performance.svg"), chart::render(results))?)
}

fn replace(page: &str, part: &str, text: &str) -> Result<String> {
    let start = format!("<!-- `cargo xtask bench --publish` writes {part} from here -->\n");
    let (before, rest) =
        page.split_once(&start).with_context(|| format!("the page lacks {start}"))?;
    let (_, after) = rest.split_once(END).with_context(|| format!("nothing ends {start}"))?;
    Ok(format!("{before}{start}\n{text}\n{END}{after}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_part_has_a_place_that_a_later_run_finds_again() {
        for (page, part, _) in PARTS {
            let page = fs::read_to_string(workspace::root().join("docs").join(page)).unwrap();
            let page = replace(&replace(&page, part, "<old>").unwrap(), part, "<new>").unwrap();
            assert!(page.contains("<new>") && !page.contains("<old>"), "{part}");
        }
    }
}
