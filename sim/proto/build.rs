//! Tells dependants' build scripts where this crate's source is, wherever it has been unpacked.

fn main() {
    println!("cargo::metadata=root={}", env!("CARGO_MANIFEST_DIR"));
    println!("cargo::rerun-if-changed=src");
}
