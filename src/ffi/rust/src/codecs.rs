//! The encodings of OpenAI's API.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::guard::{Result, guard};

#[cxx::bridge(namespace = "forevec::ffi")]
mod ffi {
    extern "Rust" {
        fn decode_cl100k(ids: &[i32]) -> Result<String>;
        fn encode_cl100k(text: &str) -> Result<Vec<i32>>;
        fn get_tiktoken_encoding(model_name: &str) -> Result<String>;
        fn encode_base64(bytes: &[u8]) -> Result<String>;
    }
}

fn decode_cl100k(ids: &[i32]) -> Result<String> {
    guard(|| {
        let ranks = ids
            .iter()
            .map(|&id| u32::try_from(id).map_err(|_| format!("{id} is negative")))
            .collect::<std::result::Result<Vec<_>, _>>()?;
        let bytes = tiktoken_rs::cl100k_base_singleton().decode_bytes(&ranks)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    })
}

fn encode_cl100k(text: &str) -> Result<Vec<i32>> {
    guard(|| {
        let ranks = tiktoken_rs::cl100k_base_singleton().encode_ordinary(text);
        Ok(ranks.into_iter().map(u32::cast_signed).collect())
    })
}

fn get_tiktoken_encoding(model_name: &str) -> Result<String> {
    guard(|| {
        let encoding = tiktoken_rs::tokenizer::get_tokenizer(model_name);
        Ok(encoding.map_or_else(String::new, |encoding| format!("{encoding:?}")))
    })
}

fn encode_base64(bytes: &[u8]) -> Result<String> {
    guard(|| Ok(BASE64_STANDARD.encode(bytes)))
}
