//! The two things that depend on the instruction set: prefetching, and searching eight tags.
//!
//! Each version has `prefetch`, and `positions`, which returns a mask with bit `i` set where
//! `tags[i] == tag`, and no other bits.

#[cfg(all(target_arch = "aarch64", target_feature = "neon", target_endian = "little"))]
#[path = "neon.rs"]
mod native;
#[cfg(all(target_arch = "x86_64", target_feature = "sse2"))]
#[path = "sse2.rs"]
mod native;
#[cfg(not(any(
    all(target_arch = "aarch64", target_feature = "neon", target_endian = "little"),
    all(target_arch = "x86_64", target_feature = "sse2"),
)))]
#[path = "portable.rs"]
mod native;

pub(crate) use native::{positions, prefetch};

#[cfg(test)]
#[allow(dead_code, clippy::duplicate_mod)]
mod portable;

#[cfg(test)]
mod tests {
    #[test]
    fn every_version_finds_the_same_tags_as_a_loop() {
        let values = [0, 1, 0x100, 0x7fff, 0x8000, 0xffff];
        for (tag, other) in values.into_iter().flat_map(|tag| values.map(|other| (tag, other))) {
            for pattern in 0..256 {
                let tags =
                    core::array::from_fn(|i| if pattern >> i & 1 == 1 { tag } else { other });
                let expected = (0..8).map(|i| u32::from(tags[i] == tag) << i).sum::<u32>();
                assert_eq!(super::portable::positions(&tags, tag), expected);
                assert_eq!(super::positions(&tags, tag), expected);
            }
        }
    }
}
