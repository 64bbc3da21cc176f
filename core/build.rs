//! Tells the source two things that the compiler does not:
//!
//! - `cfg(small_code)`, when firmware is optimized for size. `docs/embedding.md` says what that changes.
//! - `cfg(packaged)`, in a published package.

use std::{env, path::Path};

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let setting = |name| env::var(name).unwrap_or_default();
    if matches!(&*setting("OPT_LEVEL"), "s" | "z") && setting("CARGO_CFG_TARGET_OS") == "none" {
        println!("cargo::rustc-cfg=small_code");
    }
    println!("cargo::rustc-check-cfg=cfg(packaged)");
    if Path::new("Cargo.toml.orig").exists() {
        println!("cargo::rustc-cfg=packaged");
    }
}
