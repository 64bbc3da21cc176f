//! Keeps a store to one [`Spill`](super::Spill) at a time.
//!
//! A spill uses its store from offset 0, so two would overwrite each other. A store that is given
//! by value has one owner already. One behind a reference or a pointer is entered in a list of the
//! whole program, whose nodes are charged to the spills' pools.

use spin::mutex::SpinMutex;

use super::StoreId;
use crate::{
    error::{Error, Result},
    memory::{Pool, Shared},
};

type Link = SpinMutex<Option<Shared<Node>>>;

struct Node {
    store: StoreId,
    next: Link,
}

/// The leases. Its lock is held for a whole walk, inside the host's lock. A linked node also has
/// its [`Lease`], so no pointer that is dropped during a walk is the last.
static LEASES: SpinMutex<Link> = SpinMutex::new(SpinMutex::new(None));

/// The right to use a shared store. It ends on drop.
pub(super) struct Lease {
    node: Shared<Node>,
    pool: Pool,
}

impl Lease {
    pub(super) fn take(pool: &Pool, store: StoreId) -> Result<Self> {
        let node = Shared::new(Node { store, next: SpinMutex::new(None) }, pool)?;
        let is_free = with_link_to(pool, store, |link| {
            link.get_or_insert_with(|| node.clone()).same_block(&node)
        });
        if is_free { Ok(Self { node, pool: pool.clone() }) } else { Err(Error::StoreInUse) }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        with_link_to(&self.pool, self.node.store, |link| *link = self.node.next.lock().take());
    }
}

/// Runs `edit` on the link to the node of `store`, or else on the empty link at the end.
fn with_link_to<R>(
    pool: &Pool,
    store: StoreId,
    edit: impl FnOnce(&mut Option<Shared<Node>>) -> R,
) -> R {
    pool.guard(()).with(|()| {
        let first = LEASES.lock();
        let mut previous: Option<Shared<Node>> = None;
        loop {
            let mut link = previous.as_ref().map_or(&*first, |node| &node.next).lock();
            let Some(next) = link.clone().filter(|node| node.store != store) else {
                return edit(&mut link);
            };
            drop(link);
            previous = Some(next);
        }
    })
}
