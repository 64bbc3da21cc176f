//! Random bytes. ArceOS has no entropy pool, so this stretches the seed that the boot loader puts
//! in the device tree.

use axstd::os::arceos::modules::axhal::dtb;
use chacha20::ChaCha20Rng;
use chacha20::rand_core::{Rng, SeedableRng};
use kspin::SpinNoIrq;

const ENODEV: i32 = 19;

static GENERATOR: SpinNoIrq<Option<ChaCha20Rng>> = SpinNoIrq::new(None);

/// Call it first: the device tree lies in memory that the heap may grow into.
pub fn init() {
    let chosen = dtb::get_fdt().and_then(|tree| tree.find_nodes("/chosen").next());
    let seed = chosen.and_then(|node| node.find_property("rng-seed")?.raw_value().first_chunk());
    let seed = seed.expect("the boot loader gives 32 bytes of entropy");
    *GENERATOR.lock() = Some(ChaCha20Rng::from_seed(*seed));
}

/// spillmap calls this for each block that it encrypts.
pub fn fill(bytes: &mut [u8]) -> Result<(), i32> {
    GENERATOR.lock().as_mut().ok_or(ENODEV)?.fill_bytes(bytes);
    Ok(())
}

pub fn bytes<const LEN: usize>() -> [u8; LEN] {
    let mut bytes = [0; LEN];
    fill(&mut bytes).expect("`init` has run");
    bytes
}
