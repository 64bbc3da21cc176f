//! The list of a merge's sources, with room for their tree, and the reserve's two buffers.

use core::{
    mem,
    ops::{Deref, DerefMut},
};

use super::{
    order::Order,
    plan::MIN_FAN_IN,
    source::Source,
    tournament::{Player, Tournament},
};
use crate::{
    error::Result,
    memory::{Boxed, Page, Pool, PoolVec, Request},
};

/// Two vectors of one capacity, a power of two.
#[derive(Default)]
struct Lists {
    sources: PoolVec<Source>,
    nodes: PoolVec<Player>,
}

impl Lists {
    fn new(pool: &Pool, capacity: usize, request: Request) -> Result<Self> {
        let mut nodes = PoolVec::with_capacity(pool, capacity, request)?;
        while nodes.push(Player::default()).is_ok() {}
        Ok(Self { sources: PoolVec::with_capacity(pool, capacity, request)?, nodes })
    }
}

pub(super) struct Sources {
    lists: Lists,
    /// The reserve's lists, set aside while longer ones are in use.
    first_lists: Lists,
    /// The reserve's buffers, which each hold a block and the longest row. While a source uses one,
    /// its place here is empty.
    reserve: [Page; MIN_FAN_IN],
}

impl Sources {
    /// What a source takes beside its buffer.
    pub(super) const BYTES_EACH: usize = size_of::<Source>() + size_of::<Player>();

    #[inline(never)]
    pub(super) fn new(pool: &Pool, buffer_bytes: usize) -> Result<Boxed<Self>> {
        let lists = Lists::new(pool, MIN_FAN_IN, Request::Required)?;
        let reserve = [pool.page(buffer_bytes)?, pool.page(buffer_bytes)?];
        Boxed::new(pool, Self { lists, first_lists: Lists::default(), reserve })
    }

    /// The tournament between the first `count` sources.
    #[inline]
    pub(super) fn tournament<'a>(&'a mut self, count: usize, order: &'a Order) -> Tournament<'a> {
        let Lists { sources, nodes } = &mut self.lists;
        let nodes = &mut nodes[..count.next_power_of_two()];
        Tournament { nodes, sources: &mut sources[..count], order }
    }

    /// Makes room for `count` sources in all. The tree is lost if the lists grow.
    #[inline(always)]
    pub(super) fn make_room(&mut self, pool: &Pool, count: usize) -> Result<()> {
        if count > self.lists.sources.capacity() {
            let old = self.move_to(Lists::new(pool, count.next_power_of_two(), Request::Optional)?);
            if self.first_lists.nodes.is_empty() {
                self.first_lists = old;
            }
        }
        Ok(())
    }

    /// Goes back to the reserve's lists, if they are long enough. The tree is then lost.
    pub(super) fn shrink(&mut self) {
        if self.len() <= MIN_FAN_IN && !self.first_lists.nodes.is_empty() {
            let first = mem::take(&mut self.first_lists);
            self.move_to(first);
        }
    }

    fn move_to(&mut self, Lists { sources, nodes }: Lists) -> Lists {
        let sources = self.lists.sources.move_into(sources);
        Lists { sources, nodes: mem::replace(&mut self.lists.nodes, nodes) }
    }

    /// Adds an empty source at the end. Room must have been made for it.
    #[inline(never)]
    pub(super) fn push_empty(&mut self) {
        let fits = self.lists.sources.push(Source::default()).is_ok();
        debug_assert!(fits, "room is made before a source is added");
    }

    /// Adds `count` empty sources at the start.
    #[inline(never)]
    pub(super) fn insert_empty(&mut self, count: usize) {
        (0..count).for_each(|_| self.push_empty());
        if count > 0 {
            (count..self.len()).rev().for_each(|later| self.swap(later - count, later));
        }
    }

    /// One of the reserve's buffers, if one is free. It returns when its source is freed.
    pub(super) fn take_reserve(&mut self) -> Option<Page> {
        self.reserve.iter_mut().find(|page| !page.is_empty()).map(mem::take)
    }

    /// The reserve's last buffer. No piece is ever put in it, so it can be scratch space.
    pub(super) fn idle_buffer(&mut self) -> &mut Page {
        &mut self.reserve[MIN_FAN_IN - 1]
    }

    /// The reserve's buffers that are here, whether a source has them or not.
    pub(super) fn reserve_pages(&mut self) -> impl Iterator<Item = &mut Page> {
        let lent = self.lists.sources.iter_mut().filter(|source| source.is_reserve);
        let free = self.reserve.iter_mut().filter(|page| !page.is_empty());
        free.chain(lent.map(|source| &mut source.page))
    }

    /// Frees the buffer of a source, which is then empty.
    pub(super) fn free(&mut self, position: usize) {
        let source = &mut self.lists.sources[position];
        let page = mem::take(&mut source.page);
        (source.start, source.end) = (0, 0);
        if mem::take(&mut source.is_reserve)
            && let Some(place) = self.reserve.iter_mut().find(|page| page.is_empty())
        {
            *place = page;
        }
    }

    #[inline(never)]
    pub(super) fn remove_first(&mut self, count: usize) {
        if count > 0 {
            (count..self.len()).for_each(|later| self.swap(later - count, later));
            self.remove_from(self.len() - count);
        }
    }

    #[inline(never)]
    pub(super) fn remove_from(&mut self, start: usize) {
        (start..self.len()).for_each(|position| self.free(position));
        self.lists.sources.truncate(start);
    }

    /// Removes all sources, but leaves an empty one for each page of `bytes`, to be filled again.
    #[inline(never)]
    pub(super) fn keep_only_pages_of(&mut self, bytes: usize) {
        let mut kept = 0;
        for position in 0..self.len() {
            if self[position].page.len() == bytes && !self[position].is_reserve {
                self[kept] = Source::new(mem::take(&mut self[position].page), false);
                kept += 1;
            } else {
                self.free(position);
            }
        }
        self.lists.sources.truncate(kept);
    }

    /// Whether nothing beyond the reserve is held.
    pub(super) fn are_in_reserve(&self) -> bool {
        self.first_lists.nodes.is_empty()
            && self.iter().all(|source| source.is_reserve || source.page.is_empty())
    }
}

impl Deref for Sources {
    type Target = [Source];

    #[inline]
    fn deref(&self) -> &[Source] {
        &self.lists.sources
    }
}

impl DerefMut for Sources {
    #[inline]
    fn deref_mut(&mut self) -> &mut [Source] {
        &mut self.lists.sources
    }
}
