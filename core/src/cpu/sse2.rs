//! x86-64 with SSE2.

#![allow(unsafe_code)]

use core::arch::x86_64::{
    _MM_HINT_T0, _mm_cmpeq_epi16, _mm_loadu_si128, _mm_movemask_epi8, _mm_packs_epi16,
    _mm_prefetch, _mm_set1_epi16, _mm_setzero_si128,
};

#[inline(always)]
pub(crate) fn positions(tags: &[u16; 8], tag: u16) -> u32 {
    // SAFETY: this file is built only with SSE2, and the load reads the 16 bytes of `tags`.
    let mask = unsafe {
        let tags = _mm_loadu_si128(tags.as_ptr().cast());
        let equal = _mm_cmpeq_epi16(tags, _mm_set1_epi16(tag as i16));
        _mm_movemask_epi8(_mm_packs_epi16(equal, _mm_setzero_si128()))
    };
    mask as u32
}

#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    // SAFETY: this file is built only with SSE2, and a prefetch of any address has no effect.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
}
