//! Kinds of block, and what each kind gets. These are decisions only.

use super::value::TypeTag;
use crate::block::Codec;

/// What a stream of blocks is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BlockKind {
    /// Output for the next stage, and an exchange's spills.
    Shuffle = 0,
    /// A value or a map that many readers get.
    Broadcast = 1,
    /// What an operator spills.
    Spill = 2,
    /// A result that is kept for reuse.
    #[doc(alias = "RDDBlockId")]
    Cached = 3,
    /// Received input. It always gets the default serializer.
    Stream = 4,
}

impl BlockKind {
    /// Whether values of type `tag` get the compact serializer.
    pub(super) fn picks_compact(self, tag: TypeTag) -> bool {
        self != Self::Stream && tag.is_compact()
    }
}

/// Whether each kind of block is compressed, once there is a compression.
pub(super) type Switches = [bool; 5];

/// On for shuffle, broadcast and spill blocks.
pub(super) const DEFAULT_SWITCHES: Switches = [true, true, true, false, false];

/// A manager's options that do not depend on the default serializer.
#[derive(Clone)]
pub(super) struct Settings {
    pub(super) codec: Codec,
    pub(super) switches: Switches,
    pub(super) block_bytes: usize,
    pub(super) max_value_bytes: usize,
}

impl Settings {
    pub(super) fn compresses(&self, kind: BlockKind) -> bool {
        self.codec.compresses && self.switches[kind as usize]
    }

    pub(super) fn codec(&self, compresses: bool) -> Codec {
        let mut codec = self.codec.clone();
        codec.compresses = compresses;
        codec
    }
}

/// The name of a stream: its kind, and a number of the caller's choice. A reader must give the
/// name that the writer gave, so one stream cannot pass for another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BlockId {
    pub(super) kind: BlockKind,
    pub(super) number: u64,
}

impl BlockId {
    /// Stream `number` of any kind.
    pub const fn new(kind: BlockKind, number: u64) -> Self {
        Self { kind, number }
    }

    /// Stream `number` of [`BlockKind::Shuffle`].
    pub const fn shuffle(number: u64) -> Self {
        Self::new(BlockKind::Shuffle, number)
    }

    /// Stream `number` of [`BlockKind::Broadcast`].
    pub const fn broadcast(number: u64) -> Self {
        Self::new(BlockKind::Broadcast, number)
    }

    /// Stream `number` of [`BlockKind::Spill`].
    pub const fn spill(number: u64) -> Self {
        Self::new(BlockKind::Spill, number)
    }

    /// Stream `number` of [`BlockKind::Cached`].
    pub const fn cached(number: u64) -> Self {
        Self::new(BlockKind::Cached, number)
    }

    /// Stream `number` of [`BlockKind::Stream`].
    pub const fn stream(number: u64) -> Self {
        Self::new(BlockKind::Stream, number)
    }
}
