//! Compiles the C library that the command carries, with every call in it.
//!
//! Cargo cannot make one crate's `cdylib` an input of another on stable Rust, so this calls
//! `rustc` itself. That is why the protocol crate has no dependencies.

use std::env::{var, var_os};
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=capi");
    if var_os("CARGO_FEATURE_CLI").is_none() {
        return;
    }
    let [out, proto] =
        ["OUT_DIR", "DEP_PMISIM_PROTO_ROOT"].map(|name| var(name).expect("cargo sets it"));
    let rlib = format!("{out}/libpmisim_proto.rlib");
    rustc(&[
        "--crate-type=rlib",
        "--crate-name=pmisim_proto",
        "-o",
        &rlib,
        &format!("{proto}/src/lib.rs"),
    ]);
    rustc(&[
        "--crate-type=cdylib",
        "--crate-name=pmi",
        &format!("--extern=pmisim_proto={rlib}"),
        "-Clto",
        "-Cstrip=symbols",
        "-Clink-arg=-Wl,-soname,libpmi2.so.0",
        // Without this, hiding a call that another one makes would break loading.
        "-Clink-arg=-Wl,-Bsymbolic",
        "-o",
        &format!("{out}/libpmi2.so"),
        "capi/lib.rs",
    ]);
}

fn rustc(arguments: &[&str]) {
    let mut command = Command::new(var_os("RUSTC").expect("cargo sets it"));
    command.args(["--edition=2024", "-Copt-level=s", "-Cpanic=abort", "--cap-lints=allow"]);
    command.arg("--target").arg(var_os("TARGET").expect("cargo sets it"));
    command.args(var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    let status = command.args(arguments).status().expect("rustc can be run");
    assert!(status.success(), "the C library does not compile");
}
