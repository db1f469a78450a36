//! Writes each record's value as a line of its partition's file, exactly once.
//!
//! The offset is stored with the data, as it would be in a row of the same database transaction.
//! The group only shares out the partitions, and its commits serve only to show the lag.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use milena::consumer::{Position, RecordRef};
use milena::worker::{Batch, Batched, Builder, HandlerResult, Summary};

pub(crate) async fn serve(consumer: Builder<Batched>, folder: &Path) -> milena::Result<Summary> {
    let folder: Arc<Path> = folder.into();
    let for_hook = folder.clone();
    consumer
        .on_assigned(async move |assigned| {
            for partition in assigned.partitions() {
                let stored = Checkpoint::read(&for_hook, partition.partition())?;
                let start =
                    stored.map_or(Position::Beginning, |it| Position::Offset(it.next_offset));
                assigned.seek(partition, start)?;
            }
            Ok(())
        })
        .shutdown_on_signal()
        .run_blocking(move |batch| write(&folder, &batch))
        .await
}

pub(crate) fn data_file(folder: &Path, partition: i32) -> PathBuf {
    folder.join(format!("{partition}.lines"))
}

fn write(folder: &Path, batch: &Batch) -> HandlerResult {
    let records: Vec<_> = batch.iter().collect();
    for records in records.chunk_by(|a, b| a.partition() == b.partition()) {
        append(folder, records[0].partition(), records)?;
    }
    Ok(())
}

fn append(folder: &Path, partition: i32, records: &[RecordRef<'_>]) -> io::Result<()> {
    let path = data_file(folder, partition);
    let mut file = File::options().create(true).truncate(false).write(true).open(path)?;
    // A member that has lost the partition may still be writing. With the lock and the check of the
    // offsets, whichever comes second skips what the other has written.
    file.lock()?;
    let mut checkpoint = Checkpoint::read(folder, partition)?.unwrap_or_default();
    let mut lines = Vec::new();
    for record in records {
        if record.offset() >= checkpoint.next_offset {
            lines.extend(record.value().unwrap_or_default().iter().chain(b"\n"));
            checkpoint.next_offset = record.offset() + 1;
        }
    }

    // Whatever lies past the checkpoint was left by a crash.
    file.set_len(checkpoint.length)?;
    file.seek(SeekFrom::End(0))?;
    file.write_all(&lines)?;
    file.sync_data()?;
    checkpoint.length += lines.len() as u64;
    checkpoint.write(folder, partition)
}

/// How much of a data file counts, and the offset that follows it.
#[derive(Default)]
struct Checkpoint {
    length: u64,
    next_offset: i64,
}

impl Checkpoint {
    fn path(folder: &Path, partition: i32) -> PathBuf {
        folder.join(format!("{partition}.checkpoint"))
    }

    fn read(folder: &Path, partition: i32) -> io::Result<Option<Self>> {
        let path = Self::path(folder, partition);
        if !path.try_exists()? {
            return Ok(None);
        }
        let text = fs::read_to_string(&path)?;
        let parse = |(length, offset): (&str, &str)| {
            Some(Self { length: length.parse().ok()?, next_offset: offset.parse().ok()? })
        };
        let damaged = || io::Error::other(format!("{} is damaged", path.display()));
        text.trim().split_once(' ').and_then(parse).map(Some).ok_or_else(damaged)
    }

    /// The rename makes the new lines and their offset count together.
    fn write(&self, folder: &Path, partition: i32) -> io::Result<()> {
        let path = Self::path(folder, partition);
        let draft = path.with_extension("draft");
        let mut file = File::create(&draft)?;
        writeln!(file, "{} {}", self.length, self.next_offset)?;
        file.sync_data()?;
        fs::rename(draft, path)
    }
}
