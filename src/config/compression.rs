/// How a producer compresses its batches. Consumers read all of these.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[non_exhaustive]
pub enum Compression {
    /// No compression.
    #[default]
    None,
    /// gzip: small and slow.
    Gzip,
    /// Snappy, in the framing that the Java client writes.
    Snappy,
    /// LZ4: the cheapest in CPU.
    Lz4,
    /// Zstandard: about as small as gzip, and much faster.
    Zstd,
}
