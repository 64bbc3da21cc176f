//! Space in which keys, values and lines of output are put together.

use std::mem;

/// What was put together is longer than the space for it.
#[derive(Debug)]
pub struct TooLong {
    pub bytes: usize,
}

/// Hands out consecutive parts of a buffer. Bytes are pushed, and then taken as one slice.
///
/// A push that does not fit is only counted, so that `take` is the one place that can fail.
pub struct Arena<'a> {
    free: &'a mut [u8],
    /// The bytes pushed since the last `take`.
    len: usize,
}

impl<'a> Arena<'a> {
    #[inline]
    pub fn new(buffer: &'a mut [u8]) -> Self {
        Self { free: buffer, len: 0 }
    }

    #[inline(always)]
    pub fn push(&mut self, bytes: &[u8]) {
        if let Some(space) = self.free.get_mut(self.len..self.len + bytes.len()) {
            space.copy_from_slice(bytes);
        }
        self.len += bytes.len();
    }

    #[inline(always)]
    pub fn take(&mut self) -> Result<&'a mut [u8], TooLong> {
        let len = mem::take(&mut self.len);
        self.free.split_off_mut(..len).ok_or(TooLong { bytes: len })
    }

    /// Whether `take` will fail.
    #[inline]
    pub fn is_overfull(&self) -> bool {
        self.len > self.free.len()
    }

    #[inline]
    pub fn free_bytes(&self) -> usize {
        self.free.len()
    }
}
