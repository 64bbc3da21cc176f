//! A tree of losers, which finds the source with the least row in one comparison a level.
//!
//! ```text
//!            winner
//!              |
//!             [1]           Each node keeps the loser of its match. When the winner's source has
//!          /       \        a new row, that plays the losers on the way up, and nobody else.
//!       [2]         [3]
//!      /   \       /   \
//!     0     1     2     3   the sources, oldest first: the older wins a tie
//! ```
//!
//! A node holds a number, its *code*, that settles most matches without a look at a key:
//!
//! - A fixed-width key of up to eight bytes is its own code.
//! - Other keys in byte order have an offset-value code: the first column of six bytes in which
//!   the key differs from the one that it lost to, and its bytes there. All the losers on the
//!   winner's way up lost to the winner, and so did the next row of its source. Their codes
//!   therefore order as their keys do, however long a prefix they share.
//! - In the user's order all codes tie.

use core::hint::select_unpredictable;

use super::{
    order::{Order, shared_len, word_at},
    source::Source,
};
use crate::{block::Layout, bytes::put, cpu::prefetch};

/// A code that says only that the key differs in none of the columns that a code can name.
const UNKNOWN: u64 = (1 << COLUMN_SHIFT) - 1;
const COLUMN_BYTES: usize = 6;
/// From its high end a code has the column, counted down, its bytes, and how many of them there are.
const COLUMN_SHIFT: u32 = 8 * COLUMN_BYTES as u32 + LEN_BITS;
const LEN_BITS: u32 = 3;
const COLUMNS: usize = (1 << (u64::BITS - COLUMN_SHIFT)) - 1;

/// A source that has won this often in a row is copied up to its first row that would lose.
const STREAK: usize = 16;
/// The processor follows only a few streams by itself.
const PREFETCH_BYTES: usize = 192;

/// The next row of a source.
#[derive(Clone, Copy, Default)]
pub(super) struct Player {
    code: u64,
    source: usize,
}

impl Player {
    /// A source with no more rows, which loses to any other.
    const ENDED: Self = Self { code: u64::MAX, source: usize::MAX };

    #[inline(always)]
    fn rank(self) -> u128 {
        u128::from(self.code) << 64 | self.source as u128
    }

    /// Swaps two players without a branch, which would be mispredicted half of the time.
    #[inline(always)]
    fn exchange_if(&mut self, condition: bool, rival: &mut Self) {
        (*self, *rival) =
            (Self::select(condition, *rival, *self), Self::select(condition, *self, *rival));
    }

    #[inline(always)]
    fn select(condition: bool, a: Self, b: Self) -> Self {
        Self {
            code: select_unpredictable(condition, a.code, b.code),
            source: select_unpredictable(condition, a.source, b.source),
        }
    }
}

/// The code of `key`, whose first `shared` bytes are those of the key that it lost to. If it equals
/// that key its code is its source's number, which is less than any other code.
#[inline(always)]
fn offset_value_code(key: &[u8], shared: usize, source: usize) -> u64 {
    let column = shared / COLUMN_BYTES;
    if column >= COLUMNS {
        return UNKNOWN;
    }
    select_unpredictable(shared == key.len(), source as u64, column_code(key, column))
}

/// The code of `key`, if `column` is the first in which it differs from the key that it lost to.
#[inline(always)]
fn column_code(key: &[u8], column: usize) -> u64 {
    let start = column * COLUMN_BYTES;
    let len = (key.len() - start).min(COLUMN_BYTES) as u64;
    ((COLUMNS - column) as u64) << COLUMN_SHIFT | column_bytes(key, start) << LEN_BITS | len
}

#[inline(always)]
fn column_bytes(key: &[u8], start: usize) -> u64 {
    word_at(key, start) >> (64 - 8 * COLUMN_BYTES)
}

/// A merge's tree and its sources, borrowed for a while.
pub(super) struct Tournament<'a> {
    /// The winner, and then the tree. Their number is a power of two, so that every way up is
    /// equally long. The leaves after the last source have ended.
    pub(super) nodes: &'a mut [Player],
    pub(super) sources: &'a mut [Source],
    pub(super) order: &'a Order,
}

impl Tournament<'_> {
    /// The source with the least row, unless all have ended.
    #[inline]
    pub(super) fn winner(&self) -> Option<usize> {
        Some(self.nodes[0].source).filter(|&source| source < self.sources.len())
    }

    /// Whether keys are their own codes.
    #[inline(always)]
    fn is_exact<L: Layout>(&self) -> bool {
        L::WIDTHS.is_some_and(|(key, _)| key <= 8) && self.order.custom().is_none()
    }

    /// Plays the next row of `leaf` with no knowledge of the row before it. While the tree is
    /// built, from the first leaf to the last, a player waits where it arrives from the left.
    #[inline(never)]
    pub(super) fn play<L: Layout>(&mut self, leaf: usize, is_building: bool) {
        let mut player = match self.sources.get(leaf).and_then(Source::head::<L>) {
            Some((key, _)) if self.is_exact::<L>() => {
                Player { code: word_at(key, 0), source: leaf }
            }
            Some(_) => Player { code: UNKNOWN, source: leaf },
            None => Player::ENDED,
        };
        let mut position = self.nodes.len() + leaf;
        while position > 1 && !(is_building && position.is_multiple_of(2)) {
            position /= 2;
            let (is_exact, rival) = (self.is_exact::<L>(), &mut self.nodes[position]);
            if is_exact || player.source.max(rival.source) == Player::ENDED.source {
                player.exchange_if(rival.rank() < player.rank(), rival);
            } else {
                (player, *rival) = compare_keys::<L>(self.sources, self.order, player, *rival, 0);
            }
        }
        self.nodes[position / 2] = player;
    }

    /// Copies rows in order to `room`, and returns their length. It stops before a row that does
    /// not fit, or that its source's buffer does not hold together with the next key.
    #[inline(always)]
    pub(super) fn copy_rows<L: Layout>(&mut self, room: &mut [u8]) -> usize {
        match self.is_exact::<L>() {
            true => copy_by_exact_codes::<L>(self.nodes, self.sources, room),
            false => copy_by_partial_codes::<L>(self.nodes, self.sources, self.order, room),
        }
    }
}

#[inline(never)]
fn copy_by_partial_codes<L: Layout>(
    nodes: &mut [Player],
    sources: &mut [Source],
    order: &Order,
    mut room: &mut [u8],
) -> usize {
    let (capacity, mut winner) = (room.len(), nodes[0]);
    while let Some(source) = sources.get_mut(winner.source)
        && let Some((key, len)) = source.head::<L>()
        && let Some((row, rest)) = source.bytes().split_at_checked(len)
        && let Some((next, _)) = L::head(rest)
        && len <= room.len()
    {
        winner.code = match order.custom() {
            Some(_) => UNKNOWN,
            None if column_bytes(key, 0) != column_bytes(next, 0) => column_code(next, 0),
            None => offset_value_code(next, shared_len(key, next, 0), winner.source),
        };
        prefetch(rest.as_ptr().wrapping_add(PREFETCH_BYTES));
        room = put(room, row);
        source.start += len;
        for position in way_up(nodes.len(), winner.source) {
            let rival = nodes[position];
            if winner.code == rival.code {
                (winner, nodes[position]) =
                    compare_keys::<L>(sources, order, winner, rival, shared_at_least(rival.code));
            } else {
                winner.exchange_if(rival.code < winner.code, &mut nodes[position]);
            }
        }
    }
    nodes[0] = winner;
    capacity - room.len()
}

#[inline(never)]
fn copy_by_exact_codes<L: Layout>(
    nodes: &mut [Player],
    sources: &mut [Source],
    room: &mut [u8],
) -> usize {
    let (width, mut copied) = (row_width::<L>(), 0);
    let (mut winner, mut streak) = (nodes[0], 0);
    while let Some(source) = sources.get_mut(winner.source)
        && let Some((row, rest)) = source.bytes().split_at_checked(width)
        && let Some((next, _)) = L::head(rest)
        && let Some(place) = room.get_mut(copied..copied + width)
    {
        let leaf = winner.source;
        winner.code = word_at(next, 0);
        prefetch(rest.as_ptr().wrapping_add(PREFETCH_BYTES));
        place.copy_from_slice(row);
        (source.start, copied) = (source.start + width, copied + width);
        if streak >= STREAK {
            let len;
            (winner.code, len) = copy_streak::<L>(nodes, winner, source, &mut room[copied..]);
            (copied, streak) = (copied + len, 0);
        }
        if winner.code == u64::MAX {
            // The sum below would overflow.
            core::hint::cold_path();
            for position in way_up(nodes.len(), leaf) {
                winner.exchange_if(nodes[position].rank() < winner.rank(), &mut nodes[position]);
            }
            streak += 1;
            continue;
        }
        let mut position = nodes.len() + leaf;
        while position > 1
            && let Some(rival) = nodes.get_mut(position / 2)
        {
            // A player from the right is newer than its rival, and loses a tie. Comparing ranks
            // would say the same, but the compiler makes a branch of that.
            winner.exchange_if(rival.code < winner.code + position as u64 % 2, rival);
            position /= 2;
        }
        streak = select_unpredictable(winner.source == leaf, streak + 1, 0);
    }
    nodes[0] = winner;
    copied
}

/// Copies the rows of `source`, from `next` on, that beat all other sources. Returns the code of
/// the row after them, and their length.
#[cold]
fn copy_streak<L: Layout>(
    nodes: &[Player],
    mut next: Player,
    source: &mut Source,
    room: &mut [u8],
) -> (u64, usize) {
    let rivals = way_up(nodes.len(), next.source).map(|position| nodes[position].rank());
    let runner_up = rivals.min().unwrap_or(u128::MAX);
    let (width, mut len) = (row_width::<L>(), 0);
    while next.rank() < runner_up
        && len + width <= room.len()
        && let Some((key, _)) = source.bytes().get(len + width..).and_then(L::head)
    {
        (next.code, len) = (word_at(key, 0), len + width);
    }
    put(room, &source.bytes()[..len]);
    source.start += len;
    (next.code, len)
}

#[inline(always)]
fn row_width<L: Layout>() -> usize {
    L::WIDTHS.map_or(0, |(key, value)| key + value)
}

/// The nodes between a leaf and the winner.
#[inline(always)]
fn way_up(leaves: usize, leaf: usize) -> impl Iterator<Item = usize> {
    let mut position = leaves + leaf;
    core::iter::from_fn(move || {
        position /= 2;
        (position > 0).then_some(position)
    })
}

/// The winner and the loser of a match between keys that share at least `shared` bytes. The
/// winner keeps its code.
#[inline(always)]
fn compare_keys<L: Layout>(
    sources: &[Source],
    order: &Order,
    a: Player,
    b: Player,
    shared: usize,
) -> (Player, Player) {
    let key = |player: Player| sources[player.source].head::<L>().map_or(&[][..], |(key, _)| key);
    let (a_key, b_key) = (key(a), key(b));
    if let Some(compare) = order.custom() {
        let a_wins = compare(a_key, b_key).then(a.source.cmp(&b.source)).is_lt();
        return (Player::select(a_wins, a, b), Player::select(a_wins, b, a));
    }
    let shared = shared_len(a_key, b_key, shared);
    let next_byte = |key: &[u8]| key.get(shared).map_or(0, |&byte| u32::from(byte) + 1);
    let a_wins = next_byte(a_key) < next_byte(b_key) + u32::from(a.source < b.source);
    let (winner, loser) = (Player::select(a_wins, a, b), Player::select(a_wins, b, a));
    let code = offset_value_code(select_unpredictable(a_wins, b_key, a_key), shared, loser.source);
    (winner, Player { code, ..loser })
}

/// How many bytes two keys with this code are known to share.
#[inline(always)]
fn shared_at_least(code: u64) -> usize {
    match (code >> COLUMN_SHIFT) as usize {
        0 => 0,
        column => (COLUMNS - column + 1) * COLUMN_BYTES,
    }
}
