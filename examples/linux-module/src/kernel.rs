//! The kernel's services, from `module.c`, in the forms that spillmap takes.

use core::fmt::{self, Write};
use core::panic::PanicInfo;

use spillmap::{HostAllocator, HostLock, SpillStore, StoreError, StoreLayout};

unsafe extern "C" {
    safe fn host_allocate(size: usize, align: usize) -> *mut u8;
    fn host_free(block: *mut u8, size: usize);
    fn host_lock();
    fn host_unlock();
    /// Returns 0 or an error's number.
    fn host_transfer(is_write: bool, offset: u64, buffer: *mut u8, len: usize) -> i32;
    fn host_log(text: *const u8, len: usize);
    safe fn host_bug() -> !;
    pub safe fn host_task() -> usize;
    pub safe fn host_sleep();
    pub safe fn host_yield();
    pub safe fn host_pause();
}

// SAFETY: `host_allocate` gives null or a new block of that size and alignment, to any task.
pub const KERNEL_MEMORY: HostAllocator = unsafe {
    HostAllocator::new(
        |layout| host_allocate(layout.size(), layout.align()),
        |block, layout| host_free(block, layout.size()),
    )
};

/// A kernel spin lock, whose holder is not preempted. spillmap's sections never nest or sleep.
pub struct KernelLock;

impl HostLock for KernelLock {
    fn with_lock(&self, section: &mut dyn FnMut()) {
        // SAFETY: this task does not hold the lock.
        unsafe { host_lock() };
        section();
        // SAFETY: this task holds it.
        unsafe { host_unlock() };
    }
}

/// The block device. Several tasks may have I/O in flight at once.
#[derive(Clone, Copy)]
pub struct Disk {
    pub bytes: u64,
    pub sector_bytes: usize,
}

impl SpillStore for Disk {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<(), StoreError> {
        // SAFETY: the device has filled the buffer, and is done with it, when the call returns.
        status(unsafe { host_transfer(false, offset, buffer.as_mut_ptr(), buffer.len()) })
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> Result<(), StoreError> {
        // SAFETY: the device only reads the bytes, and is done with them when the call returns.
        status(unsafe { host_transfer(true, offset, bytes.as_ptr().cast_mut(), bytes.len()) })
    }

    /// The block layer wants each page's part of a buffer to be whole sectors. With this alignment
    /// no buffer has to be bounced.
    fn layout(&self) -> StoreLayout {
        let sectors = StoreLayout::new().sector_size(self.sector_bytes);
        sectors.buffer_alignment(self.sector_bytes).capacity(self.bytes)
    }
}

fn status(code: i32) -> Result<(), StoreError> {
    if code == 0 { Ok(()) } else { Err(StoreError::new(code)) }
}

/// Writes a line to the kernel's log, as far as it fits in a buffer on the stack.
#[inline(never)]
pub fn log(line: fmt::Arguments<'_>) {
    let mut text = heapless::String::<256>::new();
    let _too_long = text.write_fmt(line);
    // SAFETY: these are the text's bytes.
    unsafe { host_log(text.as_ptr(), text.len()) };
}

#[panic_handler]
fn panic(info: &PanicInfo<'_>) -> ! {
    log(format_args!("{info}"));
    host_bug()
}
