//! Records in pages: two length words, the key, the value, a trailer if any, and padding.
//!
//! Only a key's second and later values pay for links. They form a ring, and each also knows the
//! first record, so the index can point at the last and reach both ends in one step.

use core::{iter, ops::Range};

use crate::{
    bytes::{self, array_at, put},
    cpu::prefetch,
    error::{Result, check_record},
    memory::{Address, PageTable, Request},
};

/// The longest key and value together, in any map or operator.
pub(crate) const MAX_RECORD_BYTES: usize = (1 << 30) - 64;

const HEADER_BYTES: usize = 8;
const LEN_MASK: u32 = (1 << 30) - 1;

/// In the key's word: the key has a later value.
const FOLLOWED: u32 = 1 << 30;
/// In the key's word: a larger record has replaced this one.
const DEAD: u32 = 1 << 31;
/// In the value's word: the trailer has the first record's address, and the next in the ring.
const LINKED: u32 = 1 << 30;
const LINKS_BYTES: usize = 16;
/// In the value's word: the length there is room to grow in, and the trailer has the real one.
const ELASTIC: u32 = 1 << 31;
const LEN_BYTES: usize = 4;

const _: () = assert!(MAX_RECORD_BYTES <= LEN_MASK as usize);

#[derive(Clone, Copy)]
struct Header {
    key_word: u32,
    value_word: u32,
}

impl Header {
    #[inline(always)]
    fn read(record: &[u8]) -> Self {
        let word = u64::from_le_bytes(array_at(record, 0));
        Self { key_word: word as u32, value_word: (word >> 32) as u32 }
    }

    #[inline(always)]
    fn write(self, record: &mut [u8]) -> &mut [u8] {
        put(record, &(u64::from(self.value_word) << 32 | u64::from(self.key_word)).to_le_bytes())
    }

    #[inline(always)]
    fn value_start(self) -> usize {
        HEADER_BYTES + (self.key_word & LEN_MASK) as usize
    }

    #[inline(always)]
    fn trailer_start(self) -> usize {
        self.value_start() + (self.value_word & LEN_MASK) as usize
    }

    #[inline(always)]
    fn value_end(self, record: &[u8]) -> usize {
        if self.value_word & ELASTIC == 0 {
            return self.trailer_start();
        }
        self.value_start() + u32::from_le_bytes(array_at(record, self.trailer_start())) as usize
    }

    #[inline(always)]
    fn size(self) -> usize {
        let trailer = usize::from(self.value_word & LINKED != 0) * LINKS_BYTES
            + usize::from(self.value_word & ELASTIC != 0) * LEN_BYTES;
        (self.trailer_start() + trailer + (Address::ALIGN - 1)) & !(Address::ALIGN - 1)
    }
}

/// A record, and whatever follows it in its page.
#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    header: Header,
    bytes: &'a [u8],
}

impl<'a> Record<'a> {
    #[inline(always)]
    pub(crate) fn at_start_of(bytes: &'a [u8]) -> Self {
        Self { header: Header::read(bytes), bytes }
    }

    #[inline(always)]
    pub(crate) fn key(&self) -> &'a [u8] {
        &self.bytes[HEADER_BYTES..self.header.value_start()]
    }

    #[inline(always)]
    pub(crate) fn value(&self) -> &'a [u8] {
        &self.bytes[self.header.value_start()..self.header.value_end(self.bytes)]
    }

    #[inline(always)]
    pub(crate) fn size(&self) -> usize {
        self.header.size()
    }

    /// Whether it has the first value of its key.
    #[inline(always)]
    pub(super) fn is_first(&self) -> bool {
        self.header.value_word & LINKED == 0
    }

    /// Whether it has the last value of its key.
    #[inline(always)]
    pub(crate) fn is_last(&self) -> bool {
        self.header.key_word & FOLLOWED == 0
    }

    /// The first record of the key, and the next in the ring.
    #[inline]
    fn links(&self) -> (Address, Address) {
        let link = |at| {
            Address(u64::from_le_bytes(array_at(self.bytes, self.header.trailer_start() + at)))
        };
        (link(0), link(8))
    }
}

/// Where a value lies.
pub(crate) struct Span {
    record: Address,
    in_page: Range<usize>,
}

/// A place among one key's values.
#[derive(Clone, Copy, Default)]
pub(crate) struct ValueCursor {
    next: Option<Address>,
    last: Address,
}

impl ValueCursor {
    /// Where the next value is, if there is one.
    pub(crate) fn address(&self) -> Option<Address> {
        self.next
    }

    #[inline]
    pub(crate) fn next<'a>(&mut self, records: &'a Records) -> Option<Record<'a>> {
        let address = self.next?;
        let record = records.get(address);
        self.next = (address != self.last).then(|| {
            // The first record is outside the ring, whose last member leads to the second value.
            if record.is_first() { records.get(self.last) } else { record }.links().1
        });
        Some(record)
    }
}

pub(crate) struct Records {
    pub(crate) pages: PageTable,
    /// The longest key and value that have been stored since it was last empty.
    largest: usize,
}

impl Records {
    pub(super) fn new(pages: PageTable) -> Self {
        Self { pages, largest: 0 }
    }

    pub(crate) fn largest(&self) -> usize {
        self.largest
    }

    /// Whether the last page has room for `count` more records of up to `bytes` each.
    #[inline(always)]
    pub(crate) fn has_room_for(&self, count: usize, bytes: usize) -> bool {
        const OVERHEAD: usize = HEADER_BYTES + LINKS_BYTES + Address::ALIGN;
        (bytes as u64 + OVERHEAD as u64) * count as u64 <= self.pages.room() as u64
    }

    /// Forgets every record, and keeps the pages for reuse.
    pub(crate) fn clear(&mut self) {
        self.pages.clear();
        self.largest = 0;
    }

    /// Frees the pages that `clear` kept and that are still unused.
    pub(crate) fn trim(&mut self) {
        self.pages.truncate(self.pages.page_count());
    }

    /// Forgets every record, and frees all pages but the first.
    #[inline(never)]
    pub(crate) fn free(&mut self) {
        self.pages.truncate(0);
        self.largest = 0;
    }

    #[inline(always)]
    pub(crate) fn get(&self, address: Address) -> Record<'_> {
        Record::at_start_of(self.pages.at(address))
    }

    /// The header of the record that an index slot points at, if that has `key`. Such a record has
    /// no flags in its key's word.
    #[cfg_attr(not(small_code), inline(always))]
    fn header_with_key(&self, last: Address, key: &[u8]) -> Option<Header> {
        let (page, offset) = self.pages.page_of(last);
        let record = page.get(offset..offset + HEADER_BYTES + key.len())?;
        let header = Header::read(record);
        let has_key =
            header.key_word as usize == key.len() && bytes::equal(&record[HEADER_BYTES..], key);
        has_key.then_some(header)
    }

    #[cfg_attr(not(small_code), inline(always))]
    pub(super) fn has_key(&self, last: Address, key: &[u8]) -> bool {
        self.header_with_key(last, key).is_some()
    }

    /// The value at `last`, if it is the only one of `key` and has no trailer.
    #[inline(always)]
    pub(super) fn sole_value(&self, last: Address, key: &[u8]) -> Option<Span> {
        let len = self.header_with_key(last, key)?.value_word;
        let start = self.pages.page_of(last).1 + HEADER_BYTES + key.len();
        (len <= LEN_MASK).then(|| Span { record: last, in_page: start..start + len as usize })
    }

    #[inline(always)]
    pub(super) fn bytes(&self, span: Span) -> &[u8] {
        &self.pages.page_of(span.record).0[span.in_page]
    }

    #[inline(always)]
    pub(crate) fn bytes_mut(&mut self, span: Span) -> &mut [u8] {
        &mut self.pages.page_mut(span.record)[span.in_page]
    }

    /// The record with the first value of the key whose last is at `last`.
    #[inline(always)]
    pub(super) fn first(&self, last: Address) -> Address {
        let record = self.get(last);
        if record.is_first() { last } else { record.links().0 }
    }

    #[inline]
    pub(crate) fn values(&self, last: Address) -> ValueCursor {
        ValueCursor { next: Some(self.first(last)), last }
    }

    #[inline(always)]
    pub(super) fn first_value(&self, last: Address) -> &[u8] {
        self.get(self.first(last)).value()
    }

    #[inline(always)]
    pub(super) fn first_value_mut(&mut self, last: Address) -> &mut [u8] {
        self.value_mut(self.first(last))
    }

    #[inline(always)]
    pub(super) fn value_mut(&mut self, address: Address) -> &mut [u8] {
        let (room, len) = self.room_mut(address);
        &mut room[..len]
    }

    /// The room that a value has, and how much of it the value is.
    #[cfg_attr(not(small_code), inline(always))]
    pub(crate) fn room_mut(&mut self, address: Address) -> (&mut [u8], usize) {
        let record = self.pages.at_mut(address);
        let header = Header::read(record);
        let len = header.value_end(record) - header.value_start();
        (&mut record[header.value_start()..header.trailer_start()], len)
    }

    /// Changes a value's length within its room. Returns `false` if its length is fixed.
    pub(crate) fn set_len(&mut self, address: Address, len: usize) -> bool {
        let record = self.pages.at_mut(address);
        let header = Header::read(record);
        let is_elastic = header.value_word & ELASTIC != 0;
        if is_elastic {
            put(&mut record[header.trailer_start()..], &(len as u32).to_le_bytes());
            self.largest = self.largest.max(header.key_word as usize + len);
        }
        is_elastic
    }

    #[inline(always)]
    pub(crate) fn prefetch(&self, address: Address) {
        let record = self.pages.at(address).as_ptr();
        prefetch(record);
        // A typical record crosses into the next cache line half of the time.
        prefetch(record.wrapping_add(39));
    }

    /// Appends a record with `value_word`'s room and flags, and returns the bytes after the value.
    #[cfg_attr(not(small_code), inline(always))]
    fn append_with(
        &mut self,
        key: &[u8],
        value: &[u8],
        value_word: u32,
        request: Request,
    ) -> Result<(Address, &mut [u8])> {
        check_record(key, value, MAX_RECORD_BYTES)?;
        let header = Header { key_word: key.len() as u32, value_word };
        let (address, record) = self.pages.append(header.size(), request)?;
        self.largest = self.largest.max(key.len() + value.len());
        Ok((address, put(put(header.write(record), key), value)))
    }

    #[inline(always)]
    pub(crate) fn append(&mut self, key: &[u8], value: &[u8], request: Request) -> Result<Address> {
        Ok(self.append_with(key, value, value.len() as u32, request)?.0)
    }

    /// Appends a later value of the key whose last record is at `last`.
    pub(super) fn append_after(
        &mut self,
        last: Address,
        key: &[u8],
        value: &[u8],
        request: Request,
    ) -> Result<Address> {
        let previous = self.get(last);
        let (header, links) = (previous.header, (!previous.is_first()).then(|| previous.links()));
        let (address, trailer) =
            self.append_with(key, value, value.len() as u32 | LINKED, request)?;
        let (first, second) = links.unwrap_or((last, address));
        put(put(trailer, &first.0.to_le_bytes()), &second.0.to_le_bytes());

        let previous = self.pages.at_mut(last);
        Header { key_word: header.key_word | FOLLOWED, ..header }.write(previous);
        if links.is_some() {
            put(&mut previous[header.trailer_start() + 8..], &address.0.to_le_bytes());
        }
        Ok(address)
    }

    /// Appends a record whose value can grow in place to `room` bytes.
    #[inline(always)]
    pub(super) fn append_elastic(
        &mut self,
        key: &[u8],
        value: &[u8],
        room: usize,
        request: Request,
    ) -> Result<Address> {
        let (address, _) = self.append_with(key, value, room as u32 | ELASTIC, request)?;
        self.set_len(address, value.len());
        Ok(address)
    }

    /// Leaves a record out of all scans.
    pub(super) fn kill(&mut self, address: Address) {
        let record = self.pages.at_mut(address);
        let header = Header::read(record);
        Header { key_word: header.key_word | DEAD, ..header }.write(record);
    }

    /// The first live record from `position` on, which moves past it.
    #[cfg_attr(not(small_code), inline(always))]
    pub(crate) fn scan(&self, position: &mut Address) -> Option<(Address, Record<'_>)> {
        loop {
            let address = self.pages.seek(*position)?;
            let record = self.get(address);
            *position = self.pages.after(address, record.size());
            if record.header.key_word & DEAD == 0 {
                return Some((address, record));
            }
        }
    }

    /// The live records from `position` on, in the order in which they were appended.
    #[inline]
    pub(crate) fn iter_from(
        &self,
        mut position: Address,
    ) -> impl Iterator<Item = (Address, Record<'_>)> + Clone {
        iter::from_fn(move || self.scan(&mut position))
    }

    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = (Address, Record<'_>)> + Clone {
        self.iter_from(Address::default())
    }

    /// How many bits the addresses in use need.
    pub(crate) fn address_bits(&self) -> u32 {
        (self.pages.page_start(self.pages.page_count()).0 - 1).ilog2() + 1
    }
}
