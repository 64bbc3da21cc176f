//! The hash index: eight slots to a cache line, each 30 bits of a hash and a 34-bit address.
//!
//! A bucket fills from the front, and a full one overflows into the next. Nothing is removed, so
//! a bucket with a free slot ends a search.

use core::{array, hint::select_unpredictable, mem};

use crate::{
    bytes::array_at,
    cpu::{positions, prefetch},
    error::Result,
    memory::{Address, Page, Plain, Pool, Request},
};

const BUCKET_SLOTS: usize = 8;
const SLOT_BYTES: usize = 8;
const RESTS_START: usize = 2 * BUCKET_SLOTS;
const REST_BYTES: usize = SLOT_BYTES - 2;
/// The bits of a hash that are not in its tag.
const REST_BITS: u32 = 14;
const REST_MASK: u32 = (1 << REST_BITS) - 1;

/// Eight tags, then eight rests. A tag is the high 16 bits of a hash, or 0 for a free slot. A rest
/// is six bytes: the low 14 bits of the hash under the address.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Bucket([u8; BUCKET_SLOTS * SLOT_BYTES]);

const _: () = assert!(16 + REST_BITS + Address::BITS == SLOT_BYTES as u32 * 8);
const _: () = assert!(size_of::<Bucket>() == BUCKET_SLOTS * SLOT_BYTES);

#[allow(unsafe_code)]
// SAFETY: it is an array of bytes, with no padding.
unsafe impl Plain for Bucket {}

impl Bucket {
    #[inline(always)]
    fn tag(&self, slot: usize) -> u16 {
        u16::from_ne_bytes(array_at(&self.0, 2 * slot))
    }

    /// A mask of the slots that have `tag`.
    #[inline(always)]
    fn positions(&self, tag: u16) -> u32 {
        positions(&array::from_fn(|slot| self.tag(slot)), tag)
    }

    /// A slot's six-byte rest. It is loaded as one word, with the two bytes before it.
    #[inline(always)]
    fn rest(&self, slot: usize) -> u64 {
        u64::from_le_bytes(array_at(&self.0, RESTS_START - 2 + slot * REST_BYTES)) >> 16
    }

    #[inline(always)]
    fn address(&self, slot: usize) -> Address {
        Address(self.rest(slot) >> REST_BITS)
    }

    #[inline(always)]
    fn hash(&self, slot: usize) -> ShortHash {
        ShortHash(u32::from(self.tag(slot)) << REST_BITS | self.rest(slot) as u32 & REST_MASK)
    }

    #[inline(always)]
    fn set(&mut self, slot: usize, hash: ShortHash, Address(address): Address) {
        let rest = (address << REST_BITS | u64::from(hash.0 & REST_MASK)).to_le_bytes();
        self.0[2 * slot..][..2].copy_from_slice(&hash.tag().to_ne_bytes());
        self.0[RESTS_START + slot * REST_BYTES..][..REST_BYTES]
            .copy_from_slice(&rest[..REST_BYTES]);
    }

    /// The number of slots in use.
    #[inline(always)]
    fn len(&self) -> usize {
        (self.positions(0) | 1 << BUCKET_SLOTS).trailing_zeros() as usize
    }
}

/// The slot of the lowest bit in a mask from `positions`.
#[inline(always)]
fn first_slot(mask: u32) -> usize {
    mask.trailing_zeros() as usize % BUCKET_SLOTS
}

/// The 30 bits of a hash that the index keeps. The low ones pick the bucket.
#[derive(Clone, Copy)]
pub(super) struct ShortHash(u32);

impl ShortHash {
    #[inline(always)]
    pub(super) fn of(hash: u64) -> Self {
        // The product's high bits depend on all of the hash, whichever of its bits are good.
        Self((hash.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 34) as u32)
    }

    /// The tag, which is never 0, since that marks a free slot. The bit that replaces 0 is above
    /// those that pick a bucket, so growth finds the same bucket from the stored tag.
    #[inline(always)]
    fn tag(self) -> u16 {
        let tag = (self.0 >> REST_BITS) as u16;
        if tag == 0 { 1 << 15 } else { tag }
    }
}

/// The result of searching only the first bucket of a hash.
pub(super) enum FirstProbe {
    /// The first slot with the hash's tag, and its address.
    Candidate(usize, Address),
    /// The hash is absent, and belongs in this slot.
    Free(usize),
    /// The search goes on in the next bucket.
    Overflow,
}

#[derive(Default)]
pub(super) struct Index {
    pub(super) page: Page,
}

impl Index {
    pub(super) fn new(pool: &Pool, capacity: usize, request: Request) -> Result<Self> {
        Ok(Self { page: Page::new(pool, capacity.saturating_mul(SLOT_BYTES), request)? })
    }

    #[inline]
    pub(super) fn capacity(&self) -> usize {
        self.page.len() / SLOT_BYTES
    }

    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.page.len()
    }

    /// The mask that turns a hash into a bucket's number.
    #[inline(always)]
    fn mask(&self) -> usize {
        self.page.view::<Bucket>().len().wrapping_sub(1)
    }

    #[inline(always)]
    fn home(&self, hash: ShortHash) -> usize {
        hash.0 as usize & self.mask()
    }

    #[cfg_attr(not(small_code), inline(always))]
    pub(super) fn first_probe(&self, hash: ShortHash) -> FirstProbe {
        let number = self.home(hash);
        let bucket = &self.page.view::<Bucket>()[number];
        let candidates = bucket.positions(hash.tag());
        if candidates != 0 {
            let slot = first_slot(candidates);
            return FirstProbe::Candidate(number * BUCKET_SLOTS + slot, bucket.address(slot));
        }
        match bucket.positions(0) {
            0 => FirstProbe::Overflow,
            free => FirstProbe::Free(number * BUCKET_SLOTS + first_slot(free)),
        }
    }

    /// The slot whose address `check` accepts, or else the free slot where the hash belongs.
    #[inline(always)]
    pub(super) fn find(&self, hash: ShortHash, check: impl Fn(Address) -> bool) -> usize {
        let mut number = self.home(hash);
        loop {
            let bucket = &self.page.view::<Bucket>()[number];
            let mut candidates = bucket.positions(hash.tag());
            while candidates != 0 {
                let slot = first_slot(candidates);
                if check(bucket.address(slot)) {
                    return number * BUCKET_SLOTS + slot;
                }
                candidates &= candidates - 1;
            }
            if bucket.len() < BUCKET_SLOTS {
                return number * BUCKET_SLOTS + bucket.len();
            }
            number = (number + 1) & self.mask();
        }
    }

    pub(super) fn free_slot(&self, hash: ShortHash) -> usize {
        self.find(hash, |_| false)
    }

    /// The address in `slot`, unless it is free.
    #[inline(always)]
    pub(super) fn address(&self, slot: usize) -> Option<Address> {
        let (bucket, slot) =
            (&self.page.view::<Bucket>()[slot / BUCKET_SLOTS], slot % BUCKET_SLOTS);
        (bucket.tag(slot) != 0).then(|| bucket.address(slot))
    }

    /// How many buckets a search that ended at `slot` has read.
    pub(super) fn probes(&self, hash: ShortHash, slot: usize) -> usize {
        ((slot / BUCKET_SLOTS).wrapping_sub(self.home(hash)) & self.mask()) + 1
    }

    #[inline(always)]
    pub(super) fn set(&mut self, slot: usize, hash: ShortHash, address: Address) {
        self.page.view_mut::<Bucket>()[slot / BUCKET_SLOTS].set(slot % BUCKET_SLOTS, hash, address);
    }

    #[inline(always)]
    pub(super) fn prefetch(&self, hash: ShortHash) {
        prefetch(self.page.view::<Bucket>().as_ptr().wrapping_add(self.home(hash)));
    }

    /// The address that a search would check first, or else 0. Hits and misses may alternate at
    /// random, so it does not branch.
    #[inline(always)]
    pub(super) fn first_candidate(&self, hash: ShortHash) -> Address {
        let bucket = &self.page.view::<Bucket>()[self.home(hash)];
        let candidates = bucket.positions(hash.tag());
        select_unpredictable(candidates != 0, bucket.address(first_slot(candidates)), Address(0))
    }

    /// Copies every slot to an empty and larger index, without reading a record.
    pub(super) fn copy_to(&self, larger: &mut Self) {
        let mask = larger.mask();
        let buckets = larger.page.view_mut::<Bucket>();
        for old in self.page.view::<Bucket>() {
            for slot in 0..old.len() {
                let hash = old.hash(slot);
                let mut number = hash.0 as usize & mask;
                // A bucket that is not full counts its slots in its last byte. Finding
                // the count from the tags would wait for the store before it to complete.
                while buckets[number].tag(BUCKET_SLOTS - 1) != 0 {
                    number = (number + 1) & mask;
                }
                let bucket = &mut buckets[number];
                let [.., count] = &mut bucket.0;
                let len = mem::replace(count, *count + 1);
                bucket.set(len as usize % BUCKET_SLOTS, hash, old.address(slot));
            }
        }
    }

    pub(super) fn clear(&mut self) {
        self.page.fill(0);
    }

    pub(super) fn into_page(self) -> Page {
        self.page
    }
}
