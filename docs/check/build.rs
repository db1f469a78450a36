//! Turns each Rust block of the pages into a doctest. Whole programs run. Fragments only compile,
//! inside a function that has the variables they speak of.

use std::path::Path;
use std::{env, fs, io};

const BEFORE_A_FRAGMENT: &str = "\
use docs_check::*;
async fn fragment(given: Given) -> Result<(), Box<dyn std::error::Error>> {
let Given { kafka, producer, consumer, transaction, record, row, events, database, mut work, .. } = given;
let (id, millis, password) = (7, 0, \"\");
let _ = {";
const AFTER_A_FRAGMENT: &str = "};\nOk(()) }";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=..");
    let mut pages = fs::read_dir("..")?.map(|it| Ok(it?.path())).collect::<io::Result<Vec<_>>>()?;
    pages.retain(|page| page.extension().is_some_and(|extension| extension == "md"));
    pages.sort();

    let mut items = String::new();
    for page in pages {
        let name = page.file_stem().unwrap_or_default().to_string_lossy().replace('-', "_");
        let tests: String =
            fs::read_to_string(&page)?.split("```rust\n").skip(1).map(test).collect();
        items += &format!("#[doc = {tests:?}]\nmod {name} {{}}\n");
    }
    fs::write(Path::new(&env::var_os("OUT_DIR").unwrap_or_default()).join("pages.rs"), items)
}

fn test(from_a_fence: &str) -> String {
    let code = from_a_fence.split("```").next().unwrap_or_default();
    if code.contains("fn main") {
        format!("```\n{code}```\n")
    } else {
        format!("```no_run\n{BEFORE_A_FRAGMENT}\n{code}{AFTER_A_FRAGMENT}\n```\n")
    }
}
