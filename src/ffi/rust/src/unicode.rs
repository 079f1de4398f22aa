//! Normalization and escaping by Unicode's character properties.

use std::fmt::Write;

use icu_normalizer::ComposingNormalizerBorrowed;
use icu_properties::props::{BidiControl, BinaryProperty, DefaultIgnorableCodePoint};
use unicase::UniCase;
use unicode_segmentation::UnicodeSegmentation;

use crate::guard::{Result, guard};

#[cxx::bridge(namespace = "forevec::ffi")]
mod ffi {
    extern "Rust" {
        fn normalize_label(label: &[u8]) -> Result<String>;
        fn escape_controls(text: &[u8]) -> Result<String>;
    }
}

fn normalize_label(label: &[u8]) -> Result<String> {
    guard(|| {
        let nfkc = ComposingNormalizerBorrowed::new_nfkc();
        let visible_text = str::from_utf8(label)?.replace(DefaultIgnorableCodePoint::for_char, "");
        let folded = UniCase::new(nfkc.normalize(&visible_text)).to_folded_case();
        // Case folding can decompose a character.
        let folded = nfkc.normalize(&folded);
        let segments: Vec<_> = folded
            .split_word_bounds()
            .filter(|segment| !segment.trim().is_empty())
            .collect();
        Ok(segments.join(" "))
    })
}

fn is_terminal_control(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{2028}' | '\u{2029}')
        || (!character.is_ascii() && BidiControl::for_char(character))
}

fn escape_controls(text: &[u8]) -> Result<String> {
    guard(|| {
        let mut escaped = String::with_capacity(text.len());
        for chunk in text.utf8_chunks() {
            for character in chunk.valid().chars() {
                match u32::from(character) {
                    code @ ..0x20 => write!(escaped, "\\x{code:02x}")?,
                    code if is_terminal_control(character) => write!(escaped, "\\u{code:04x}")?,
                    _ => escaped.push(character),
                }
            }
            for byte in chunk.invalid() {
                write!(escaped, "\\x{byte:02x}")?;
            }
        }
        Ok(escaped)
    })
}
