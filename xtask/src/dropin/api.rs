//! `cargo xtask api`: compares the public items of rdkafka and of the drop-in.

use anyhow::{Result, ensure};

use super::{UPSTREAM_VERSION, dropin_dir};
use crate::scratch::Scratch;
use crate::surface::Documented;

/// Fewer than this means that rustdoc's format has changed, and that items are being missed.
const FEWEST_ITEMS: usize = 2000;

pub(crate) fn run() -> Result<()> {
    let features = "default-features = false, features = [\"naive-runtime\", \"tokio\"]";
    let tables = format!(
        "[dependencies]\nrdkafka = {{ version = \"={UPSTREAM_VERSION}\", {features} }}\n\
         milena-rdkafka = {{ path = {:?}, {features} }}\n",
        dropin_dir()
    );
    let scratch = Scratch::new("api", &tables)?;
    let documented = Documented::new(&scratch, &["rdkafka", "rdkafka-sys", "milena-rdkafka"])?;
    let (real, ours) = (documented.surface("rdkafka")?, documented.surface("milena-rdkafka")?);
    ensure!(real.0.len() >= FEWEST_ITEMS, "found only {} items in rdkafka", real.0.len());

    let (mut same, mut raw, mut faults) = (0, Vec::new(), 0);
    for (item, shape) in &real.0 {
        match ours.0.get(item) {
            Some(ours) if ours == shape => same += 1,
            _ if is_raw_c(item, shape) => raw.push(item.trim_start_matches("crate::")),
            found => {
                faults += 1;
                match found {
                    Some(ours) => {
                        println!("differs  {item}\n  rdkafka: {shape}\n  drop-in: {ours}")
                    }
                    None => println!("missing  {item}  {shape}"),
                }
            }
        }
    }
    println!("raw C, and so left out: the content of `bindings`, {}", raw.join(", "));
    println!("{same} items are the same, {} are raw C, {faults} are missing or differ", raw.len());
    ensure!(faults == 0, "the drop-in lacks part of rdkafka's interface");
    Ok(())
}

/// An alias of one of librdkafka's structs, a method that gives a pointer to one, or the unit
/// struct whose address rdkafka takes for such a pointer. Building that one and using it crashes.
fn is_raw_c(item: &str, shape: &str) -> bool {
    let is_alias = item.starts_with("crate::types::") && shape.starts_with("type = rd_kafka_");
    let is_disguised = item == "crate::message::BorrowedHeaders in full";
    is_alias || is_disguised || shape.contains("-> *mut rd_kafka_")
}
