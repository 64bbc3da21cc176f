//! An allocator over 2 MiB huge pages, explicit or transparent, which spare a large hash table most
//! of its TLB misses and page faults. Linux only.
//!
//! ```
//! use spillmap_hugepage::HugePages;
//!
//! // Hand a clone to `spillmap::Pool`, or to any container that takes an allocator.
//! let allocator = HugePages::first_available();
//! println!("using {}", allocator.page_kind());
//! ```

#![cfg(target_os = "linux")]
#![allow(unsafe_code)]
#![warn(missing_debug_implementations, unreachable_pub)]

mod backing;
mod smaps;

use std::alloc::Layout;
use std::ptr::NonNull;
use std::{fmt, fs, io};

use spillmap::{AllocError, Allocator};
use spillmap_carve::{Anonymous, Carver, HUGE_PAGE_BYTES};

use backing::PageBacking;

/// The kind of page that an allocator obtained.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum PageKind {
    /// Huge pages from the pool that an administrator reserved. They count in `HugetlbPages`, not
    /// in the resident set.
    Explicit,
    /// Transparent huge pages. The first was seen to be one; where memory is fragmented, the kernel
    /// may put ordinary pages in place of later ones.
    Transparent,
    /// The system's ordinary pages, since neither huge kind was to be had.
    Ordinary,
}

impl fmt::Display for PageKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Explicit => "explicit huge pages",
            Self::Transparent => "transparent huge pages",
            Self::Ordinary => "ordinary pages",
        })
    }
}

/// An allocator over huge pages, which small blocks share. Clones are the same allocator.
///
/// # Resident memory
///
/// Freed blocks are reused first. Resident memory stays within **2.5 MiB of the most that was ever
/// in use at once**, unless the pages that hold a live byte come to more. A transparent huge page
/// is split where that keeps the bound. An explicit one cannot be, so a live byte holds all 2 MiB.
///
/// Under a pool, transparent pages never pass its limit by more than an eighth and 1 MiB. Explicit
/// ones never pass it, once it holds one page. Free pages go back when the pool reclaims or its
/// limit is lowered.
#[derive(Clone)]
pub struct HugePages {
    carver: Carver<PageBacking>,
    kind: PageKind,
}

impl HugePages {
    /// Uses explicit huge pages, taken from the system's pool as they are needed. Once that is
    /// empty, requests are refused. A forked child does not inherit the blocks.
    ///
    /// # Errors
    ///
    /// If no 2 MiB page is free, or Linux is older than 5.18. The message says how to reserve some.
    pub fn explicit() -> io::Result<Self> {
        let pages = Self::of_kind(PageKind::Explicit);
        // Giving the page back shows that this kernel can.
        let probe = pages.with_first_page(|_| Ok(())).and_then(|()| {
            pages.trim();
            if pages.resident_bytes() == 0 {
                Ok(pages)
            } else {
                Err(unsupported("cannot free one"))
            }
        });
        probe.map_err(|cause| {
            let message = format!(
                "no explicit 2 MiB huge page is available ({cause}); on Linux 5.18 or later, \
                 reserve some as root with \
                 `echo COUNT > /sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages`"
            );
            io::Error::new(cause.kind(), message)
        })
    }

    /// Uses transparent huge pages.
    ///
    /// # Errors
    ///
    /// If the kernel does not give a 2 MiB page when asked for one.
    pub fn transparent() -> io::Result<Self> {
        let pages = Self::of_kind(PageKind::Transparent);
        let probe = pages.with_first_page(|address| {
            // A larger one, as on arm64 with 64 KiB pages, would break the resident bound.
            let size = fs::read_to_string("/sys/kernel/mm/transparent_hugepage/hpage_pmd_size")?;
            if size.trim().parse() != Ok(HUGE_PAGE_BYTES) {
                return Err(unsupported("they have another size here"));
            }
            let is_huge = smaps::has_transparent_huge_page(address)?;
            if is_huge { Ok(()) } else { Err(unsupported("the kernel gave an ordinary page")) }
        });
        probe.map(|()| pages).map_err(|cause| {
            let message = format!(
                "no transparent 2 MiB huge page is available ({cause}); \
                 /sys/kernel/mm/transparent_hugepage/enabled must be `madvise` or `always`"
            );
            io::Error::new(cause.kind(), message)
        })
    }

    /// Uses explicit huge pages if one is free now, else transparent ones, else ordinary pages.
    /// The choice is made once, and [`page_kind`](Self::page_kind) tells it.
    pub fn first_available() -> Self {
        (Self::explicit().or_else(|_| Self::transparent()))
            .unwrap_or_else(|_| Self::of_kind(PageKind::Ordinary))
    }

    /// Refuses any request that would take [`resident_bytes`](Self::resident_bytes) over `bytes`.
    /// It holds for every clone. A pool's limit sets such a bound too, and an operator that is
    /// refused spills.
    #[must_use]
    pub fn max_resident_bytes(self, bytes: usize) -> Self {
        self.carver.set_max_committed_bytes(bytes);
        self
    }

    /// The kind of page that was obtained.
    pub fn page_kind(&self) -> PageKind {
        self.kind
    }

    /// The most that can be resident now, explicit huge pages included.
    pub fn resident_bytes(&self) -> usize {
        self.carver.committed_bytes()
    }

    /// Gives every free page back to the system.
    pub fn trim(&self) {
        self.carver.trim();
    }

    /// Takes the reason for the latest refusal, such as an empty pool of explicit pages.
    pub fn take_error(&self) -> Option<io::Error> {
        self.carver.take_error()
    }

    fn of_kind(kind: PageKind) -> Self {
        let backing = match kind {
            PageKind::Explicit => PageBacking::Explicit,
            PageKind::Transparent => PageBacking::Anonymous(Anonymous::new(Some(0))),
            PageKind::Ordinary => PageBacking::Anonymous(Anonymous::new(None)),
        };
        Self { carver: Carver::new(kind.to_string(), backing), kind }
    }

    /// Touches one page, and lets `check` look at its address.
    fn with_first_page(&self, check: impl FnOnce(usize) -> io::Result<()>) -> io::Result<()> {
        let layout = Layout::new::<u8>();
        let Ok(block) = self.allocate(layout) else {
            return Err(self.take_error().unwrap_or(io::ErrorKind::OutOfMemory.into()));
        };
        let byte = block.cast::<u8>();
        // SAFETY: the byte was just allocated.
        unsafe { byte.write_volatile(0) };
        let verdict = check(byte.addr().get());
        // SAFETY: it is ours, with this layout, and is not used again.
        unsafe { self.deallocate(byte, layout) };
        verdict
    }
}

fn unsupported(reason: &str) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, reason)
}

impl fmt::Debug for HugePages {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HugePages")
            .field("page_kind", &self.kind)
            .field("resident_bytes", &self.resident_bytes())
            .finish()
    }
}

// SAFETY: every call goes to the one carver, which clones share.
unsafe impl Allocator for HugePages {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        self.carver.allocate(layout)
    }

    fn allocate_zeroed(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        self.carver.allocate_zeroed(layout)
    }

    unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { self.carver.deallocate(start, layout) }
    }
}
