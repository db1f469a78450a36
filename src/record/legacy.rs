//! Message formats 0 and 1, from before Kafka 0.11. Brokers serve them for as long as a log has them.
//!
//! A message is one record under a CRC-32 of its own, and only format 1 has a timestamp. To compress
//! messages, a producer puts them in the value of a *wrapper* message, whose offset is that of the
//! last one inside.

use super::layout::{self, attribute, get};
use super::rewrite::Rewriter;
use super::view::BatchBase;
use super::{Headers, RecordView, Records, TimestampType};

/// The size of a format 0 message with neither key nor value.
pub(super) const MIN_SIZE: usize = 26;

/// The offset, the length and the format's version are where a batch has them.
pub(super) const CRC: usize = layout::LEADER_EPOCH;
const ATTRIBUTES: usize = layout::MAGIC + 1;

/// The stated checksum of a whole message, and the computed one.
pub(super) fn checksums(message: &[u8]) -> (u32, u32) {
    let mut crc = flate2::Crc::new();
    crc.update(&message[layout::MAGIC..]);
    (u32::from_be_bytes(get(message, CRC)), crc.sum())
}

/// A message's attributes, as a batch would state them.
pub(super) fn attributes(message: &[u8]) -> u16 {
    let known = match message[layout::MAGIC] {
        0 => attribute::CODEC,
        _ => attribute::CODEC | attribute::LOG_APPEND_TIME,
    };
    u16::from(message[ATTRIBUTES]) & known
}

/// The whole messages at the front of `input`, by their lengths alone.
pub(super) fn split(mut input: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = u32::from_be_bytes(*input.get(layout::LENGTH..)?.first_chunk()?);
        input.split_off(..(length as usize).saturating_add(CRC))
    })
}

pub(super) struct Message<'a> {
    attributes: u16,
    /// Its offset is as stated, which inside a wrapper may be a relative one.
    pub(super) record: RecordView<'a>,
}

impl<'a> Message<'a> {
    /// Ignores any bytes after the value, as the broker does.
    pub(super) fn parse(bytes: &'a [u8]) -> Option<Self> {
        let rest = bytes.get(ATTRIBUTES + 1..)?;
        let (timestamp, rest) = match bytes[layout::MAGIC] {
            0 => (-1, rest),
            1 => rest.split_first_chunk().map(|(time, rest)| (i64::from_be_bytes(*time), rest))?,
            _ => return None,
        };
        let (key, rest) = read_nullable(rest)?;
        let (value, _) = read_nullable(rest)?;
        let attributes = attributes(bytes);
        let timestamp_type = match attributes & attribute::LOG_APPEND_TIME {
            0 => TimestampType::CreateTime,
            _ => TimestampType::LogAppendTime,
        };
        let offset = i64::from_be_bytes(get(bytes, layout::BASE_OFFSET));
        let headers = Headers::default();
        let record = RecordView { offset, timestamp, timestamp_type, key, value, headers };
        Some(Self { attributes, record })
    }

    pub(super) fn is_wrapper(&self) -> bool {
        self.attributes & attribute::CODEC != 0
    }

    /// The time that the broker gave the message, which a wrapper passes on to all inside it.
    fn log_append_time(&self) -> Option<i64> {
        Some(self.record.timestamp).filter(|_| self.attributes & attribute::LOG_APPEND_TIME != 0)
    }
}

fn read_nullable(input: &[u8]) -> Option<(Option<&[u8]>, &[u8])> {
    let (length, rest) = input.split_first_chunk()?;
    let Ok(length) = usize::try_from(i32::from_be_bytes(*length)) else {
        return Some((None, rest));
    };
    let (bytes, rest) = rest.split_at_checked(length)?;
    Some((Some(bytes), rest))
}

/// The size and last offset of the uncompressed messages at the front of `input` that can make one
/// [`Records`], up to about `enough` bytes. It ends before any message that would fail to open.
pub(super) fn plain_run(input: &[u8], check_crc: bool, enough: usize) -> Option<(usize, i64)> {
    let (mut size, mut last) = (0, None::<Message<'_>>);
    for bytes in split(input) {
        let Some(message) = Message::parse(bytes) else { break };
        let after = last.as_ref().map_or(0, |last| last.record.offset + 1);
        let belongs = size < enough
            && !message.is_wrapper()
            && (after..i64::MAX).contains(&message.record.offset)
            && last.as_ref().is_none_or(|last| last.log_append_time() == message.log_append_time());
        if !belongs || (check_crc && !is_intact(bytes)) {
            break;
        }
        (size, last) = (size + bytes.len(), Some(message));
    }
    Some((size, last?.record.offset))
}

fn is_intact(message: &[u8]) -> bool {
    let (stated, computed) = checksums(message);
    stated == computed
}

/// Converts uncompressed messages, of which the last has the offset `last_offset`. `outer` is their
/// wrapper, or else the first of them.
///
/// A cut-off message at the end is ignored: the broker gave it no offset.
pub(super) fn convert(
    messages: &[u8],
    outer: &Message<'_>,
    last_offset: i64,
    check_crc: bool,
) -> Result<Records, String> {
    let stated = StatedOffsets::check(messages, check_crc)?;
    let RecordView { timestamp, timestamp_type, .. } = outer.record;
    let (offset, keeps_gaps) = stated.first_offset(last_offset)?;
    let base = BatchBase { offset, timestamp, timestamp_type };

    let mut rewriter = Rewriter::new(base, messages.len());
    for (index, message) in (0..).zip(split(messages).filter_map(Message::parse)) {
        let delta = if keeps_gaps { message.record.offset - stated.first } else { index };
        rewriter.push(&RecordView { offset: offset + delta, ..message.record });
    }
    Records::check(rewriter.finish(), base, stated.count, last_offset)
}

/// The offsets in a wrapper, which are absolute in format 0 and relative in format 1.
#[derive(Default)]
struct StatedOffsets {
    count: usize,
    first: i64,
    last: i64,
    are_out_of_order: bool,
}

impl StatedOffsets {
    /// Reads them, and checks each message on the way.
    fn check(messages: &[u8], check_crc: bool) -> Result<Self, String> {
        let mut stated = Self::default();
        for bytes in split(messages) {
            let fault =
                |what| format!("holds a message that {what}, after {} others", stated.count);
            let offset = match Message::parse(bytes) {
                None => return Err(fault("is malformed")),
                Some(_) if check_crc && !is_intact(bytes) => {
                    return Err(fault("fails its checksum"));
                }
                Some(message) if message.is_wrapper() => return Err(fault("is compressed again")),
                Some(message) => message.record.offset,
            };
            match stated.count {
                0 => stated.first = offset,
                _ => stated.are_out_of_order |= offset <= stated.last,
            }
            (stated.count, stated.last) = (stated.count + 1, offset);
        }
        if stated.count == 0 { Err("holds no messages".into()) } else { Ok(stated) }
    }

    /// Counts back from the wrapper's offset, which suits both formats. It also says whether the
    /// stated offsets show the gaps that compaction left. If they make no sense, each message takes
    /// one offset, as it did when the broker numbered the wrapper.
    fn first_offset(&self, last_offset: i64) -> Result<(i64, bool), String> {
        match self.last.checked_sub(self.first) {
            Some(span) if !self.are_out_of_order && span <= last_offset => {
                Ok((last_offset - span, true))
            }
            _ => match last_offset + 1 - self.count as i64 {
                ..0 => Err(format!("holds {} messages, more than it has offsets", self.count)),
                first => Ok((first, false)),
            },
        }
    }
}
