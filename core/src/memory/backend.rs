//! What a pool knows about the memory behind its allocator, and what it tells that memory.
//!
//! A pool takes any [`Allocator`], and that trait says nothing about the memory. So the hosted
//! backends install a finder, and a new pool asks it who owns the pool's first block. Going by the
//! address finds a backend behind any reference, box or wrapper.

use core::{
    any,
    fmt::{self, Write},
    marker::PhantomData,
};

use spin::mutex::SpinMutex;
use stable_deref_trait::StableDeref;

use super::{Pool, pointer::Pointer};
use crate::Allocator;

/// What a pool can ask of the memory behind its allocator, and tell it.
///
/// The provided allocators bring theirs. For an allocator of your own that keeps freed memory, give
/// one to [`PoolBuilder::build_with`](crate::PoolBuilder::build_with). No method is called under
/// the pool's lock, and none may call the pool.
pub trait Backend: Send + Sync + 'static {
    /// What the memory is, in a few words.
    fn name(&self) -> &str;

    /// Whether the memory is a mapped file, which the system may write to disk. Such a pool refuses
    /// to hold a key, or rows that are to be encrypted.
    fn is_file(&self) -> bool {
        false
    }

    /// The most that is resident now, in use or free, if that is known.
    fn resident_bytes(&self) -> Option<usize> {
        None
    }

    /// Why the allocator last refused a request, if that is known.
    fn last_refusal(&self) -> Option<Refusal> {
        None
    }

    /// Gives free memory back to the system. The pool calls this after [`Pool::reclaim`].
    fn trim(&self) {}

    /// The limit of a pool has changed: from 0 when it is made, and to 0 when it ends.
    fn limit_changed(&self, old: usize, new: usize) {
        let _ = (old, new);
    }

    /// A [`Reservation`](crate::Reservation) has changed. That much of the limit is spent elsewhere.
    fn reservation_changed(&self, old: usize, new: usize) {
        let _ = (old, new);
    }
}

/// The system's reason for refusing memory, from [`Pool::last_refusal`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    reason: heapless::String<120>,
    code: Option<i32>,
}

impl Refusal {
    /// Keeps up to 120 bytes of `reason`, and the system's error code if there is one.
    pub fn new(reason: impl fmt::Display, code: Option<i32>) -> Self {
        struct Truncating(heapless::String<120>);
        impl Write for Truncating {
            fn write_str(&mut self, text: &str) -> fmt::Result {
                text.chars().try_for_each(|letter| self.0.write_char(letter))
            }
        }
        let mut kept = Truncating(heapless::String::new());
        let _too_long = write!(kept, "{reason}");
        Self { reason: kept.0, code }
    }

    /// The system's error code.
    pub fn code(&self) -> Option<i32> {
        self.code
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)
    }
}

impl core::error::Error for Refusal {}

impl Pool {
    /// What the pool's memory is, such as `heap` or `mapped file in /var/tmp`. For an allocator
    /// that has no [`Backend`], this is the name of its type.
    pub fn backend_name(&self) -> &str {
        self.backend().name()
    }

    /// The most memory that the allocator keeps resident now, in use or free, for all who share
    /// it. For one that has no [`Backend`], this is [`used`](Self::used).
    pub fn resident_bytes(&self) -> usize {
        self.backend().resident_bytes().unwrap_or_else(|| self.used())
    }

    /// The system's reason for the latest [`AllocatorRefused`](crate::Error::AllocatorRefused),
    /// such as a full disk under a mapped file.
    pub fn last_refusal(&self) -> Option<Refusal> {
        self.backend().last_refusal()
    }
}

/// An [`Allocator`], or a `Box` or `Arc` of one. `Kind` only keeps the two cases apart, and is
/// inferred.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an `allocator_api2` 0.2 allocator, or a `Box` or `Arc` of one",
    note = "it must also be `Send + Sync + 'static`"
)]
pub trait IntoAllocator<Kind> {
    /// The allocator.
    fn into_allocator(self) -> impl Allocator + Send + Sync + 'static;
}

/// The kind of an allocator itself.
#[derive(Debug)]
pub enum Direct {}

/// The kind of a pointer that owns an allocator.
#[derive(Debug)]
pub enum Indirect {}

impl<A: Allocator + Send + Sync + 'static> IntoAllocator<Direct> for A {
    fn into_allocator(self) -> impl Allocator + Send + Sync + 'static {
        self
    }
}

// `AsRef` leaves out references, which are allocators themselves.
impl<A: Allocator + ?Sized, P> IntoAllocator<Indirect> for P
where
    P: StableDeref<Target = A> + AsRef<A> + Send + Sync + 'static,
{
    fn into_allocator(self) -> impl Allocator + Send + Sync + 'static {
        Pointer(self)
    }
}

/// The backend of an allocator of type `A` that no finder knows.
struct Unknown<A>(PhantomData<fn() -> A>);

impl<A: 'static> Backend for Unknown<A> {
    fn name(&self) -> &str {
        any::type_name::<A>()
    }
}

/// Gives the backend that owns the memory in which its argument lies.
type Finder = for<'a> fn(&'a dyn Allocator) -> Option<&'a dyn Backend>;

static FINDER: SpinMutex<Finder> = SpinMutex::new(|_| None);

/// For `spillmap-carve`, which the hosted backends are built on.
pub fn set_backend_finder(finder: Finder) {
    *FINDER.lock() = finder;
}

/// The backend of `allocator`, which was given as an `A` and lies in a block of its own memory.
pub(super) fn find<A: 'static>(allocator: &dyn Allocator) -> &dyn Backend {
    let finder = *FINDER.lock();
    finder(allocator).unwrap_or(const { &Unknown::<A>(PhantomData) })
}
