//! AArch64 with NEON.

#![allow(unsafe_code)]

use core::arch::{
    aarch64::{vaddvq_u16, vandq_u16, vceqq_u16, vdupq_n_u16, vld1q_u16},
    asm,
};

#[inline(always)]
pub(crate) fn positions(tags: &[u16; 8], tag: u16) -> u32 {
    const BITS: [u16; 8] = [1, 2, 4, 8, 16, 32, 64, 128];
    // SAFETY: this file is built only with NEON, and each load reads an array of eight.
    let mask = unsafe {
        let equal = vceqq_u16(vld1q_u16(tags.as_ptr()), vdupq_n_u16(tag));
        vaddvq_u16(vandq_u16(equal, vld1q_u16(BITS.as_ptr())))
    };
    mask.into()
}

#[inline(always)]
pub(crate) fn prefetch<T>(address: *const T) {
    // SAFETY: a prefetch of any address has no effect.
    unsafe {
        asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, preserves_flags, readonly))
    }
}
