//! The list of allocators through which a new pool finds its backend.

use std::ptr;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use spillmap::{Allocator, Backend};

pub(crate) trait Registered: Backend {
    /// Whether `address` is in a mapping that lasts no longer than `self`.
    fn owns(&self, address: usize) -> bool;
}

static REGISTRY: Mutex<Vec<Weak<dyn Registered>>> = Mutex::new(Vec::new());

pub(crate) fn register(backend: Weak<dyn Registered>) {
    let mut registry = REGISTRY.lock().unwrap_or_else(PoisonError::into_inner);
    registry.retain(|backend| backend.strong_count() > 0);
    registry.push(backend);
    spillmap::set_backend_finder(find);
}

fn find(resident: &dyn Allocator) -> Option<&dyn Backend> {
    let address = ptr::from_ref(resident).addr();
    let registry = REGISTRY.lock().unwrap_or_else(PoisonError::into_inner);
    let owner = registry.iter().filter_map(Weak::upgrade).find(|owner| owner.owns(address))?;
    // SAFETY: `resident` lies in the owner's memory, so the owner lives while it is borrowed.
    Some(unsafe { &*Arc::as_ptr(&owner) })
}
