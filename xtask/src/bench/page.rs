//! Writing the results into `docs/performance.md`.

use std::fs;

use anyhow::{Context, Result};

use super::results::Results;
use super::{chart, tables, targets};
use crate::workspace;

/// The lines after which the tables and the targets go, and the line that ends either.
const TABLES: &str = "<!-- `cargo xtask bench --publish` writes from here -->\n";
const TARGETS: &str = "<!-- `cargo xtask bench --publish` writes the targets from here -->\n";
const END: &str = "<!-- to here -->\n";

pub(super) fn publish(results: &Results) -> Result<()> {
    let docs = workspace::root().join("docs");
    let page = fs::read_to_string(docs.join("performance.md"))?;
    let page = replace(&page, TABLES, &tables::render(results, |_| true))?;
    let page = replace(&page, TARGETS, &targets::render(results, |_| true))?;
    fs::write(docs.join("performance.md"), page)?;
    Ok(fs::write(docs.join("performance.svg"), chart::render(results))?)
}

fn replace(page: &str, start: &str, text: &str) -> Result<String> {
    let (before, rest) =
        page.split_once(start).with_context(|| format!("the page lacks {start}"))?;
    let (_, after) = rest.split_once(END).with_context(|| format!("nothing ends {start}"))?;
    Ok(format!("{before}{start}\n{text}\n{END}{after}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_page_has_a_place_for_the_tables_and_then_one_for_the_targets() {
        let page = fs::read_to_string(workspace::root().join("docs/performance.md")).unwrap();
        let page = replace(&page, TARGETS, "<targets>").unwrap();
        let page = replace(&page, TABLES, "<tables>").unwrap();
        assert!(page.find("<tables>").unwrap() < page.find("<targets>").unwrap());
    }
}
