//! Doubly linked lists that share a fixed array, so that no change to them allocates.

use core::{
    iter, mem,
    ops::{Index, IndexMut},
};

use crate::{
    error::Result,
    memory::{Pool, PoolVec, Request},
};

/// An element's place in the array. It is the element's until that is removed.
pub(super) type Id = u32;

#[derive(Clone, Copy, Default)]
pub(super) struct List {
    pub(super) first: Option<Id>,
    pub(super) last: Option<Id>,
    pub(super) len: usize,
}

#[derive(Default)]
struct Node<T> {
    value: T,
    previous: Option<Id>,
    next: Option<Id>,
}

/// The array. A place whose element was removed holds the default value, and is used again.
pub(super) struct Nodes<T> {
    nodes: PoolVec<Node<T>>,
    first_free: Option<Id>,
}

impl<T: Default> Nodes<T> {
    pub(super) const BYTES_EACH: usize = size_of::<Node<T>>();

    pub(super) fn new(pool: &Pool, capacity: usize) -> Result<Self> {
        Ok(Self {
            nodes: PoolVec::with_capacity(pool, capacity, Request::Required)?,
            first_free: None,
        })
    }

    /// Moves to the array of `other`, which is empty, if that is larger. Ids stay as they are.
    pub(super) fn grow_into(&mut self, other: &mut Self) {
        if other.nodes.capacity() > self.nodes.capacity() {
            other.nodes = self.nodes.move_into(mem::take(&mut other.nodes));
        }
    }

    /// Appends `value` to `list`. The array must have room.
    pub(super) fn push(&mut self, list: &mut List, value: T) -> Id {
        let id = self.first_free.unwrap_or(self.nodes.len() as Id);
        if self.first_free.is_none() {
            let has_room = self.nodes.push(Node::default()).is_ok();
            debug_assert!(has_room);
        }
        count_visit();
        let previous = list.last.replace(id);
        let node = Node { value, previous, next: None };
        self.first_free = mem::replace(&mut self.nodes[id as usize], node).next;
        *previous.map_or(&mut list.first, |id| &mut self.nodes[id as usize].next) = Some(id);
        list.len += 1;
        id
    }

    pub(super) fn remove(&mut self, list: &mut List, id: Id) -> T {
        let free = Node { next: self.first_free.replace(id), ..Node::default() };
        let Node { value, previous, next } = mem::replace(&mut self.nodes[id as usize], free);
        *previous.map_or(&mut list.first, |id| &mut self.nodes[id as usize].next) = next;
        *next.map_or(&mut list.last, |id| &mut self.nodes[id as usize].previous) = previous;
        list.len -= 1;
        value
    }

    /// Removes the first element of `list`.
    pub(super) fn pop(&mut self, list: &mut List) -> Option<T> {
        list.first.map(|id| self.remove(list, id))
    }

    pub(super) fn next(&self, id: Id) -> Option<Id> {
        count_visit();
        self.nodes[id as usize].next
    }

    /// The value in every place, whatever its list.
    pub(super) fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.nodes.iter_mut().map(|node| &mut node.value)
    }

    pub(super) fn ids(&self, list: List) -> impl Iterator<Item = Id> {
        iter::successors(list.first, |&id| self.next(id))
    }
}

impl<T> Index<Id> for Nodes<T> {
    type Output = T;

    fn index(&self, id: Id) -> &T {
        count_visit();
        &self.nodes[id as usize].value
    }
}

impl<T> IndexMut<Id> for Nodes<T> {
    fn index_mut(&mut self, id: Id) -> &mut T {
        count_visit();
        &mut self.nodes[id as usize].value
    }
}

/// Lets the exchange's tests measure its work without a clock.
#[inline(always)]
fn count_visit() {
    #[cfg(test)]
    VISITS.set(VISITS.get() + 1);
}

#[cfg(test)]
extern crate std;

#[cfg(test)]
std::thread_local!(pub(super) static VISITS: core::cell::Cell<u32> = const { core::cell::Cell::new(0) });
