//! The process's extents by address, through which a new pool finds its backend.

use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr;
use std::sync::{Mutex, MutexGuard, PoisonError, Weak};

use spillmap::{Allocator, Backend};

use crate::process_id;

struct Entry {
    end: usize,
    owner: Weak<dyn Backend>,
    /// As [`Mapping::only_process`](crate::Mapping).
    only_process: Option<u32>,
}

fn extents() -> MutexGuard<'static, BTreeMap<usize, Entry>> {
    static EXTENTS: Mutex<BTreeMap<usize, Entry>> = Mutex::new(BTreeMap::new());
    EXTENTS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One extent's entry. It is dropped before the extent is unmapped, and so before its owner ends.
pub(crate) struct Registration(usize);

impl Registration {
    pub(crate) fn new(
        span: &Range<usize>,
        owner: Weak<dyn Backend>,
        only_process: Option<u32>,
    ) -> Self {
        spillmap::set_backend_finder(find);
        extents().insert(span.start, Entry { end: span.end, owner, only_process });
        Self(span.start)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        extents().remove(&self.0);
    }
}

fn find(allocator: &dyn Allocator) -> Option<&dyn Backend> {
    let address = ptr::from_ref(allocator).addr();
    let extents = extents();
    let (_, entry) = extents.range(..=address).next_back()?;
    let is_inside = address < entry.end && entry.only_process.is_none_or(|id| id == process_id());
    // SAFETY: `allocator` lies in the owner's memory, so the owner lives while it is borrowed.
    is_inside.then(|| unsafe { &*entry.owner.as_ptr() })
}
