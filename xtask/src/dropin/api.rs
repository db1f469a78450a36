//! `cargo xtask api`: compares the public items of rdkafka and of the drop-in.

use anyhow::{Result, ensure};

use super::dropin_dir;
use super::series::Series;
use crate::scratch::Scratch;
use crate::surface::{Documented, Surface};

/// Fewer than this means that rustdoc's format has changed, and that items are being missed.
const FEWEST_ITEMS: usize = 2000;

const FEATURES: &str = r#"default-features = false, features = ["naive-runtime", "tokio"]"#;

pub(crate) fn run() -> Result<()> {
    let mut faults = 0;
    for series in Series::ALL {
        let real = format!("rdkafka = {{ version = \"={}\", {FEATURES} }}", series.release());
        let real = surface_of("api-real", &real, &["rdkafka", "rdkafka-sys"])?;
        let (package, dir) = match series.is_current() {
            true => ("milena-rdkafka", dropin_dir()),
            false => ("rdkafka", series.facade_dir()),
        };
        let ours = format!("{package} = {{ path = {dir:?}, {FEATURES} }}");
        let ours = surface_of("api", &ours, &[package, "milena-rdkafka-sys"])?;
        faults += compare(series, &real, &ours)?;
    }
    ensure!(faults == 0, "the drop-in lacks part of rdkafka's interface");
    Ok(())
}

/// That of the first package. The others have items that it exports.
fn surface_of(project: &str, dependency: &str, packages: &[&str]) -> Result<Surface> {
    let scratch = Scratch::new(project, &format!("[dependencies]\n{dependency}\n"))?;
    Documented::new(&scratch, packages)?.surface(packages[0])
}

/// Returns how many items are missing or differ.
fn compare(series: Series, real: &Surface, ours: &Surface) -> Result<usize> {
    ensure!(real.0.len() >= FEWEST_ITEMS, "found only {} items in rdkafka", real.0.len());

    let (mut same, mut raw, mut faults) = (0, Vec::new(), 0);
    for (item, shape) in real.items() {
        match ours.0.get(item) {
            Some(ours) if ours.contains(shape) => same += 1,
            _ if is_raw_c(item, shape) => raw.push(item.trim_start_matches("crate::")),
            found => {
                faults += 1;
                match found {
                    Some(ours) => {
                        println!("differs  {item}\n  rdkafka: {shape}\n  drop-in: {ours:?}")
                    }
                    None => println!("missing  {item}  {shape}"),
                }
            }
        }
    }
    if series == Series::NEWEST {
        println!("raw C, and so left out: the content of `bindings`, {}", raw.join(", "));
    }
    let raw = raw.len();
    println!(
        "{series}: {same} items are the same, {raw} are raw C, {faults} are missing or differ"
    );
    Ok(faults)
}

/// An alias of one of librdkafka's structs, a method that gives a pointer to one, or the unit
/// struct whose address rdkafka takes for such a pointer. Building that one and using it crashes.
fn is_raw_c(item: &str, shape: &str) -> bool {
    let is_alias = item.starts_with("crate::types::") && shape.starts_with("type = rd_kafka_");
    let is_disguised = item == "crate::message::BorrowedHeaders in full";
    is_alias || is_disguised || shape.contains("-> *mut rd_kafka_")
}
