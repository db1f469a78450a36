//! Holds the consumer's source to its layers.

use std::fs;
use std::path::{Path, PathBuf};

/// Each may use only those after it.
const FOLDERS: [&str; 6] = ["api", "tasks", "core", "group", "assignor", "batch"];

/// Every file of a folder that is not a test, with its code: no comments, and no tests at its end.
fn sources(folder: &Path) -> Vec<(PathBuf, String)> {
    let mut found = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.file_stem().is_some_and(|name| name == "tests") {
            continue;
        }
        if path.is_dir() {
            found.extend(sources(&path));
            continue;
        }
        let text = fs::read_to_string(&path).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
        found.push((path, code.filter(|line| !line.trim_start().starts_with("//")).collect()));
    }
    assert!(!found.is_empty(), "{} is empty", folder.display());
    found
}

fn assert_never_says(folder: &str, words: &[String]) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/consumer");
    for (path, code) in sources(&root.join(folder)) {
        let found: Vec<_> = words.iter().filter(|word| code.contains(*word)).collect();
        assert!(found.is_empty(), "{} has {found:?}", path.display());
    }
}

#[test]
fn no_folder_imports_one_above_it() {
    for (index, folder) in FOLDERS.iter().enumerate() {
        let paths = |above| [format!("consumer::{above}::"), format!("super::{above}::")];
        let mut words: Vec<_> = FOLDERS[..index].iter().flat_map(paths).collect();
        // The assignors have a module named `group` of their own.
        words.retain(|word| (*folder, word.as_str()) != ("assignor", "super::group::"));
        // The re-exports would hide which folder an item comes from.
        words.extend(('A'..='Z').chain(['{']).map(|first| format!("crate::consumer::{first}")));
        assert_never_says(folder, &words);
    }
}

#[test]
fn the_core_spawns_nothing_reads_no_clock_and_neither_logs_nor_wakes() {
    let words = [
        "spawn",
        "async ",
        "Instant::now",
        ".elapsed()",
        "tracing::",
        "Cluster,",
        "Cluster}",
        "Cluster;",
        "Notify",
        ".wake()",
        "wake_by_ref",
        "copy_from_slice",
        "Mutex",
    ];
    assert_never_says("core", &words.map(str::to_owned));
}
