//! The other task, and the figures that show what a job costs it. None of this is the embedding.

use core::cell::Cell;
use core::{fmt, ptr};

use cortex_m::Peripherals;
use cortex_m::interrupt::{self, Mutex};
use cortex_m::peripheral::{SYST, syst::SystClkSource};
use cortex_m_rt::{ExceptionFrame, STACK_PAINT_VALUE, exception};
use spillmap_example_jobs::yield_now;

/// SysTick counts down from this, and wraps.
const MAX_TICKS: u32 = (1 << 24) - 1;
/// `run` gives each instruction a nanosecond, and the boards' clocks run at 25 and 16 MHz.
const CLOCK_MHZ: u64 = if cfg!(target_has_atomic = "ptr") { 25 } else { 16 };

#[derive(Clone, Copy)]
pub struct Load {
    pub heartbeats: u32,
    longest_gap_ticks: u32,
}

const IDLE: Load = Load { heartbeats: 0, longest_gap_ticks: 0 };
static LOAD: Mutex<Cell<Load>> = Mutex::new(Cell::new(IDLE));

/// Stands for the rest of the firmware. It runs whenever the job yields.
#[embassy_executor::task]
pub async fn heartbeat() {
    let mut timer = Peripherals::take().expect("nobody else takes them").SYST;
    timer.set_clock_source(SystClkSource::Core);
    timer.set_reload(MAX_TICKS);
    timer.enable_counter();
    loop {
        let before = SYST::get_current();
        yield_now().await;
        let gap = before.wrapping_sub(SYST::get_current()) & MAX_TICKS;
        interrupt::free(|masked| {
            LOAD.borrow(masked).update(|load| Load {
                heartbeats: load.heartbeats + 1,
                longest_gap_ticks: load.longest_gap_ticks.max(gap),
            });
        });
    }
}

/// Runs `job`, and says how the heartbeat fared meanwhile.
pub async fn watch<T>(job: impl Future<Output = T>) -> (T, Load) {
    // The yields keep what comes before out of the first gap, and let the last one be counted.
    yield_now().await;
    yield_now().await;
    interrupt::free(|masked| LOAD.borrow(masked).set(IDLE));
    let result = job.await;
    yield_now().await;
    (result, interrupt::free(|masked| LOAD.borrow(masked).get()))
}

impl fmt::Display for Load {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let instructions = u64::from(self.longest_gap_ticks) * 1000 / CLOCK_MHZ;
        write!(f, "{} heartbeats, at most {instructions} instructions apart", self.heartbeats)
    }
}

/// The most stack that the firmware has used, from the paint that is left of it.
pub fn deepest_stack_bytes() -> usize {
    unsafe extern "C" {
        static _stack_end: u32;
        static _stack_start: u32;
    }
    let (bottom, top) = ((&raw const _stack_end).addr(), (&raw const _stack_start).addr());
    // SAFETY: the linker script puts the stack between these addresses, and all of it was painted.
    let word = |at| unsafe { ptr::with_exposed_provenance::<u32>(at).read_volatile() };
    let deepest = (bottom..top).step_by(4).find(|&at| word(at) != STACK_PAINT_VALUE);
    assert_ne!(deepest, Some(bottom), "the stack has overflowed");
    top - deepest.unwrap_or(top)
}

#[exception]
unsafe fn HardFault(frame: &ExceptionFrame) -> ! {
    panic!("hard fault at {:#x}", frame.pc());
}
