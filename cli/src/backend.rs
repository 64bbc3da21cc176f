//! Where the pool's pages come from.

use std::path::Path;

use spillmap::Pool;
#[cfg(target_os = "linux")]
use {
    crate::report::name_of,
    spillmap_hugepage::{HugePages, PageKind},
    spillmap_mmap::MappedFile,
};

use crate::{
    args::BackendKind,
    failure::{Context, Result},
};

pub struct Backend {
    pub pool: Pool,
    /// The kind of page, in words.
    pub pages: String,
    /// The system's reason for the latest refusal.
    pub refusal: Box<dyn Fn() -> Option<std::io::Error> + Send + Sync>,
    /// Sets the most that the backend may keep resident. It does not see the pool's reservations,
    /// so its freed pages would otherwise stay resident on top of them.
    pub cap: Box<dyn Fn(usize) + Send + Sync>,
}

impl Backend {
    /// A backend that keeps freed pages refuses to hold more than `resident` bytes in all.
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
    pub fn new(kind: BackendKind, limit: usize, resident: usize, folder: &Path) -> Result<Self> {
        let builder = spillmap_std::pool_builder(limit).context("cannot get a random seed")?;
        Ok(match kind {
            BackendKind::Heap => Self {
                pool: builder.build(spillmap_std::Heap)?,
                pages: "heap".into(),
                refusal: Box::new(|| None),
                cap: Box::new(|_| {}),
            },
            #[cfg(target_os = "linux")]
            BackendKind::Mmap => {
                let pages = format!("mapped file in {}", name_of(folder));
                let subject = format!("cannot make a {pages}");
                let file = MappedFile::new(folder).context(&subject)?;
                let file = file.max_resident_bytes(resident);
                let pool = builder.build(file.clone());
                let pool = pool.or_else(|error| match file.take_error() {
                    Some(cause) => Err(cause).context(&subject),
                    None => Err(error.into()),
                })?;
                let same = file.clone();
                Self {
                    pool,
                    pages,
                    refusal: Box::new(move || file.take_error()),
                    cap: Box::new(move |bytes| drop(same.clone().max_resident_bytes(bytes))),
                }
            }
            #[cfg(target_os = "linux")]
            BackendKind::Hugepage => {
                let pages = huge_pages(resident);
                let same = pages.clone();
                Self {
                    pool: builder.build(pages.clone())?,
                    pages: pages.page_kind().to_string(),
                    refusal: Box::new(move || pages.take_error()),
                    cap: Box::new(move |bytes| drop(capped(same.clone(), bytes))),
                }
            }
        })
    }
}

#[cfg(target_os = "linux")]
const HUGE_PAGE_BYTES: usize = 2 << 20;

#[cfg(target_os = "linux")]
fn huge_pages(resident: usize) -> HugePages {
    // Only a transparent page can be split, so less than a whole one prefers that kind.
    let split = (resident < HUGE_PAGE_BYTES).then(HugePages::transparent).and_then(Result::ok);
    capped(split.unwrap_or_else(HugePages::first_available), resident)
}

#[cfg(target_os = "linux")]
fn capped(pages: HugePages, resident: usize) -> HugePages {
    let least = if pages.page_kind() == PageKind::Explicit { HUGE_PAGE_BYTES } else { 0 };
    pages.max_resident_bytes(resident.max(least))
}
