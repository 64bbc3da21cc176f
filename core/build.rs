//! Sets `cfg(small_code)` when firmware is optimized for size, which the compiler does not tell the
//! source. `docs/embedding.md` says what that changes.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let setting = |name| env::var(name).unwrap_or_default();
    if matches!(&*setting("OPT_LEVEL"), "s" | "z") && setting("CARGO_CFG_TARGET_OS") == "none" {
        println!("cargo::rustc-cfg=small_code");
    }
}
