//! Groups of whole values, which are what a stream's payloads hold.
//!
//! A group is one block, or as many as its one long value needs. So values need no lengths of their
//! own, and a reader can lend them where they lie.

use core::mem;

use super::{
    policy::{BlockId, Settings},
    value::{Output, SerializerId, TypeTag, Value},
};
use crate::{
    block::{Sink, Source, Stream},
    bytes::array_at,
    error::{Error, Result, verify},
    memory::{Boxed, NamedAccount, Page, Pool, Request},
};

const HEADER_BYTES: usize = 24;

/// What a reader and a writer must agree on.
#[derive(Clone, Copy, Debug)]
pub(super) struct Contents {
    pub(super) id: BlockId,
    pub(super) serializer: SerializerId,
    pub(super) tag: TypeTag,
    /// The tag that older writers gave the same type, which a reader accepts too.
    pub(super) older_tag: Option<TypeTag>,
}

impl Contents {
    /// A stream of `T` that gets the compact serializer whatever its kind.
    pub(super) fn compact<T: Value>(id: BlockId) -> Self {
        Self { id, serializer: SerializerId::COMPACT, tag: T::tag(), older_tag: None }
    }
}

/// What writing and reading have in common.
struct Groups {
    /// Holds one group, with its header.
    page: Page,
    /// Boxed, since writers and readers are passed by value over a kernel's small stack.
    state: Boxed<StreamState>,
    account: NamedAccount,
}

/// What is needed once for each group, and not for each value.
struct StreamState {
    stream: Stream,
    contents: Contents,
    max_value_bytes: usize,
    failure: Result<()>,
    /// The group's page. It is allocated from the same prepayment, and then moved to [`Groups`].
    first_page: Page,
}

impl StreamState {
    #[inline(never)]
    fn new(
        account: &NamedAccount,
        settings: &Settings,
        contents: &Contents,
        compresses: bool,
    ) -> Result<Boxed<Self>> {
        let Settings { block_bytes, max_value_bytes, .. } = *settings;
        let codec = settings.codec(compresses);
        let bytes =
            size_of::<Self>() + codec.scratch_bytes(block_bytes) + block_bytes - codec.overhead();
        account.prepaid(bytes, |pool| {
            Boxed::make(pool, || {
                let contents @ Contents { id, serializer, .. } = *contents;
                let stream = Stream::new(pool, &codec, block_bytes, serializer.0, id.number)?;
                let first_page = pool.page(stream.max_payload())?;
                Ok(Self { stream, contents, max_value_bytes, failure: Ok(()), first_page })
            })
        })
    }
}

impl Groups {
    fn new(account: NamedAccount, mut state: Boxed<StreamState>) -> Self {
        Self { page: mem::take(&mut state.first_page), state, account }
    }

    fn check_len(&self, bytes: usize) -> Result<()> {
        let max_bytes = self.state.max_value_bytes;
        if bytes <= max_bytes { Ok(()) } else { Err(Error::RecordTooLarge { bytes, max_bytes }) }
    }

    /// Makes the page at least `needed` bytes long, and keeps its contents.
    fn grow(&mut self, needed: usize) -> Result<()> {
        if needed > self.page.len() {
            let doubled = (2 * self.page.len()).min(HEADER_BYTES + self.state.max_value_bytes);
            self.page.grow(self.account.pool(), needed.max(doubled), Request::Required)?;
        }
        Ok(())
    }

    /// Makes an error the answer to every later call, unless it invites the caller to try again.
    fn latch(&mut self, result: Result<()>) -> Result<()> {
        self.state.failure = match result {
            Err(error) if error == Error::WouldBlock || error.is_out_of_room() => Ok(()),
            result => result,
        };
        result
    }
}

pub(super) struct GroupWriter<S> {
    groups: Groups,
    sink: S,
    /// The values in the group, and where they end in the page.
    count: u64,
    filled: usize,
    /// How far the group may grow. The sink has reserved room for that much. After a failure it is
    /// 0, so that no value fits.
    limit: usize,
}

impl<S: Sink> GroupWriter<S> {
    pub(super) fn new(
        pool: &Pool,
        settings: &Settings,
        contents: Contents,
        mut sink: S,
    ) -> Result<Self> {
        let compresses = settings.compresses(contents.id.kind);
        let account = pool.named_account("stream writer")?;
        let state = StreamState::new(&account, settings, &contents, compresses)?;
        sink.reserve(state.stream.encoded_len(state.stream.max_payload()))?;
        Ok(Self::assemble(account, state, sink))
    }

    /// Not inlined: it copies the parts on the stack, and those copies must not lie under a reclaim.
    #[inline(never)]
    fn assemble(account: NamedAccount, state: Boxed<StreamState>, sink: S) -> Self {
        let groups = Groups::new(account, state);
        Self { limit: groups.page.len(), groups, sink, count: 0, filled: HEADER_BYTES }
    }

    /// Appends the value that `encode` writes, or nothing.
    #[inline(always)]
    pub(super) fn push(
        &mut self,
        encode: impl Fn(&mut Output<'_>) -> Result<(), u32>,
    ) -> Result<()> {
        debug_assert!(self.limit == 0 || self.filled <= self.limit);
        // A value that does not fit is measured, and then written again in a group with room.
        let mut is_retry = false;
        loop {
            let buffer = &mut self.groups.page[..self.limit];
            let mut output = Output { buffer, position: self.filled };
            encode(&mut output).map_err(|code| Error::SerializerFailed { code })?;
            let end = output.position;
            if end <= self.limit {
                (self.filled, self.count) = (end, self.count + 1);
                return Ok(());
            }
            if is_retry {
                return Err(Error::SerializerFailed { code: u32::MAX });
            }
            self.start_group(end - self.filled)?;
            is_retry = true;
        }
    }

    /// Appends each byte as a value: all of them, or none if there is no room.
    pub(super) fn push_bytes(&mut self, mut bytes: &[u8]) -> Result<()> {
        if self.filled + bytes.len() > self.limit {
            self.reserve_bytes(bytes.len())?;
        }
        loop {
            let piece;
            (piece, bytes) = bytes.split_at(bytes.len().min(self.limit - self.filled));
            self.groups.page[self.filled..][..piece.len()].copy_from_slice(piece);
            self.filled += piece.len();
            self.count += piece.len() as u64;
            if bytes.is_empty() {
                return Ok(());
            }
            self.start_group(0)?;
        }
    }

    /// Has the sink reserve what `push_bytes` needs for `len` bytes.
    pub(super) fn reserve_bytes(&mut self, len: usize) -> Result<()> {
        self.groups.state.failure?;
        let stream = &self.groups.state.stream;
        let blocks = len.div_ceil(stream.max_payload() - HEADER_BYTES) + 1;
        self.sink.reserve(stream.encoded_len(stream.max_payload()).saturating_mul(blocks))
    }

    /// Writes the group, and starts one with room for a value of `len` bytes. Whatever can be
    /// refused comes first, while the group can still be finished.
    #[cold]
    fn start_group(&mut self, len: usize) -> Result<()> {
        self.groups.state.failure?;
        self.groups.check_len(len)?;
        let stream = &self.groups.state.stream;
        let limit = stream.max_payload().max(HEADER_BYTES + len);
        self.sink.reserve(stream.encoded_len(self.filled) + stream.encoded_len(limit))?;
        self.groups.grow(limit)?;
        if self.count > 0 {
            self.write_group(false)?;
        }
        self.limit = limit;
        Ok(())
    }

    fn write_group(&mut self, ends: bool) -> Result<()> {
        let Groups { page, state, .. } = &mut self.groups;
        let StreamState { stream, contents, failure, .. } = &mut **state;
        (*failure)?;
        page[..8].copy_from_slice(&contents.tag.0.to_le_bytes());
        page[8..16].copy_from_slice(&self.count.to_le_bytes());
        page[16..20].copy_from_slice(&((self.filled - HEADER_BYTES) as u32).to_le_bytes());
        page[20..24].copy_from_slice(&(contents.id.kind as u32).to_le_bytes());
        // If the sink panics, the stream stays poisoned.
        (*failure, self.limit) = (Err(Error::Poisoned), 0);
        *failure = stream.write(&mut self.sink, &page[..self.filled], ends).map_err(final_error);
        (self.count, self.filled) = (0, HEADER_BYTES);
        *failure
    }

    pub(super) fn flush(&mut self) -> Result<()> {
        self.start_group(0)?;
        let flushed = self.sink.flush();
        let flushed = self.groups.latch(flushed);
        if self.groups.state.failure.is_err() {
            self.limit = 0;
        }
        flushed
    }

    pub(super) fn finish(mut self) -> Result<S> {
        self.write_group(true)?;
        self.sink.flush().map_err(final_error)?;
        Ok(self.sink)
    }
}

pub(super) struct GroupReader<S> {
    groups: Groups,
    source: S,
    /// The values that are left in the group, which lie from `position` to `end`.
    count: u64,
    position: usize,
    end: usize,
    /// How much of the next group has been read.
    received: usize,
}

impl<S: Source> GroupReader<S> {
    #[inline(never)] // Keeps its copies of the parts off the stack while values are read.
    pub(super) fn new(
        pool: &Pool,
        settings: &Settings,
        contents: Contents,
        source: S,
    ) -> Result<Self> {
        let account = pool.named_account("stream reader")?;
        let state = StreamState::new(&account, settings, &contents, false)?;
        let groups = Groups::new(account, state);
        Ok(Self { groups, source, count: 0, position: 0, end: 0, received: 0 })
    }

    /// The next value, as `decode` takes it off the front of the group. It must not leave more
    /// bytes than it was given.
    #[inline(always)]
    pub(super) fn pop<'a, T>(
        &'a mut self,
        decode: impl FnOnce(&mut &'a [u8]) -> Option<T>,
    ) -> Result<Option<T>> {
        if !self.has_values()? {
            return Ok(None);
        }
        let mut bytes = &self.groups.page[self.position..self.end];
        let value = decode(&mut bytes).ok_or(MALFORMED)?;
        (self.position, self.count) = (self.end - bytes.len(), self.count - 1);
        Ok(Some(value))
    }

    /// Pops the values of one group, which stay borrowed together. It stops at a malformed one,
    /// which the next call reports.
    #[inline]
    pub(super) fn pop_group<'a, T>(
        &'a mut self,
        decode: impl Fn(&mut &'a [u8]) -> Option<T>,
    ) -> Result<Option<impl Iterator<Item = T>>> {
        if !self.has_values()? {
            return Ok(None);
        }
        let Self { groups, count, position, end, .. } = self;
        let page = &groups.page;
        decode(&mut &page[*position..*end]).ok_or(MALFORMED)?;
        Ok(Some(core::iter::from_fn(move || {
            let (left, mut bytes) = (count.checked_sub(1)?, &page[*position..*end]);
            let value = decode(&mut bytes)?;
            (*position, *count) = (*end - bytes.len(), left);
            Some(value)
        })))
    }

    /// Pops values of one byte into `buffer`, and says how many.
    pub(super) fn pop_bytes(&mut self, buffer: &mut [u8]) -> Result<usize> {
        if buffer.is_empty() || !self.has_values()? {
            return Ok(0);
        }
        let mut bytes = &self.groups.page[self.position..self.end];
        if self.count != bytes.len() as u64 {
            return Err(MALFORMED);
        }
        let len = bytes.read(buffer)?;
        (self.position, self.count) = (self.position + len, self.count - len as u64);
        Ok(len)
    }

    #[inline(always)]
    fn has_values(&mut self) -> Result<bool> {
        if self.count > 0 { Ok(true) } else { self.next_group() }
    }

    /// Reads blocks until a group has values, and returns `false` at the end of the stream.
    #[cold]
    fn next_group(&mut self) -> Result<bool> {
        self.groups.state.failure?;
        while self.count == 0 {
            verify(self.position == self.end, "bytes are left over in a group")?;
            if self.groups.state.stream.has_ended() {
                verify(self.received == 0, "a value is cut short")?;
                return Ok(false);
            }
            // The page grows with what has arrived, never with what is claimed. A refusal does not
            // latch: the next call goes on from here.
            let most = self.received + self.groups.state.stream.max_payload();
            self.groups.grow(if self.received == 0 { 0 } else { most.min(self.end) })?;
            // If the source panics, the stream stays poisoned.
            self.groups.state.failure = Err(Error::Poisoned);
            let read = self.read_block();
            self.groups.latch(read)?;
        }
        Ok(true)
    }

    /// Adds a block to the group that is arriving, and opens the group if that completes it.
    fn read_block(&mut self) -> Result<()> {
        let Groups { page, state, .. } = &mut self.groups;
        let StreamState { stream, contents, .. } = &mut **state;
        self.received += stream.read(&mut self.source, &mut page[self.received..])?;
        verify(self.received >= HEADER_BYTES, "a group has no header")?;
        verify(u32::from_le_bytes(array_at(page, 20)) == contents.id.kind as u32, "wrong stream")?;
        let tag = TypeTag(u64::from_le_bytes(array_at(page, 0)));
        if tag != contents.tag && Some(tag) != contents.older_tag {
            return Err(Error::WrongType);
        }
        let count = u64::from_le_bytes(array_at(page, 8));
        let len = u32::from_le_bytes(array_at(page, 16)) as usize;
        self.groups.check_len(len)?;
        // Until the group is whole, there is nothing between `position` and `end` to pop.
        (self.position, self.end) = (HEADER_BYTES + len, HEADER_BYTES + len);
        verify(self.received <= self.end, "a group is longer than it says")?;
        if self.received == self.end {
            (self.count, self.position, self.received) = (count, HEADER_BYTES, 0);
        }
        Ok(())
    }
}

/// Replaces `WouldBlock` from a sink's call that cannot be repeated, since it would invite a retry.
fn final_error(error: Error) -> Error {
    let expected = "ready for the bytes that it has reserved";
    if error == Error::WouldBlock { Error::BadOption { option: "sink", expected } } else { error }
}

const MALFORMED: Error = Error::BlockCorrupt { reason: "a value is malformed" };
