//! An answer on its way out, in pieces, so that stored batches need no copying.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, BufMut, Bytes, BytesMut};

/// Copying a piece smaller than this costs less than writing it separately.
const MIN_SHARED_BYTES: usize = 2048;

#[derive(Default)]
pub(crate) struct Frame {
    /// Where encoders write.
    pub(crate) tail: BytesMut,
    /// What comes before the tail. None of these is empty.
    pieces: VecDeque<Bytes>,
    bytes: usize,
}

impl Frame {
    pub(crate) fn share(&mut self, piece: Bytes) {
        if piece.len() < MIN_SHARED_BYTES {
            self.tail.put_slice(&piece);
        } else {
            self.close_tail();
            self.bytes += piece.len();
            self.pieces.push_back(piece);
        }
    }

    /// Puts the size in front, which makes it ready to write.
    pub(crate) fn finish(mut self) -> Self {
        self.close_tail();
        self.pieces.push_front(Bytes::copy_from_slice(&(self.bytes as u32).to_be_bytes()));
        self.bytes += 4;
        self
    }

    fn close_tail(&mut self) {
        if !self.tail.is_empty() {
            self.bytes += self.tail.len();
            self.pieces.push_back(self.tail.split().freeze());
        }
    }
}

impl Buf for Frame {
    fn remaining(&self) -> usize {
        self.bytes
    }

    fn chunk(&self) -> &[u8] {
        self.pieces.front().map_or(&[], |piece| piece)
    }

    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        for (slice, piece) in slices.iter_mut().zip(&self.pieces) {
            *slice = IoSlice::new(piece);
        }
        slices.len().min(self.pieces.len())
    }

    fn advance(&mut self, mut count: usize) {
        self.bytes -= count;
        while let Some(piece) = self.pieces.front_mut() {
            if count < piece.len() {
                return piece.advance(count);
            }
            count -= piece.len();
            self.pieces.pop_front();
        }
    }
}

pub(crate) fn put_unsigned_varint(out: &mut impl BufMut, mut value: u64) {
    while value >= 0x80 {
        out.put_u8(value as u8 | 0x80);
        value >>= 7;
    }
    out.put_u8(value as u8);
}
