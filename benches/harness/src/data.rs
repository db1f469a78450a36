//! The records of a benchmark, and the proof that they all arrived.

use std::path::Path;
use std::{fs, iter};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;

/// Several batches' worth, so that no codec sees a value twice in one batch.
const CORPUS_BYTES: usize = 1024 * 1024;

const WORDS: &[&str] = &[
    "order",
    "paid",
    "refund",
    "basket",
    "express",
    "gift",
    "voucher",
    "warehouse",
    "courier",
    "invoice",
    "delayed",
    "north",
    "retail",
    "mobile",
    "card",
    "returned",
];

/// A key and a value.
pub type Record = ([u8; 8], &'static [u8]);

/// The key of the record with this number.
#[inline]
pub fn key(number: u64) -> [u8; 8] {
    number.to_be_bytes()
}

/// The values that a producer sends, over and over.
pub struct Corpus {
    values: Vec<String>,
}

impl Corpus {
    /// JSON events of exactly `size` bytes, or of the least that holds an event. Always the same.
    pub fn generate(size: usize) -> Self {
        let mut rng = Rng::with_seed(1);
        let count = CORPUS_BYTES.div_ceil(size);
        Self { values: iter::repeat_with(|| event(&mut rng, size)).take(count).collect() }
    }

    /// Reads what [`save`](Self::save) wrote.
    pub fn load(path: &Path) -> Result<Self> {
        let text =
            fs::read_to_string(path).with_context(|| format!("reading {}", path.display()))?;
        ensure!(!text.is_empty(), "{} is empty", path.display());
        Ok(Self { values: text.lines().map(str::to_owned).collect() })
    }

    /// Writes one value on each line.
    pub fn save(&self, path: &Path) -> Result<()> {
        fs::write(path, self.values.join("\n"))
            .with_context(|| format!("writing {}", path.display()))
    }

    /// The keys and values of the first `count` records.
    pub fn records(&self, count: u64) -> impl Iterator<Item = ([u8; 8], &[u8])> {
        (0..count).map(key).zip(self.values.iter().map(String::as_bytes).cycle())
    }

    /// The record with this number.
    #[inline]
    pub fn record(&self, number: u64) -> ([u8; 8], &[u8]) {
        (key(number), self.values[number as usize % self.values.len()].as_bytes())
    }

    /// What a reader of the first `count` records must end with.
    pub fn tally(&self, count: u64) -> Tally {
        let mut tally = Tally::default();
        self.records(count).for_each(|(key, value)| tally.add(&key, value));
        tally
    }
}

fn event(rng: &mut Rng, size: usize) -> String {
    const END: &str = "\"}";
    let word = |rng: &mut Rng| WORDS[rng.usize(..WORDS.len())];
    let mut json = format!(
        r#"{{"id":"{:012x}","user":{},"type":"{}","items":["#,
        rng.u64(..1 << 48),
        rng.u32(..1_000_000),
        word(rng),
    );
    while json.len() + 90 < size {
        let (sku, quantity, cents) = (rng.u32(..100_000), rng.u8(1..10), rng.u32(..50_000));
        json += &format!(r#"{{"sku":"{}-{sku}","qty":{quantity},"cents":{cents}}},"#, word(rng));
    }
    json.truncate(json.trim_end_matches(',').len());
    json += r#"],"note":""#;
    let length = size.saturating_sub(END.len()).max(json.len());
    while json.len() < length {
        json = json + word(rng) + " ";
    }
    json.truncate(length);
    json + END
}

/// A count of records and a checksum of all their bytes, whatever order they came in.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    /// How many were added.
    pub records: u64,
    /// It is kept cheap, because its cost is in every client's figure.
    pub checksum: u64,
}

impl Tally {
    /// A producer's, which is only a count.
    pub fn acknowledged(records: u64) -> Self {
        Self { records, checksum: 0 }
    }

    /// Adds one record.
    #[inline]
    pub fn add(&mut self, key: &[u8], value: &[u8]) {
        // A product, so that swapping values between keys changes the sum.
        let digest = (sum_of_words(key).swap_bytes() << 1 | 1).wrapping_mul(sum_of_words(value));
        self.checksum = self.checksum.wrapping_add(digest.rotate_left(29) ^ digest);
        self.records += 1;
    }
}

#[inline]
fn sum_of_words(bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks();
    let rest = rest.iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
    words.iter().map(|&word| u64::from_le_bytes(word)).fold(rest, u64::wrapping_add)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tally(records: &[(u64, &str)]) -> Tally {
        let mut tally = Tally::default();
        records.iter().for_each(|(number, value)| tally.add(&key(*number), value.as_bytes()));
        tally
    }

    #[test]
    fn values_are_json_of_the_size_asked_for() {
        for size in [100, 1000] {
            for value in Corpus::generate(size).values {
                assert_eq!(value.len(), size);
                serde_json::from_str::<serde_json::Value>(&value).unwrap();
            }
        }
    }

    #[test]
    fn the_checksum_ignores_order_and_notices_damage() {
        let right = tally(&[(0, "first value"), (1, "second value")]);
        assert_eq!(tally(&[(1, "second value"), (0, "first value")]), right);
        assert_ne!(tally(&[(0, "second value"), (1, "first value")]), right);
        assert_ne!(tally(&[(0, "first value"), (0, "first value")]), right);
        assert_ne!(tally(&[(0, "first value"), (1, "second valuE")]), right);
    }
}
