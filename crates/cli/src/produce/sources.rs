//! The files that are read, and how a line in them is named.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::Args;

const STANDARD_INPUT: &str = "-";

/// A source's index and a line's number in one, so that a record can carry it as its token.
#[derive(Debug, Clone, Copy)]
pub(super) struct Place(pub(super) u64);

impl Place {
    const LINE_BITS: u32 = 44;

    fn first_of(source: usize) -> Self {
        Self((source as u64) << Self::LINE_BITS | 1)
    }

    pub(super) fn next(self) -> Self {
        Self(self.0 + 1)
    }

    pub(super) fn line(self) -> u64 {
        self.0 & ((1 << Self::LINE_BITS) - 1)
    }

    fn source(self) -> usize {
        (self.0 >> Self::LINE_BITS) as usize
    }
}

pub(super) struct Sources {
    paths: Vec<PathBuf>,
    /// What a source is cut into, unless it is sent whole.
    unit: Option<&'static str>,
}

impl Sources {
    /// Fails for a file that cannot be read, so that a mistyped name does not leave half a job done.
    pub(super) fn new(args: &Args) -> Result<Self> {
        let mut paths = Vec::from_iter(args.files().map(PathBuf::from));
        if paths.is_empty() {
            paths.push(STANDARD_INPUT.into());
        }
        let files = Vec::from_iter(paths.iter().filter(|path| !is_standard_input(path)));
        ensure!(paths.len() - files.len() <= 1, "standard input can be read only once; pass one -");
        for path in files {
            check(path).with_context(|| format!("cannot read {}", path.display()))?;
        }
        let unit = args.delimiter().map(|it| if it == b"\n" { "line" } else { "record" });
        Ok(Self { paths, unit })
    }

    /// Each source, with the place of its first line.
    pub(super) fn iter(&self) -> impl Iterator<Item = (&Path, Place)> {
        self.paths.iter().enumerate().map(|(index, path)| (&**path, Place::first_of(index)))
    }

    pub(super) fn has_standard_input(&self) -> bool {
        self.paths.iter().any(|path| is_standard_input(path))
    }

    pub(super) fn describe(&self, place: Place) -> String {
        let file = self.paths.get(place.source()).filter(|path| !is_standard_input(path));
        let name = file.map_or("standard input".into(), |path| path.display().to_string());
        match self.unit {
            None => name,
            Some(unit) if file.is_none() && self.paths.len() == 1 => {
                format!("{unit} {}", place.line())
            }
            Some(unit) => format!("{name}, {unit} {}", place.line()),
        }
    }
}

/// It blocks until a FIFO has a writer.
pub(super) fn open(path: &Path) -> Result<Box<dyn Read + Send>> {
    Ok(match is_standard_input(path) {
        true => Box::new(io::stdin()),
        false => Box::new(File::open(path).context("cannot open the file")?),
    })
}

fn is_standard_input(path: &Path) -> bool {
    path.as_os_str() == STANDARD_INPUT
}

/// The file is closed again, since there may be more of them than a process can hold open.
fn check(path: &Path) -> Result<()> {
    let kind = fs::metadata(path)?.file_type();
    ensure!(!kind.is_dir(), "it is a directory; name the files in it");
    // Opening a FIFO would wait for its writer, and closing it would end that writer.
    #[cfg(unix)]
    if std::os::unix::fs::FileTypeExt::is_fifo(&kind) {
        return Ok(());
    }
    File::open(path)?;
    Ok(())
}
