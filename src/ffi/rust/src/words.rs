//! Unicode word segmentation and letter folding.

use icu_normalizer::{ComposingNormalizerBorrowed, DecomposingNormalizerBorrowed};
use icu_properties::props::{BinaryProperty, DefaultIgnorableCodePoint};
use icu_properties::props::{EnumeratedProperty, GeneralCategory, Script};
use unicase::UniCase;
use unicode_segmentation::UnicodeSegmentation;

use crate::guard::{Result, guard};

#[cxx::bridge(namespace = "forevec::ffi")]
mod ffi {
    extern "Rust" {
        fn split_lowercase_words(text: &str) -> Result<Vec<String>>;
        fn fold_letter_forms(text: &str) -> Result<String>;
    }
}

fn split_lowercase_words(text: &str) -> Result<Vec<String>> {
    guard(|| Ok(text.unicode_words().map(str::to_lowercase).collect()))
}

/// Whether writers often omit the script's marks. In Indic scripts and kana, marks are letters.
fn has_optional_marks(script: Script) -> bool {
    matches!(
        script,
        Script::Latin | Script::Greek | Script::Cyrillic | Script::Arabic | Script::Hebrew
    )
}

/// Applies CLDR's Latin-ASCII transform to the letters that have no Unicode decomposition.
fn transliterate_to_ascii(letter: char) -> Option<&'static str> {
    Some(match letter {
        'æ' => "ae",
        'ð' | 'đ' => "d",
        'ħ' => "h",
        'ı' => "i",
        'ł' => "l",
        'ø' => "o",
        'œ' => "oe",
        'þ' => "th",
        _ => return None,
    })
}

fn fold_letter_forms(text: &str) -> Result<String> {
    const ARABIC_TATWEEL: char = '\u{640}';
    const ZERO_WIDTH_SPACE: char = '\u{200B}';
    guard(|| {
        // Decomposition would join a symbol such as ™ to the word before it.
        let is_separator = |character| {
            character == ZERO_WIDTH_SPACE
                || GeneralCategory::for_char(character) == GeneralCategory::OtherSymbol
        };
        let visible_text = text
            .replace(is_separator, " ")
            .replace(DefaultIgnorableCodePoint::for_char, "");
        let nfkd = DecomposingNormalizerBorrowed::new_nfkd();
        let lower_case = UniCase::new(nfkd.normalize(&visible_text)).to_folded_case();

        let mut folded = String::with_capacity(lower_case.len());
        let mut drops_marks = true;
        for character in lower_case
            .chars()
            .filter(|&character| character != ARABIC_TATWEEL)
        {
            if GeneralCategory::for_char(character) != GeneralCategory::NonspacingMark {
                drops_marks = has_optional_marks(Script::for_char(character));
            } else if drops_marks {
                continue;
            }
            match transliterate_to_ascii(character) {
                Some(transliteration) => folded.push_str(transliteration),
                None => folded.push(character),
            }
        }
        let nfc = ComposingNormalizerBorrowed::new_nfc();
        Ok(nfc.normalize(&folded).into_owned())
    })
}
