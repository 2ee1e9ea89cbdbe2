//! Compiles this crate a second time, as the shared library that is loaded into a job.

use std::env;
use std::path::PathBuf;
use std::process::Command;

/// The library links to nothing, not even to libc, so that it loads into any process.
const FLAGS: &str = "--crate-name recorder --crate-type cdylib --edition 2024 --cfg recorder \
    -C opt-level=3 -C panic=abort -C lto=fat -C codegen-units=1 -C force-unwind-tables=yes -C strip=debuginfo \
    -C link-arg=-nostdlib -C link-arg=-Wl,-z,defs";

fn main() {
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rustc-check-cfg=cfg(recorder)");
    let variable = |name| env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"));
    let (target, library) = (variable("TARGET"), PathBuf::from(variable("OUT_DIR")).join("recorder.so"));
    if target != "x86_64-unknown-linux-gnu" {
        return std::fs::write(library, []).expect("OUT_DIR can be written");
    }
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.arg("src/lib.rs").args(FLAGS.split_whitespace()).args(["--target", &target, "-o"]).arg(library);
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    assert!(rustc.status().is_ok_and(|status| status.success()), "the MPI recorder could not be built");
}
