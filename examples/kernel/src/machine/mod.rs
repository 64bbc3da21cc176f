//! QEMU's `microvm` with one processor: booting, the console and the exit. All of the kernel's
//! unsafe code is in this folder.

#![allow(unsafe_code)]

pub mod disk;
pub mod interrupts;
pub mod stack;

use core::fmt::{self, Write};
use core::mem::MaybeUninit;
use core::panic::PanicInfo;

use x86_64::instructions::port::Port;

pub const MEMORY_BYTES: usize = 1 << 20;

const SERIAL_DATA: u16 = 0x3f8;
const SERIAL_STATUS: u16 = 0x3fd;
const SERIAL_READY: u8 = 0x20;
const DEBUG_EXIT: u16 = 0xf4;

core::arch::global_asm!(include_str!("boot.s"), start = sym start, options(att_syntax));

extern "C" fn start() -> ! {
    static mut MEMORY: [MaybeUninit<u8>; MEMORY_BYTES] = [MaybeUninit::uninit(); MEMORY_BYTES];
    let memory = &raw mut MEMORY;
    // SAFETY: this function runs once, with interrupts masked, and nothing else names `MEMORY` or
    // opens the disk.
    let (memory, disk) = unsafe {
        interrupts::init();
        (&mut *memory, disk::open())
    };
    match crate::main(memory, disk.expect("QEMU provides a virtio disk")) {
        Ok(()) => power_off(),
        Err(error) => panic!("{error}"),
    }
}

/// A hash seed. A kernel that hashes keys from outside should take it from its entropy pool.
pub fn seed() -> u64 {
    // SAFETY: every x86-64 processor has a time stamp counter.
    unsafe { core::arch::x86_64::_rdtsc() }
}

struct Serial;

impl Write for Serial {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for byte in text.bytes() {
            // SAFETY: these are the first UART's ports, which touch no memory.
            unsafe {
                while Port::<u8>::new(SERIAL_STATUS).read() & SERIAL_READY == 0 {}
                Port::new(SERIAL_DATA).write(byte);
            }
        }
        Ok(())
    }
}

/// Writes a line to the console. It takes no lock, so a fault can always be reported.
pub fn print_line(line: fmt::Arguments<'_>) {
    let _ = writeln!(Serial, "{line}");
}

fn power_off() -> ! {
    // SAFETY: the port ends the machine.
    unsafe { Port::new(DEBUG_EXIT).write(0_u8) };
    loop {
        x86_64::instructions::hlt();
    }
}

#[panic_handler]
fn panic(info: &PanicInfo<'_>) -> ! {
    x86_64::instructions::interrupts::disable();
    print_line(format_args!("{info}"));
    power_off()
}
