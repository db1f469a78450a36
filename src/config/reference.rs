//! The table of properties, as a page for people.

use super::Key;

pub(super) const INTRODUCTION: &str = "\
# Properties

Each row gives Java's name first, where Java has one, and then its other names. Times are in
milliseconds and sizes in bytes. A client takes the properties of every section.
";

/// One section as a Markdown table.
pub(super) fn section<S>(name: &str, keys: &[Key<S>]) -> String {
    let quoted = |text: &str| if text.is_empty() { String::new() } else { format!("`{text}`") };
    let title = name[..1].to_uppercase() + &name[1..];
    let mut table = format!("\n## {title}\n\n| property | default | meaning |\n|---|---|---|\n");
    for key in keys {
        let names: Vec<String> = key.names.iter().map(|name| quoted(name)).collect();
        table += &format!("| {} | {} | {} |\n", names.join(", "), quoted(key.default), key.about);
    }
    table
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use crate::Config;

    #[test]
    fn the_reference_page_is_current() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/properties.md");
        if std::env::var_os("UPDATE_DOCS").is_some() {
            std::fs::write(path, Config::reference()).unwrap();
        }
        let page = std::fs::read_to_string(path).unwrap();
        assert!(page == Config::reference(), "run this test with UPDATE_DOCS=1 to rewrite {path}");
    }

    #[test]
    fn every_property_is_a_doc_alias() {
        fn aliases_under(path: &Path) -> String {
            if path.is_dir() {
                let entries = path.read_dir().unwrap();
                return entries.map(|entry| aliases_under(&entry.unwrap().path())).collect();
            }
            if path.extension().is_none_or(|extension| extension != "rs") {
                return String::new();
            }
            let source = std::fs::read_to_string(path).unwrap();
            let attributes = source.split("#[doc(alias").skip(1);
            attributes.filter_map(|rest| rest.split(']').next()).collect()
        }

        let aliases = aliases_under(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
        let reference = Config::reference();
        let missing: Vec<&str> = reference
            .split("\n## ")
            // The registry's aliases are in its own crate.
            .filter(|section| !section.starts_with("Registry") && !section.starts_with("Ignored"))
            .flat_map(str::lines)
            .filter_map(|row| row.strip_prefix("| `")?.split('`').next())
            // Its method has the same name, which rustc does not allow as an alias.
            .filter(|name| *name != "acks")
            .filter(|name| !aliases.contains(&format!("\"{name}\"")))
            .collect();
        assert!(missing.is_empty(), "add a doc alias to the method, or to `set`, for {missing:?}");
    }
}
