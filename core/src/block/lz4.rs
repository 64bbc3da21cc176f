//! LZ4, with its table charged to a pool and kept off the stack.
//!
//! `lz4_flex`'s table is 16 KiB inline, with `const` constructors, unless some crate in the build
//! turns on its `alloc` feature. Then it is a box, and they are not `const`. No `cfg` of ours can
//! see that feature, so the two cases are told apart by the table's size.

use lz4_flex::block::{self, CompressTable};

use crate::{
    error::{Result, verify},
    memory::{Blank, BlankBox, Pool, Reservation},
};

const IS_INLINE: bool = size_of::<CompressTable>() > SMALL_TABLE_BYTES;
const SMALL_TABLE_BYTES: usize = 8 << 10;
const GLOBAL_HEAP_BYTES: usize = if IS_INLINE { 0 } else { SMALL_TABLE_BYTES };
/// For longer input `lz4_flex` would build a larger table, on the stack or the global heap.
const MAX_INPUT: usize = u16::MAX as usize - 1;

struct Case<const INLINE: bool>;

/// Each case names a type that has a `const fn small`, and can lend the table.
trait Storage {
    type Table;
    fn lend(table: &mut Self::Table) -> &mut CompressTable;
}

impl Storage for Case<true> {
    type Table = CompressTable;

    fn lend(table: &mut CompressTable) -> &mut CompressTable {
        table
    }
}

impl Storage for Case<false> {
    type Table = Deferred;

    #[inline] // So that it is compiled only where it is used.
    fn lend(table: &mut Deferred) -> &mut CompressTable {
        table.0.get_or_insert_with(CompressTable::small)
    }
}

struct Deferred(Option<CompressTable>);

impl Deferred {
    #[allow(dead_code, reason = "it depends on a feature of lz4_flex")]
    const fn small() -> Self {
        Self(None)
    }
}

struct Table(<Case<IS_INLINE> as Storage>::Table);

impl Blank for Table {
    const BLANK: Self = Self(<Case<IS_INLINE> as Storage>::Table::small());
}

impl Table {
    fn get(&mut self) -> &mut CompressTable {
        Case::<IS_INLINE>::lend(&mut self.0)
    }
}

pub(crate) struct Compressor {
    table: BlankBox<Table>,
    _global_heap: Reservation,
}

impl Compressor {
    pub(crate) const BYTES: usize = size_of::<Table>() + GLOBAL_HEAP_BYTES;

    pub(crate) fn new(pool: &Pool) -> Result<Self> {
        let _global_heap = pool.reserve(GLOBAL_HEAP_BYTES)?;
        let mut table = BlankBox::<Table>::new(pool)?;
        // A deferred table is made now, so that spilling never allocates.
        table.get_mut().get();
        Ok(Self { table, _global_heap })
    }

    /// How much longer than its input the output buffer must be.
    pub(crate) fn slack(len: usize) -> usize {
        block::get_maximum_output_size(len) - len
    }

    /// Returns the length of the output, if `input` is not too long to compress.
    pub(crate) fn compress(&mut self, input: &[u8], output: &mut [u8]) -> Option<usize> {
        if input.len() > MAX_INPUT {
            return None;
        }
        block::compress_into_with_table(input, output, self.table.get_mut().get()).ok()
    }
}

/// Fills `output` exactly.
pub(crate) fn decompress(input: &[u8], output: &mut [u8]) -> Result<()> {
    verify(block::decompress_into(input, output).ok() == Some(output.len()), "bad LZ4 data")
}
