//! Where to read a partition from.

use crate::error::{Error, ErrorKind, Result};

/// Where to read a partition from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub enum Position {
    /// The group's committed offset. Without one, the [`ResetPolicy`](super::ResetPolicy) decides.
    #[default]
    Committed,
    /// The oldest record still in the log.
    Beginning,
    /// The end of the log, so that only newer records are read.
    End,
    /// This many offsets before the end, or the beginning if the log is shorter.
    BeforeEnd(u64),
    /// This offset.
    Offset(i64),
    /// The first record at or after this time, in milliseconds since the Unix epoch, or the end if
    /// there is none.
    Time(i64),
}

impl Position {
    pub(crate) fn check(self) -> Result<Self> {
        match self {
            Self::Offset(..0) | Self::Time(..0) => Err(Error::new(
                ErrorKind::InvalidInput,
                format!("cannot read from {self:?}: offsets and times are not negative"),
            )),
            _ => Ok(self),
        }
    }
}
