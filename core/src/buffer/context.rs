//! [`BufferContext`], and the guards through which its bytes are reached.

use core::{
    fmt, mem,
    ops::Deref,
    pin::Pin,
    task::{Context, Poll},
};

use super::{
    counted::{Counted, Reference},
    state::SpillStatus,
};
use crate::{
    error::{Error, Refused, Result, require},
    memory::{Page, Pool},
};

/// Which bytes of which stream a buffer holds.
#[derive(Clone, Copy, Debug, Default)]
struct Label {
    len: usize,
    index: u64,
    subpartition: usize,
}

/// A buffer that may be read, spilled and released at once, from any threads.
///
/// It has a count that starts at 1, and three marks that never clear: released, spill started, and
/// consumed by an id. Each guard adds 1 while it lives, and the release takes 1. At 0 the page
/// returns to its pool. Clones are handles of the same buffer; if the last handle and guard are
/// dropped without a release, the page returns then.
///
/// ```
/// use spillmap::{BufferContext, Error, SpillStatus};
///
/// let pool = spillmap_std::pool(1 << 20)?;
/// let mut page = pool.page(4096)?;
/// page[..5].copy_from_slice(b"hello");
/// let buffer = BufferContext::new(&pool, page, 5, 0, 0)?;
///
/// let (spill, end) = buffer.start_spilling().unwrap();
/// let read = buffer.consume(7)?;
/// buffer.release();
/// assert_eq!(buffer.consume(8).unwrap_err(), Error::Released);
/// assert_eq!((&*spill, &*read), (&b"hello"[..], &b"hello"[..]));
///
/// std::thread::spawn(move || spill.stored());
/// assert_eq!(spillmap_std::block_on(end), SpillStatus::Stored);
/// drop(read);
/// assert_eq!(buffer.references(), 0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
#[doc(alias = "HsBufferContext")]
pub struct BufferContext {
    counted: Counted,
    label: Label,
    /// The length of the page, which cannot be looked at while another thread may free it.
    capacity: usize,
}

impl BufferContext {
    /// The bytes that a context takes beside its page.
    pub(crate) const BYTES: usize = Counted::BYTES;

    /// Makes the first `len` bytes of `page` buffer number `index` of `subpartition`.
    ///
    /// # Errors
    ///
    /// With the page: [`Error::BadOption`] if it is shorter than `len`, or the pool's refusal of
    /// the context's own 200 bytes or so.
    pub fn new(
        pool: &Pool,
        mut page: Page,
        len: usize,
        index: u64,
        subpartition: usize,
    ) -> Result<Self, Refused<Page>> {
        let made = require(len <= page.len(), "len", "at most the page's length")
            .and_then(|()| Counted::new(pool, false));
        match made {
            Ok(counted) => {
                let mut buffer =
                    Self { counted, label: Label { len, index, subpartition }, capacity: 0 };
                buffer.swap_page(&mut page);
                Ok(buffer)
            }
            Err(error) => Err(Refused { value: page, error }),
        }
    }

    /// The buffer's number in its subpartition.
    pub fn index(&self) -> u64 {
        self.label.index
    }

    /// The subpartition that it belongs to.
    pub fn subpartition(&self) -> usize {
        self.label.subpartition
    }

    /// The count: the guards that live, plus 1 until the release.
    pub fn references(&self) -> usize {
        self.counted.state().references()
    }

    /// Whether [`release`](Self::release) has been called.
    pub fn is_released(&self) -> bool {
        self.counted.state().is_released()
    }

    /// How far the spill has come, or `None` if none has started.
    pub fn spill_status(&self) -> Option<SpillStatus> {
        self.counted.state().spill_status()
    }

    /// Whether `id` has consumed the buffer.
    pub fn is_consumed(&self, id: u8) -> bool {
        self.counted.is_consumed(id)
    }

    /// Refuses new guards, and frees the page once the present ones are gone. A second call does
    /// nothing.
    pub fn release(&self) {
        self.counted.release();
    }

    /// Starts the buffer's one spill, and gives the bytes to write and a future of the end.
    /// `None` if it is released, or a spill has started before.
    pub fn start_spilling(&self) -> Option<(SpillGuard, SpillEnd)> {
        Some((self.start_spill()?, SpillEnd { counted: self.counted.clone(), place: None }))
    }

    /// A future of the end of the spill, for any number of tasks. `None` if no spill has started.
    ///
    /// # Errors
    ///
    /// The refusal of `pool` to hold one more waker.
    #[doc(alias = "getSpilledFuture")]
    pub fn spill_end(&self, pool: &Pool) -> Result<Option<SpillEnd>> {
        let place = self.spill_status().map(|_| self.counted.other_wakers().take_place(pool));
        Ok(place
            .transpose()?
            .map(|place| SpillEnd { counted: self.counted.clone(), place: Some(place) }))
    }

    /// Gives the bytes to the consumer `id`.
    ///
    /// # Errors
    ///
    /// [`Error::Released`], or [`Error::AlreadyConsumed`] if `id` has had them before.
    pub fn consume(&self, id: u8) -> Result<BufferGuard> {
        let guard = self.lend()?;
        if self.counted.mark_consumed(id) { Ok(guard) } else { Err(Error::AlreadyConsumed) }
    }

    /// A context with an empty page. Its page stays at a count of 0, to be used again.
    pub(crate) fn recycled(pool: &Pool) -> Result<Self> {
        Ok(Self { counted: Counted::new(pool, true)?, label: Label::default(), capacity: 0 })
    }

    /// Starts the spill without a [`SpillEnd`]. Dropping one takes the host's lock, so a caller that
    /// holds that lock must use this.
    pub(crate) fn start_spill(&self) -> Option<SpillGuard> {
        Some(SpillGuard(self.guard(self.counted.start_spill()?)))
    }

    /// Gives the bytes to a consumer that keeps its own place, and so needs no mark.
    pub(crate) fn lend(&self) -> Result<BufferGuard> {
        self.counted.acquire().map(|reference| self.guard(reference)).ok_or(Error::Released)
    }

    /// Resets the count and the marks, unless a guard or another handle lives. Says whether it did.
    pub(crate) fn renew(&mut self) -> bool {
        self.counted.renew()
    }

    pub(crate) fn relabel(&mut self, len: usize, index: u64, subpartition: usize) {
        self.label = Label { len, index, subpartition };
    }

    #[inline]
    pub(crate) fn capacity(&self) -> usize {
        self.capacity
    }

    /// The whole page, or nothing while a guard or another handle lives.
    #[inline]
    pub(crate) fn page_mut(&mut self) -> &mut [u8] {
        self.counted.page_mut().map(|page| &mut page[..]).unwrap_or_default()
    }

    /// Exchanges its page with `page`. No guard or other handle may live.
    pub(crate) fn swap_page(&mut self, page: &mut Page) {
        if let Some(old) = self.counted.page_mut() {
            self.capacity = page.len();
            mem::swap(old, page);
        }
    }

    fn guard(&self, reference: Reference) -> BufferGuard {
        BufferGuard { reference, label: self.label }
    }
}

impl fmt::Debug for BufferContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BufferContext")
            .field("index", &self.index())
            .field("subpartition", &self.subpartition())
            .field("references", &self.references())
            .finish_non_exhaustive()
    }
}

/// A buffer's bytes, which stay in memory until this is dropped.
pub struct BufferGuard {
    reference: Reference,
    label: Label,
}

impl BufferGuard {
    /// The buffer's number in its subpartition.
    pub fn index(&self) -> u64 {
        self.label.index
    }

    /// The subpartition that it belongs to.
    pub fn subpartition(&self) -> usize {
        self.label.subpartition
    }
}

impl Deref for BufferGuard {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.reference.bytes()[..self.label.len]
    }
}

impl fmt::Debug for BufferGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("BufferGuard").field(&self.label).finish()
    }
}

/// The bytes of a spill that is under way. Dropping it ends the spill as failed.
#[derive(Debug)]
pub struct SpillGuard(BufferGuard);

impl SpillGuard {
    /// Ends the spill as stored.
    pub fn stored(mut self) {
        self.0.reference.outcome = Some(SpillStatus::Stored);
    }

    pub(crate) fn buffer(&self) -> &BufferGuard {
        &self.0
    }

    pub(crate) fn is_released(&self) -> bool {
        self.0.reference.state().is_released()
    }
}

impl Deref for SpillGuard {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

/// The end of a spill: [`SpillStatus::Stored`] or [`SpillStatus::Failed`].
///
/// It does not keep the bytes in memory. [`BufferContext::spill_status`] polls without a waker.
pub struct SpillEnd {
    counted: Counted,
    /// Its place among the buffer's other wakers, or `None` if it came from `start_spilling`.
    place: Option<usize>,
}

impl Future for SpillEnd {
    type Output = SpillStatus;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<SpillStatus> {
        // The waker is stored before the status is read, so a spill that ends in between wakes it.
        match self.place {
            Some(place) => self.counted.other_wakers().set(place, context.waker()),
            None => drop(self.counted.replace_waker(Some(context.waker().clone()))),
        }
        match self.counted.state().spill_status() {
            None | Some(SpillStatus::Pending) => Poll::Pending,
            Some(end) => Poll::Ready(end),
        }
    }
}

impl Drop for SpillEnd {
    fn drop(&mut self) {
        match self.place {
            Some(place) => self.counted.other_wakers().leave(place),
            None => drop(self.counted.replace_waker(None)),
        }
    }
}

opaque_debug!(SpillEnd);
