//! Generates the C++ side of every module that declares a bridge.

use std::{fs, io};

fn main() -> io::Result<()> {
    let mut bridges = Vec::new();
    for entry in fs::read_dir("src")? {
        let path = entry?.path();
        if path.is_file() && fs::read_to_string(&path)?.contains("#[cxx::bridge") {
            bridges.push(path);
        }
    }
    bridges.sort();
    cxx_build::bridges(bridges)
        .std("c++20")
        // GCC 16 mistakes the generated constructors of rust::Vec for reads.
        .flag_if_supported("-Wno-maybe-uninitialized")
        .compile("forevec_bridges");
    println!("cargo::rerun-if-changed=src");
    Ok(())
}
