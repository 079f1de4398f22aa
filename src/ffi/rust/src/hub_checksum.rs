//! The checksums that the Hugging Face hub uses as ETags.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;

use ring::digest::{Algorithm, Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256};

use crate::guard::{Result, guard};

#[cxx::bridge(namespace = "forevec::ffi")]
mod ffi {
    extern "Rust" {
        fn compute_file_sha256(path: &[u8]) -> Result<String>;
        /// Hashes `prefix` followed by the file's content.
        fn compute_file_sha1(path: &[u8], prefix: &[u8]) -> Result<String>;
    }
}

fn hash_file(algorithm: &'static Algorithm, path: &[u8], prefix: &[u8]) -> Result<String> {
    let mut context = Context::new(algorithm);
    context.update(prefix);
    let mut reader = BufReader::with_capacity(1 << 18, File::open(OsStr::from_bytes(path))?);
    while let chunk @ [_, ..] = reader.fill_buf()? {
        context.update(chunk);
        let size = chunk.len();
        reader.consume(size);
    }
    let digest = context.finish();
    let digits = digest.as_ref().iter().map(|byte| format!("{byte:02x}"));
    Ok(digits.collect())
}

fn compute_file_sha256(path: &[u8]) -> Result<String> {
    guard(|| hash_file(&SHA256, path, &[]))
}

fn compute_file_sha1(path: &[u8], prefix: &[u8]) -> Result<String> {
    guard(|| hash_file(&SHA1_FOR_LEGACY_USE_ONLY, path, prefix))
}
