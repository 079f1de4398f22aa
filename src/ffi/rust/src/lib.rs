//! Thin wrappers that expose Rust crates to C++.

mod chat_template;
mod codecs;
mod dates;
mod document;
mod guard;
mod http;
mod hub_checksum;
mod parquet_writer;
mod table;
mod tokenizer;
mod tokenizer_file;
mod umap;
mod unicode;
mod words;
