//! Doubly linked lists that share a fixed array, so that no change to them allocates.

use core::{
    iter,
    ops::{Index, IndexMut},
};

use crate::{
    error::Result,
    memory::{Pool, PoolVec},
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

/// Places that are in no list hold the default value.
pub(super) struct Nodes<T> {
    nodes: PoolVec<Node<T>>,
    first_free: Option<Id>,
}

impl<T: Default> Nodes<T> {
    pub(super) const BYTES_EACH: usize = size_of::<Node<T>>();

    pub(super) fn new(pool: &Pool, capacity: usize) -> Result<Self> {
        let mut nodes = PoolVec::<Node<T>>::filled(pool, capacity)?;
        let mut first_free = None;
        for (id, node) in (0..).zip(nodes.iter_mut()) {
            node.next = first_free.replace(id);
        }
        Ok(Self { nodes, first_free })
    }

    /// Appends a default element to `list`, unless the array is full.
    pub(super) fn push(&mut self, list: &mut List) -> Option<Id> {
        let id = self.first_free?;
        let previous = list.last.replace(id);
        list.len += 1;
        let node = &mut self.nodes[id as usize];
        (self.first_free, node.previous) = (node.next.take(), previous);
        *previous.map_or(&mut list.first, |id| &mut self.nodes[id as usize].next) = Some(id);
        Some(id)
    }

    pub(super) fn remove(&mut self, list: &mut List, id: Id) -> T {
        let free = Node { next: self.first_free.replace(id), ..Node::default() };
        let Node { value, previous, next } = core::mem::replace(&mut self.nodes[id as usize], free);
        *previous.map_or(&mut list.first, |id| &mut self.nodes[id as usize].next) = next;
        *next.map_or(&mut list.last, |id| &mut self.nodes[id as usize].previous) = previous;
        list.len -= 1;
        value
    }

    pub(super) fn next(&self, id: Id) -> Option<Id> {
        self.nodes[id as usize].next
    }

    pub(super) fn ids(&self, list: List) -> impl Iterator<Item = Id> {
        iter::successors(list.first, |&id| self.next(id))
    }
}

impl<T> Index<Id> for Nodes<T> {
    type Output = T;

    fn index(&self, id: Id) -> &T {
        &self.nodes[id as usize].value
    }
}

impl<T> IndexMut<Id> for Nodes<T> {
    fn index_mut(&mut self, id: Id) -> &mut T {
        &mut self.nodes[id as usize].value
    }
}
