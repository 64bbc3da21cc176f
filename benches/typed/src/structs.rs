//! Sorting serde structs by a field, on one thread.
//!
//! The peers count memory in items. They get as many as fill the limit, with nothing taken off for
//! the allocator, the sort's scratch space or the files' buffers.

use std::io::{self, Read, Write};

use ext_sort::{ExternalSorter, ExternalSorterBuilder, LimitedBufferBuilder};
use serde::{Deserialize, Serialize};
use spillmap::{serializer::Serde, typed::Sorter};
use spillmap_benches::{mix, race};

use crate::{LIMIT_BYTES, ROUNDS, Result};

const ROWS: u64 = 10_000_000;
const PAGES: [&str; 4] = ["/", "/search", "/articles/today", "/account/settings"];
const ITEMS: usize = LIMIT_BYTES / (size_of::<Visit>() + 10);

#[derive(Serialize, Deserialize)]
struct Visit {
    time: u64,
    user: u32,
    seconds: f32,
    page: String,
}

fn visits() -> impl Iterator<Item = Visit> {
    (0..ROWS).map(|row| Visit {
        time: mix(row) >> 16,
        user: row as u32,
        seconds: (row % 600) as f32,
        page: PAGES[row as usize % PAGES.len()].to_owned(),
    })
}

/// Checks the order, and gives a sum over all fields.
fn check<E: std::error::Error + 'static>(
    visits: impl Iterator<Item = std::result::Result<Visit, E>>,
) -> Result<u64> {
    let (mut last, mut sum) = (0, 0u64);
    for visit in visits {
        let Visit { time, user, seconds, page } = visit?;
        assert!(std::mem::replace(&mut last, time) <= time);
        sum = sum.wrapping_add(time ^ u64::from(user) ^ seconds as u64 ^ page.len() as u64);
    }
    Ok(sum)
}

/// `extsort` leaves the format to its user, and gets the one that spillmap has.
impl extsort::Sortable for Visit {
    fn encode<W: Write>(&self, writer: &mut W) -> io::Result<()> {
        let mut buffer = [0; 64];
        let len = postcard::to_slice(self, &mut buffer[1..]).map_err(io::Error::other)?.len();
        buffer[0] = len as u8;
        writer.write_all(&buffer[..=len])
    }

    fn decode<R: Read>(reader: &mut R) -> io::Result<Self> {
        let (mut len, mut buffer) = ([0], [0; 64]);
        reader.read_exact(&mut len)?;
        let bytes = &mut buffer[..len[0].into()];
        reader.read_exact(bytes)?;
        postcard::from_bytes(bytes).map_err(io::Error::other)
    }
}

pub fn compare() -> Result<()> {
    let folder = || tempfile::tempdir_in(spillmap_std::spill_folder());
    let typed = || -> Result<u64> {
        let (pool, spill) = spillmap_std::pool_and_spill(LIMIT_BYTES)?;
        let mut sorter = Sorter::<u64, Serde<Visit>>::new(&pool, &spill)?;
        sorter.push_batch(visits().map(|visit| (visit.time, Serde(visit))))?;
        check(sorter.finish()?.map(|record| record.map(|(_, Serde(visit))| visit)))
    };
    let ext_sort = || -> Result<u64> {
        let folder = folder()?;
        let sorter: ExternalSorter<Visit, io::Error> = ExternalSorterBuilder::new()
            .with_buffer(LimitedBufferBuilder::new(ITEMS, true))
            .with_rw_buf_size(64 << 10)
            .with_threads_number(1)
            .with_tmp_dir(folder.path())
            .build()?;
        check(sorter.sort_by(visits().map(Ok), |a, b| a.time.cmp(&b.time))?)
    };
    let extsort = || -> Result<u64> {
        let folder = folder()?;
        let sorter = extsort::ExternalSorter::new().with_segment_size(ITEMS);
        check(sorter.with_sort_dir(folder.path().into()).sort_by_key(visits(), |visit| visit.time)?)
    };
    race("`ext-sort`", ROUNDS, 2.0, [&ext_sort, &typed])?;
    race("`extsort`", ROUNDS, 2.0, [&extsort, &typed])
}
