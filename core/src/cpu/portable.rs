//! Any machine, and kernels that leave the vector registers alone.

#[inline(always)]
pub(crate) fn positions(tags: &[u16; 8], tag: u16) -> u32 {
    tags.iter().rev().fold(0, |mask, &each| mask << 1 | u32::from(each == tag))
}

/// Stable Rust has no portable prefetch.
#[inline(always)]
pub(crate) fn prefetch<T>(_address: *const T) {}
