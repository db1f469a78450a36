//! Reuse of the large buffers that responses are read into.
//!
//! A fresh megabyte costs more in page faults than reading it does, and musl's allocator returns
//! every large buffer to the system.

use std::mem;
use std::sync::{Arc, Mutex, Weak};

use bytes::Bytes;

use crate::error::{Error, Result};
use crate::sync::lock;

/// Allocators reuse smaller buffers well enough by themselves.
const LARGE: usize = 64 << 10;
const MAX_SPARES: usize = 4;

type Spares = Mutex<Vec<Vec<u8>>>;

#[derive(Default)]
pub(super) struct BufferPool(Arc<Spares>);

impl BufferPool {
    /// An empty buffer with room for `size` bytes, and at most a quarter more: records keep their
    /// whole buffer alive, but are counted against the consumer's budget by their size.
    pub(super) fn take(&self, size: usize) -> Result<Vec<u8>> {
        let mut spares = lock(&self.0);
        let fits = |spare: &Vec<u8>| (size..=size + size / 4).contains(&spare.capacity());
        if let Some(index) = spares.iter().position(fits) {
            return Ok(spares.swap_remove(index));
        }
        // Free one spare on each miss, so that the pool adapts when the size of responses changes.
        let _unfit = spares.pop();
        drop(spares);

        let mut buffer = Vec::new();
        buffer
            .try_reserve_exact(if size < LARGE { size } else { size + size / 8 })
            .map_err(|_| Error::protocol(format!("no memory for a response of {size} bytes")))?;
        Ok(buffer)
    }

    /// A large buffer comes back to the pool when the last slice of it is dropped.
    pub(super) fn share(&self, buffer: Vec<u8>) -> Bytes {
        if buffer.len() < LARGE {
            return buffer.into();
        }
        Bytes::from_owner(PooledBuffer { buffer, pool: Arc::downgrade(&self.0) })
    }
}

struct PooledBuffer {
    buffer: Vec<u8>,
    pool: Weak<Spares>,
}

impl AsRef<[u8]> for PooledBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.buffer
    }
}

impl Drop for PooledBuffer {
    fn drop(&mut self) {
        let Some(pool) = self.pool.upgrade() else { return };
        let mut spares = lock(&pool);
        if spares.len() < MAX_SPARES {
            self.buffer.clear();
            spares.push(mem::take(&mut self.buffer));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shared_buffer(pool: &BufferPool, size: usize) -> Bytes {
        let mut buffer = pool.take(size).unwrap();
        buffer.resize(size, 7);
        pool.share(buffer)
    }

    #[test]
    fn a_buffer_comes_back_with_its_last_slice() {
        let pool = BufferPool::default();
        let slice = shared_buffer(&pool, LARGE).slice(..1);
        assert!(lock(&pool.0).is_empty());
        drop(slice);
        assert_eq!(lock(&pool.0).len(), 1);
        assert!(pool.take(LARGE + 100).unwrap().is_empty());
        assert!(lock(&pool.0).is_empty());
    }

    #[test]
    fn a_small_response_never_holds_a_large_buffer() {
        let pool = BufferPool::default();
        drop(shared_buffer(&pool, 10 * LARGE));
        assert!(pool.take(LARGE).unwrap().capacity() < 2 * LARGE);
        assert!(lock(&pool.0).is_empty());
    }
}
