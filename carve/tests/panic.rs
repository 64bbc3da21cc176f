//! A backing that panics must not make the carver hand out a live block.

#![cfg(target_os = "linux")]
#![allow(unsafe_code)]

use std::{alloc::Layout, io, ops::Range, panic};

use spillmap::Allocator;
use spillmap_carve::{Backing, Carver, Mapping, system_page_bytes};

struct PanicsOnRelease;

// SAFETY: private anonymous memory starts as zeroes, and none is ever released.
unsafe impl Backing for PanicsOnRelease {
    fn page_bytes(&self) -> usize {
        system_page_bytes()
    }

    fn map(&mut self, bytes: usize) -> io::Result<Mapping> {
        // SAFETY: there are no flags, and the carver asks for whole pages.
        unsafe { Mapping::anonymous(bytes, 0) }
    }

    fn commit(&mut self, _: &Mapping, _: Range<usize>) -> io::Result<()> {
        Ok(())
    }

    unsafe fn release(&mut self, _: &Mapping, _: Range<usize>) -> io::Result<()> {
        panic!("release");
    }
}

#[test]
fn after_a_panic_in_release_requests_are_refused_and_live_blocks_keep_their_bytes() {
    let carver = Carver::new(PanicsOnRelease);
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
