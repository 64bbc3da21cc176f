//! Double-ended queues of numbered blocks on one tape. Each block links to the next, so a queue
//! takes a few words of memory however long it is.
//!
//! The tape is cut into segments of one size, each of which holds blocks of one queue. A segment
//! whose blocks have been popped goes on a free list, which is threaded through the segments. Those
//! of an abandoned queue are found by following its links, one segment at a time, as they are needed.

use core::ops::Range;

use super::{
    Coder, Spill, Tape,
    chain::fetch,
    coder::Packed,
    format::{Header, Label, RECORDS},
};
use crate::{
    error::{Result, verify},
    memory::{Boxed, Pool, PoolVec},
};

/// How many of the longest blocks fit a segment. Less than one of them goes unused.
const BLOCKS_PER_SEGMENT: u64 = 8;

/// Where a block is, and where the next one is or will be.
#[derive(Clone, Copy)]
pub(crate) struct Link {
    pub(crate) position: u64,
    pub(crate) next: u64,
}

#[derive(Default)]
struct Queue {
    stream: u64,
    numbers: Range<u64>,
    /// The position of the first block, and where the next appended one will go. `None` until the
    /// queue has a segment.
    ends: Option<Link>,
    /// The generation that `ends` was set in. In a later one the queue has no segment.
    generation: u64,
    next_abandoned: Option<usize>,
}

pub(crate) struct Queues {
    queues: PoolVec<Queue>,
    coder: Coder,
    tape: Tape,
    /// The blocks in all queues together, but for abandoned ones.
    blocks: u64,
    /// How often the tape has been emptied.
    generation: u64,
    /// The first of the abandoned queues that still have segments.
    abandoned: Option<usize>,
    /// How many bytes to read of the next block, whose length is known only from its header.
    guess: usize,
    /// The free list: the stream that its links are written as, its length, and its head.
    free_stream: u64,
    free_count: u64,
    first_free: u64,
}

impl Queues {
    /// The bytes that `new` takes beside the box.
    pub(crate) fn bytes(spill: &Spill, count: usize, payload: usize) -> usize {
        spill.shuffle_codec().scratch_bytes(block_bytes(spill, payload))
            + Tape::BYTES
            + count * size_of::<Queue>()
    }

    /// Makes `count` queues, whose blocks hold up to `payload` bytes.
    #[inline(never)] // Keeps its parts off the stack while the rest of an exchange is made.
    pub(crate) fn new(
        pool: &Pool,
        spill: &Spill,
        count: usize,
        payload: usize,
    ) -> Result<Boxed<Self>> {
        let (codec, tape) = (spill.shuffle_codec(), Tape::new(pool, spill)?);
        let coder = Coder::new(pool, codec, block_bytes(spill, payload), spill.unit())?;
        let mut queues = PoolVec::<Queue>::filled(pool, count)?;
        queues.iter_mut().for_each(|queue| queue.stream = tape.new_stream());
        let (guess, free_stream) = (coder.padded_len(0), tape.new_stream());
        Boxed::make(pool, || {
            Ok(Self {
                queues,
                coder,
                tape,
                blocks: 0,
                generation: 0,
                abandoned: None,
                guess,
                free_stream,
                free_count: 0,
                first_free: 0,
            })
        })
    }

    /// The numbers of a queue's blocks.
    pub(crate) fn numbers(&self, queue: usize) -> Range<u64> {
        self.queues[queue].numbers.clone()
    }

    /// Adds a block at either end: `number` is next to the queue's numbers, if it has any.
    #[inline(never)]
    pub(crate) fn push(&mut self, queue: usize, number: u64, payload: &[u8]) -> Result<Link> {
        let Queue { stream, ref numbers, .. } = self.queues[queue];
        let numbers = if numbers.is_empty() { number..number } else { numbers.clone() };
        let mut ends = match self.ends(queue) {
            Some(ends) => ends,
            None => self.take_segment().map(|segment| Link { position: segment, next: segment })?,
        };
        // Taking a segment uses the coder, so it is decided before the packed length is known.
        let most = self.coder.padded_len(payload.len()) as u64;
        let segment_bytes = self.segment_bytes();
        let (link, packed);
        if number == numbers.end {
            let is_full = ends.next % segment_bytes + most + self.longest_block() > segment_bytes;
            let segment = is_full.then(|| self.take_segment()).transpose()?;
            packed = self.coder.pack(payload);
            let next = segment.unwrap_or(ends.next + packed.padded_len as u64);
            link = Link { position: ends.next, next };
            ends.next = next;
        } else {
            debug_assert_eq!(number + 1, numbers.start);
            let fits = ends.position % segment_bytes >= most;
            let end = if fits { ends.position } else { self.take_segment()? + segment_bytes };
            packed = self.coder.pack(payload);
            link = Link { position: end - packed.padded_len as u64, next: ends.position };
            ends.position = link.position;
        }
        self.write(packed, stream, number, link)?;
        let numbers = numbers.start.min(number)..numbers.end.max(number + 1);
        let (ends, generation) = (Some(ends), self.generation);
        self.queues[queue] = Queue { stream, numbers, ends, generation, next_abandoned: None };
        self.blocks += 1;
        Ok(link)
    }

    /// Reads block `number`, which is at `position` or else first in its queue. Returns the length
    /// of its payload, and its link.
    pub(crate) fn read(
        &mut self,
        queue: usize,
        number: u64,
        position: Option<u64>,
        payload: &mut [u8],
    ) -> Result<(usize, Link)> {
        let Queue { stream, ends, .. } = self.queues[queue];
        let position = position.or(ends.map(|ends| ends.position)).unwrap_or_default();
        self.guess = fetch(&mut self.coder, &self.tape, position, self.guess)?;
        let (len, next) = self.open(stream, number, payload)?;
        Ok((len, Link { position, next }))
    }

    /// Removes a queue's first block, whose link is `first`, so that its space is used again.
    pub(crate) fn pop(&mut self, queue: usize, first: Link) -> Result<()> {
        let queue = &mut self.queues[queue];
        queue.numbers.start += 1;
        queue.ends = queue.ends.map(|ends| Link { position: first.next, ..ends });
        self.blocks -= 1;
        let segment = |position| position - position % self.segment_bytes();
        if self.blocks == 0 {
            self.clear();
        } else if segment(first.position) != segment(first.next) {
            let link = Link { position: segment(first.position), next: self.first_free };
            let packed = self.coder.pack(&[]);
            self.write(packed, self.free_stream, self.free_count, link)?;
            (self.first_free, self.free_count) = (link.position, self.free_count + 1);
        }
        Ok(())
    }

    /// Gives up a queue's blocks unread, so that their space is used again. No call may name the
    /// queue afterwards.
    pub(crate) fn abandon(&mut self, queue: usize) {
        let numbers = self.numbers(queue);
        self.blocks -= numbers.end - numbers.start;
        if self.blocks == 0 {
            self.clear();
        } else if self.ends(queue).is_some() {
            self.queues[queue].next_abandoned = self.abandoned.replace(queue);
        }
    }

    fn ends(&self, queue: usize) -> Option<Link> {
        let Queue { ends, generation, .. } = self.queues[queue];
        ends.filter(|_| generation == self.generation)
    }

    /// Gives the whole tape back to the store, and takes every queue's segment with it.
    fn clear(&mut self) {
        self.generation += 1;
        (self.abandoned, self.free_count, self.first_free) = (None, 0, 0);
        self.tape.truncate(0);
    }

    /// Takes the first segment of the first abandoned queue, if there is one.
    ///
    /// It reads only headers, and so cannot check them. A damaged link leads to no block of this
    /// queue, which is found before the segment that it points to is used.
    fn take_abandoned_segment(&mut self) -> Result<Option<u64>> {
        let (segment_bytes, header_bytes) = (self.segment_bytes(), self.coder.padded_len(0));
        let Some(queue) = self.abandoned.map(|number| &mut self.queues[number]) else {
            return Ok(None);
        };
        let Some(ends) = &mut queue.ends else { return Ok(None) };
        let segment = ends.position / segment_bytes;
        while ends.position / segment_bytes == segment {
            let Some(number) = queue.numbers.next() else {
                self.abandoned = queue.next_abandoned;
                break;
            };
            let header = &mut self.coder.inbox()[..header_bytes];
            self.tape.read(ends.position, header)?;
            let Label { stream, sequence, next, .. } = Header::read(header)?.label;
            verify((stream, sequence) == (queue.stream, number), "bad link")?;
            ends.position = if queue.numbers.is_empty() { ends.next } else { next };
        }
        Ok(Some(segment * segment_bytes))
    }

    fn longest_block(&self) -> u64 {
        self.coder.padded_len(self.coder.max_payload()) as u64
    }

    fn segment_bytes(&self) -> u64 {
        self.longest_block() * BLOCKS_PER_SEGMENT
    }

    fn take_segment(&mut self) -> Result<u64> {
        let Some(remaining) = self.free_count.checked_sub(1) else {
            let abandoned = self.take_abandoned_segment()?;
            return Ok(abandoned.unwrap_or_else(|| self.tape.extend(self.segment_bytes(), 1)));
        };
        let (segment, len) = (self.first_free, self.coder.padded_len(0));
        fetch(&mut self.coder, &self.tape, segment, len)?;
        (_, self.first_free) = self.open(self.free_stream, remaining, &mut [])?;
        self.free_count = remaining;
        Ok(segment)
    }

    fn write(&mut self, packed: Packed<'_>, stream: u64, sequence: u64, link: Link) -> Result<()> {
        let label =
            Label { serializer: RECORDS, stream, sequence, next: link.next, is_last: false };
        self.tape.write(link.position, self.coder.seal(packed, label)?)
    }

    /// Checks the fetched block. Returns the length of its payload, and where the next one is.
    fn open(&mut self, stream: u64, sequence: u64, payload: &mut [u8]) -> Result<(usize, u64)> {
        let (label, len) = self.coder.open(payload)?;
        verify(label.serializer == RECORDS && label.stream == stream, "wrong stream")?;
        verify(label.sequence == sequence, "out of order")?;
        verify(label.next < self.tape.end(), "bad link")?;
        Ok((len, label.next))
    }
}

/// The length of a block that holds `payload` bytes whole.
fn block_bytes(spill: &Spill, payload: usize) -> usize {
    (payload + spill.shuffle_codec().overhead()).next_multiple_of(spill.unit())
}
