//! Turns the pages in `docs/` into the modules of `milena::manual`, which only rustdoc compiles.
//!
//! The pages must also read well as plain files, so they cannot hold rustdoc's hidden lines or its
//! kind of link. Both are added here.

use std::path::Path;
use std::{env, fs, io};

/// The folders with pages, and how the names of their modules begin.
const FOLDERS: [(&str, &str); 2] = [("docs", ""), ("docs/command", "command_")];

/// The examples of this page need `milena-registry`, so that crate tests them. Were it a
/// development dependency here, the quick start would have to build it.
const TESTED_ELSEWHERE: &str = "registry";

/// An example that is no whole program is compiled in a function with the variables it speaks of.
const BEFORE_A_FRAGMENT: &str = "\
```no_run
# use manual_context::*;
# async fn fragment(given: Given) -> Result<(), Box<dyn std::error::Error>> {
# let Given { kafka, producer, consumer, transaction, record, row, events, database, mut work, .. } = given;
# let (id, millis, password) = (7, 0, \"\");
# let _ = {
";
const AFTER_A_FRAGMENT: &str = "# };\n# Ok(()) }\n";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=docs");
    let mut modules = String::new();
    for (folder, prefix) in FOLDERS {
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            let file = path.file_name().unwrap_or_default().to_string_lossy();
            let Some(page) = file.strip_suffix(".md") else { continue };
            if page == TESTED_ELSEWHERE {
                modules += "#[cfg(not(doctest))]\n";
            }
            let text = for_rustdoc(&fs::read_to_string(&path)?, prefix);
            modules += &format!("#[doc = {text:?}]\npub mod {} {{}}\n", module_of(page, prefix));
        }
    }
    fs::write(Path::new(&env::var_os("OUT_DIR").unwrap_or_default()).join("manual.rs"), modules)
}

fn for_rustdoc(page: &str, prefix: &str) -> String {
    let (mut text, mut lines) = (String::new(), page.lines());
    while let Some(line) = lines.next() {
        if let Some(language) = line.strip_prefix("```") {
            let code = lines.by_ref().take_while(|line| *line != "```");
            let code: String = code.flat_map(|line| [line, "\n"]).collect();
            text += &if language == "rust" && !code.contains("fn main") {
                format!("{BEFORE_A_FRAGMENT}{code}{AFTER_A_FRAGMENT}```\n")
            } else {
                format!("{line}\n{code}```\n")
            };
        // rustdoc copies no images.
        } else if !line.starts_with("![") {
            text += &with_links_to_modules(line, prefix);
            text.push('\n');
        }
    }
    text
}

/// rustdoc warns of such a link if its page does not exist.
fn with_links_to_modules(line: &str, prefix: &str) -> String {
    let parts = line.split("](").enumerate().map(|(index, part)| match part.split_once(".md") {
        Some((page, rest)) if index > 0 && !page.contains([')', ':']) => {
            format!("crate::manual::{}{rest}", module_of(page, prefix))
        }
        _ => part.to_owned(),
    });
    parts.collect::<Vec<_>>().join("](")
}

/// `page` is a path without `.md`, as seen from the folder that `prefix` belongs to.
fn module_of(page: &str, prefix: &str) -> String {
    let name = page.strip_prefix("../").map_or_else(|| format!("{prefix}{page}"), str::to_owned);
    name.replace(['-', '/'], "_")
}
