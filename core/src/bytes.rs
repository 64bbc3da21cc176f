//! Reading, comparing and copying short byte strings with overlapping word loads, since at the
//! length of a typical key the call to `memcmp` or `memcpy` costs more than its work.

/// The most bytes that [`short_words`] covers.
pub(crate) const SHORT_BYTES: usize = 16;

/// Two words that, with its length, determine a string of up to [`SHORT_BYTES`].
#[cfg_attr(not(small_code), inline(always))]
pub(crate) fn short_words(bytes: &[u8]) -> [u64; 2] {
    if let (Some(first), Some(last)) = (bytes.first_chunk(), bytes.last_chunk()) {
        [u64::from_le_bytes(*first), u64::from_le_bytes(*last)]
    } else if let (Some(first), Some(last)) = (bytes.first_chunk(), bytes.last_chunk()) {
        [u32::from_le_bytes(*first).into(), u32::from_le_bytes(*last).into()]
    } else if let (Some(&first), Some(&last)) = (bytes.first(), bytes.last()) {
        [first.into(), u16::from_le_bytes([bytes[bytes.len() / 2], last]).into()]
    } else {
        [0; 2]
    }
}

/// The first and the last 16 bytes, which cover a string of up to 32.
#[inline(always)]
fn ends(bytes: &[u8]) -> [u128; 2] {
    [
        u128::from_ne_bytes(array_at(bytes, 0)),
        u128::from_ne_bytes(array_at(bytes, bytes.len() - 16)),
    ]
}

#[cfg_attr(not(small_code), inline(always))]
pub(crate) fn equal(a: &[u8], b: &[u8]) -> bool {
    if a.len() != b.len() {
        false
    } else if a.len() <= SHORT_BYTES {
        let (a, b) = (short_words(a), short_words(b));
        (a[0] == b[0]) & (a[1] == b[1])
    } else if a.len() <= 2 * SHORT_BYTES {
        let (a, b) = (ends(a), ends(b));
        (a[0] == b[0]) & (a[1] == b[1])
    } else {
        a == b
    }
}

/// Copies the first and the last `N` bytes. It assigns arrays, since the compiler would merge calls
/// of `copy_from_slice` into one `memcpy`.
#[inline(always)]
fn copy_ends<const N: usize>(to: &mut [u8], from: &[u8]) {
    if let (Some(to), Some(from)) = (to.first_chunk_mut::<N>(), from.first_chunk()) {
        *to = *from;
    }
    if let (Some(to), Some(from)) = (to.last_chunk_mut::<N>(), from.last_chunk()) {
        *to = *from;
    }
}

/// Copies `from` to the start of `to`, and returns the rest of `to`.
#[cfg_attr(not(small_code), inline(always))]
pub(crate) fn put<'a>(to: &'a mut [u8], from: &[u8]) -> &'a mut [u8] {
    let len = from.len();
    let (to, rest) = to.split_at_mut(len);
    if len > 16 {
        if len > 32 { to.copy_from_slice(from) } else { copy_ends::<16>(to, from) }
    } else if len >= 8 {
        copy_ends::<8>(to, from);
    } else if len >= 4 {
        copy_ends::<4>(to, from);
    } else if len > 0 {
        (to[0], to[len / 2], to[len - 1]) = (from[0], from[len / 2], from[len - 1]);
    }
    rest
}

/// The `N` bytes at `offset`, for `from_le_bytes`.
#[inline(always)]
pub(crate) fn array_at<const N: usize>(bytes: &[u8], offset: usize) -> [u8; N] {
    let mut array = [0; N];
    array.copy_from_slice(&bytes[offset..offset + N]);
    array
}

/// As [`column_mut`], to read.
#[inline(always)]
pub(crate) fn column<const N: usize>(bytes: &[u8], count: usize) -> &[[u8; N]] {
    let bytes = &bytes[..count.saturating_mul(N)];
    #[allow(unsafe_code)]
    // SAFETY: `bytes` has `count` arrays, which need no alignment, and it stays borrowed.
    unsafe {
        core::slice::from_raw_parts(bytes.as_ptr().cast(), count)
    }
}

/// The first `count` arrays of `bytes`. Unlike `as_chunks_mut`, it allows arrays of no bytes.
#[inline(always)]
pub(crate) fn column_mut<const N: usize>(bytes: &mut [u8], count: usize) -> &mut [[u8; N]] {
    let bytes = &mut bytes[..count.saturating_mul(N)];
    #[allow(unsafe_code)]
    // SAFETY: `bytes` has `count` arrays, which need no alignment, and it stays borrowed.
    unsafe {
        core::slice::from_raw_parts_mut(bytes.as_mut_ptr().cast(), count)
    }
}
