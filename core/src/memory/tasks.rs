//! The tasks that are inside a consumer's `spill` or a call of the store.
//!
//! Such a task must not start a reclaim: a second spill would deepen its stack without bound, and
//! could wait for a store that the task itself has locked. The core has no thread-local storage and
//! cannot allocate here, so each task puts a node from its own stack in a list.

#![allow(unsafe_code)]

use core::{cell::Cell, iter, mem, ptr::NonNull};

use super::{Pool, ledger::Ledger, lock::Finally};

type Next = Cell<Option<NonNull<Node>>>;

struct Node {
    task: usize,
    next: Next,
}

/// # Invariants
///
/// Every node in the list is live, and is reached only through the list, under the pool's lock.
#[derive(Default)]
pub(super) struct Tasks(Next);

// SAFETY: whoever has the list has the only access to its nodes, which are plain data.
unsafe impl Send for Tasks {}

impl Tasks {
    pub(super) fn contains(&self, task: usize) -> bool {
        self.nodes().any(|node| node.task == task)
    }

    fn nodes(&self) -> impl Iterator<Item = &Node> {
        // SAFETY: the node is in the list, and its task needs the list to take it out.
        let follow = |next: &Next| next.get().map(|node| unsafe { node.as_ref() });
        iter::successors(follow(&self.0), move |node| follow(&node.next))
    }

    fn remove(&self, node: &Node) {
        let mut links = iter::once(&self.0).chain(self.nodes().map(|node| &node.next));
        if let Some(link) = links.find(|link| link.get() == Some(node.into())) {
            link.set(node.next.get());
        }
    }
}

impl Pool {
    /// The calling task. Where the host supplies no ids, all tasks are taken for the same one.
    pub(super) fn task(&self) -> usize {
        self.account.root.options.task_id.map_or(0, |current| current())
    }

    /// Runs `call`, during which this task's requests and reclaims ask no consumer to spill.
    #[inline(always)]
    pub(crate) fn without_reclaim<R>(&self, call: impl FnOnce() -> R) -> R {
        let node = Node { task: self.task(), next: Cell::new(None) };
        let _leave = Finally(|| self.leave(&node));
        self.enter(&node);
        call()
    }

    #[inline(never)]
    fn enter(&self, node: &Node) {
        self.ledger(|ledger| node.next.set(ledger.tasks.0.replace(Some(node.into()))));
    }

    #[inline(never)]
    fn leave(&self, node: &Node) {
        let remove = |ledger: &mut Ledger| ledger.tasks.remove(node);
        // The node is about to die, so it must leave the list even if the host's lock panics.
        let on_panic = Finally(|| self.account.root.ledger.without_host_lock(remove));
        self.ledger(remove);
        mem::forget(on_panic);
    }
}
