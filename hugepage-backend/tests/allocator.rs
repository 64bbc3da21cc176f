//! The allocator suite on each kind of page, and the kernel's word on which kind it is.

#![cfg(target_os = "linux")]

use spillmap_hugepage::{HugePages, PageKind};
use spillmap_test_support::allocator_suite;
use spillmap_test_support::allocator_suite::{Block, fills_up_and_recovers};

/// A field of the mapping around `address` in `/proc/self/smaps`, in KiB.
fn smaps_kib(address: usize, field: &str) -> usize {
    let hex = |text: &str| usize::from_str_radix(text, 16).ok();
    let is_heading = |line: &str| {
        let (start, end) = line.split_once(' ')?.0.split_once('-')?;
        (hex(start)?..hex(end)?).contains(&address).then_some(())
    };
    let smaps = std::fs::read_to_string("/proc/self/smaps").unwrap();
    let mut lines = smaps.lines().skip_while(|line| is_heading(line).is_none());
    let amount = lines.find_map(|line| line.strip_prefix(field)).unwrap();
    amount.trim_end_matches("kB").trim().parse().unwrap()
}

fn small_blocks_share_pages_that_show_as(field: &str, allocator: &HugePages) {
    let blocks: Vec<_> = (0..96).map(|_| Block::new(allocator, 64 << 10, 64, 1).unwrap()).collect();
    assert_eq!(smaps_kib(blocks[0].addresses().start, field), 6 << 10);
    assert_eq!(allocator.resident_bytes(), 6 << 20);
    let address = blocks[0].addresses().start;
    drop(blocks);
    assert_eq!(smaps_kib(address, field), 2 << 10);
    allocator.trim();
    assert_eq!(smaps_kib(address, field), 0);
}

mod first_available {
    use super::*;

    allocator_suite!(with HugePages::first_available());

    #[test]
    fn stops_at_its_ceiling() {
        fills_up_and_recovers(&HugePages::first_available().max_resident_bytes(4 << 20), 4 << 20);
    }
}

mod transparent {
    use super::*;

    allocator_suite!(
        #[ignore = "needs transparent huge pages: run .ci/backends"]
        with HugePages::transparent().unwrap()
    );

    #[test]
    #[ignore = "needs transparent huge pages: run .ci/backends"]
    fn pages_are_huge() {
        let allocator = HugePages::transparent().unwrap();
        assert_eq!(allocator.page_kind(), PageKind::Transparent);
        small_blocks_share_pages_that_show_as("AnonHugePages:", &allocator);
    }

    #[test]
    #[ignore = "needs transparent huge pages: run .ci/backends"]
    fn a_ceiling_may_fall_inside_a_huge_page() {
        let allocator = HugePages::transparent().unwrap().max_resident_bytes(5 << 20);
        fills_up_and_recovers(&allocator, 5 << 20);
    }
}

mod explicit {
    use super::*;

    allocator_suite!(
        #[ignore = "needs explicit huge pages: run .ci/backends"]
        with HugePages::explicit().unwrap()
    );

    #[test]
    #[ignore = "needs explicit huge pages: run .ci/backends"]
    fn pages_are_huge() {
        let allocator = HugePages::first_available();
        assert_eq!(allocator.page_kind(), PageKind::Explicit);
        small_blocks_share_pages_that_show_as("Private_Hugetlb:", &allocator);
    }

    #[test]
    #[ignore = "takes every free explicit huge page, so it must run alone: run .ci/backends"]
    fn an_empty_pool_is_a_refusal_that_says_what_to_do() {
        let allocator = HugePages::explicit().unwrap();
        let page = || Block::new(&allocator, 2 << 20, 64, 1);
        let mut pages: Vec<_> = std::iter::from_fn(page).collect();
        assert_eq!(allocator.take_error().unwrap().kind(), std::io::ErrorKind::OutOfMemory);
        assert!(HugePages::explicit().unwrap_err().to_string().contains("2048kB/nr_hugepages"));
        assert_ne!(HugePages::first_available().page_kind(), PageKind::Explicit);

        pages.swap_remove(0);
        assert!(Block::new(&allocator, 4 << 20, 64, 1).is_none());
        assert!(page().is_some());
        assert!(pages.iter().all(|page| page.is_all(1)));
    }
}
