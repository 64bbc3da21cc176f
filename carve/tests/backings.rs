//! The carver over backings that this machine does not have.

#![cfg(target_os = "linux")]
#![allow(unsafe_code)]

use std::{alloc::Layout, io, ops::Range, panic};

use spillmap::{Allocator, Page, Pool};
use spillmap_carve::{Backing, Carver, Mapping, system_page_bytes};

/// Ordinary memory, as a system with larger pages would give it.
struct Pages {
    bytes: usize,
    panics_on_release: bool,
}

// SAFETY: private anonymous memory starts as zeroes, and returns to them when it is discarded. The
// carver aligns its extents to the stride, and so to the page.
unsafe impl Backing for Pages {
    fn page_bytes(&self) -> usize {
        self.bytes.max(system_page_bytes())
    }

    fn map(&mut self, bytes: usize) -> io::Result<Mapping> {
        // SAFETY: there are no flags, and the carver asks for whole pages.
        unsafe { Mapping::anonymous(bytes, 0) }
    }

    fn commit(&mut self, _: &Mapping, _: Range<usize>) -> io::Result<()> {
        Ok(())
    }

    unsafe fn release(&mut self, mapping: &Mapping, range: Range<usize>) -> io::Result<()> {
        assert!(!self.panics_on_release);
        // SAFETY: the caller's promise.
        unsafe { mapping.discard(range) }
    }
}

#[test]
fn after_a_panic_in_release_requests_are_refused_and_live_blocks_keep_their_bytes() {
    let carver = Carver::new("test", Pages { bytes: 4096, panics_on_release: true });
    let layout = |bytes| Layout::from_size_align(bytes, 64).unwrap();
    let sizes = [4 << 20, 2000, 2000];
    let [large, live, freed] = sizes.map(|bytes| carver.allocate(layout(bytes)).unwrap().cast());
    // SAFETY: the blocks are live, and have these sizes.
    unsafe {
        live.write_bytes(7, 2000);
        carver.deallocate(large, layout(4 << 20));
        carver.deallocate(freed, layout(2000));
    }

    // This needs fresh pages, for which the large block's are released.
    assert!(panic::catch_unwind(|| carver.allocate_zeroed(layout(8 << 20)).is_ok()).is_err());
    assert!(carver.allocate_zeroed(layout(2000)).is_err());
    carver.trim();
    // SAFETY: the block is live and initialized.
    assert_eq!(unsafe { live.cast::<[u8; 2000]>().read() }, [7; 2000]);
}

#[test]
fn the_resident_bound_holds_on_pages_of_16_and_64_kib_and_2_mib() {
    const LIMIT: usize = 16 << 20;
    for (bytes, bound) in [(16 << 10, 19 << 20), (64 << 10, 19 << 20), (2 << 20, LIMIT)] {
        let carver = Carver::new("test", Pages { bytes, panics_on_release: false });
        let pool = Pool::builder(LIMIT, 1).build(carver).unwrap();
        let pages: Vec<_> = std::iter::from_fn(|| pool.page(17 << 10).ok()).collect();
        assert!(pages.len() * (17 << 10) > LIMIT - (64 << 10), "blocks do not share pages");
        drop(pages);

        let mut random = fastrand::Rng::with_seed(1);
        let mut live: Vec<(Page, u8)> = Vec::new();
        for _ in 0..5000 {
            let largest = 1 << random.u32(..21);
            if let Ok(mut page) = pool.page(random.usize(1..=largest)) {
                assert!(*page == *vec![0; page.len()]);
                let mark = random.u8(1..);
                page.fill(mark);
                live.push((page, mark));
            } else {
                for _ in 0..live.len() / 8 {
                    let (page, mark) = live.swap_remove(random.usize(..live.len()));
                    assert!(*page == *vec![mark; page.len()]);
                }
            }
            assert!(pool.resident_bytes() <= bound);
        }
        drop(live);
        pool.reclaim(1);
        assert!(pool.resident_bytes() <= 2 * bytes.max(system_page_bytes()));
    }
}
