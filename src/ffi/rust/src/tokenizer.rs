//! Encodes text as token ids, and decodes them.

use std::ops::Range;

use tokenizers::pipeline::{Model, PatternMatcher};
use tokenizers::{DecodeOptions, EncodeOptions, Token};

use crate::guard::{Result, guard};
use crate::tokenizer_file::{self, Pipeline};
use ffi::{AddedToken, PairTemplateItem, TokenizerClass};

#[cxx::bridge(namespace = "forevec::ffi")]
pub mod ffi {
    /// The Transformers tokenizer class and its settings, from tokenizer_config.json.
    struct TokenizerClass {
        name: String,
        add_prefix_space: bool,
        legacy: bool,
        /// "do_lower_case", which only BERT's classes follow: "true", "false" or empty.
        do_lower_case: String,
        /// The same setting of sentence-transformers, which applies to any class.
        adds_lowercase: bool,
    }

    /// A special token of a pair's template or, with a negative id, one of its two texts.
    struct PairTemplateItem {
        id: i32,
        type_id: u8,
    }

    /// The byte range of an added token, including any whitespace that it strips.
    struct AddedToken {
        begin: usize,
        end: usize,
        id: i32,
    }

    extern "Rust" {
        type Tokenizer;

        fn check_utf8(text: &[u8]) -> Result<()>;
        fn read_tokenizer(file: &[u8], tokenizer_class: &TokenizerClass) -> Result<Box<Tokenizer>>;

        fn encode(self: &Tokenizer, text: &str, is_sequence_start: bool) -> Result<Vec<i32>>;
        fn find_added_tokens(
            self: &Tokenizer,
            text: &str,
            literal_ranges: &[usize],
        ) -> Result<Vec<AddedToken>>;
        fn decode(self: &Tokenizer, ids: &[i32]) -> Result<String>;
        fn get_token_width(self: &Tokenizer, id: i32) -> Result<usize>;
        fn id_to_token(self: &Tokenizer, id: i32) -> Result<String>;
        fn token_to_id(self: &Tokenizer, token_text: &str) -> Result<i32>;
        fn get_prefix_tokens(self: &Tokenizer) -> Result<Vec<i32>>;
        fn get_suffix_tokens(self: &Tokenizer) -> Result<Vec<i32>>;
        fn get_pair_template(self: &Tokenizer) -> Result<Vec<PairTemplateItem>>;
        fn list_special_tokens(self: &Tokenizer) -> Result<Vec<i32>>;
        fn get_vocab_size(self: &Tokenizer) -> Result<usize>;
    }
}

pub struct Tokenizer(Pipeline);

fn check_utf8(text: &[u8]) -> Result<()> {
    guard(|| match str::from_utf8(text) {
        Ok(_) => Ok(()),
        Err(error) => Err(format!("see byte {}", error.valid_up_to() + 1).into()),
    })
}

fn read_tokenizer(file: &[u8], class: &TokenizerClass) -> Result<Box<Tokenizer>> {
    guard(|| {
        let pipeline = tokenizer_file::read(str::from_utf8(file)?, class)?;
        Ok(Box::new(Tokenizer(pipeline)))
    })
}

fn collect_ids(tokens: &[(Token, u8)]) -> Vec<i32> {
    tokens.iter().map(|(token, _)| token.id() as i32).collect()
}

/// Replaces each non-whitespace character in `ranges` with NUL bytes, preserving all offsets.
fn mask_ranges(text: &str, ranges: impl Iterator<Item = Range<usize>>) -> String {
    let mut masked_text = String::with_capacity(text.len());
    for range in ranges {
        masked_text.push_str(&text[masked_text.len()..range.start]);
        for character in text[range].chars() {
            if character.is_whitespace() {
                masked_text.push(character);
            } else {
                masked_text.push_str(&"\0\0\0\0"[..character.len_utf8()]);
            }
        }
    }
    masked_text.push_str(&text[masked_text.len()..]);
    masked_text
}

impl Tokenizer {
    fn encode(&self, text: &str, is_sequence_start: bool) -> Result<Vec<i32>> {
        guard(|| {
            let tokenizer = &self.0.tokenizer;
            let starts_with_added_token = || {
                let added_vocabulary = tokenizer.get_added_vocabulary();
                matches!(
                    added_vocabulary.extract_next(text, 0, false, true),
                    Some(((0, _), _))
                )
            };
            let needs_space = is_sequence_start
                && self.0.needs_prefix_space
                && text.starts_with(|first| first != ' ' && first != '▁')
                && !starts_with_added_token();
            let prefixed_text = needs_space.then(|| format!(" {text}"));

            let options = EncodeOptions::no_specials().with_encode_special_tokens(true);
            let mut tokens = Vec::new();
            tokenizer.encode_into(
                prefixed_text.as_deref().unwrap_or(text),
                &options,
                &mut tokens,
            )?;
            Ok(tokens.iter().map(|token| token.id() as i32).collect())
        })
    }

    /// `literal_ranges` holds the sorted begin and end offsets of the ranges to skip.
    fn find_added_tokens(&self, text: &str, literal_ranges: &[usize]) -> Result<Vec<AddedToken>> {
        guard(|| {
            let masked_text = mask_ranges(
                text,
                literal_ranges.chunks(2).map(|range| range[0]..range[1]),
            );
            let added_vocabulary = self.0.tokenizer.get_added_vocabulary();
            let mut tokens = Vec::new();
            let mut offset = 0;
            while let Some(((begin, end), id)) =
                added_vocabulary.extract_next(&masked_text, offset, false, false)
            {
                let id = id as i32;
                tokens.push(AddedToken { begin, end, id });
                offset = end;
            }
            Ok(tokens)
        })
    }

    fn decode(&self, ids: &[i32]) -> Result<String> {
        let ids: Vec<u32> = ids.iter().map(|&id| id as u32).collect();
        guard(|| {
            self.0
                .tokenizer
                .decode(&ids, &DecodeOptions::keep_specials())
        })
    }

    fn get_token_width(&self, id: i32) -> Result<usize> {
        let token_text = self.id_to_token(id)?;
        let is_byte_level =
            matches!(self.0.tokenizer.get_model(), Model::BPE(model) if model.is_byte_level());
        Ok(if is_byte_level {
            token_text.chars().count()
        } else if matches!(self.0.tokenizer.get_model(), Model::WordPiece(_)) {
            token_text.strip_prefix("##").unwrap_or(&token_text).len()
        } else if token_text.len() == 6 && token_text.starts_with("<0x") {
            1
        } else {
            token_text.replace('▁', " ").len()
        })
    }

    fn id_to_token(&self, id: i32) -> Result<String> {
        guard(|| {
            let token_text = self.0.tokenizer.id_to_token(id as u32);
            Ok(token_text.ok_or_else(|| format!("there is no token {id}"))?)
        })
    }

    /// Returns -1 if there is no such token.
    fn token_to_id(&self, token_text: &str) -> Result<i32> {
        guard(|| {
            Ok(self
                .0
                .tokenizer
                .token_to_id(token_text)
                .map_or(-1, |id| id as i32))
        })
    }

    fn get_prefix_tokens(&self) -> Result<Vec<i32>> {
        guard(|| {
            Ok(collect_ids(
                &self.0.tokenizer.get_post_processor().single().prefix,
            ))
        })
    }

    fn get_suffix_tokens(&self) -> Result<Vec<i32>> {
        guard(|| {
            Ok(collect_ids(
                &self.0.tokenizer.get_post_processor().single().suffix,
            ))
        })
    }

    fn get_pair_template(&self) -> Result<Vec<PairTemplateItem>> {
        guard(|| {
            let template = self.0.tokenizer.get_post_processor().pair();
            let make_token_item = |&(token, type_id): &(Token, u8)| PairTemplateItem {
                id: token.id() as i32,
                type_id,
            };
            let make_text_item = |type_id| PairTemplateItem { id: -1, type_id };
            let mut items: Vec<_> = template.prefix.iter().map(make_token_item).collect();
            items.push(make_text_item(template.a_type_id));
            items.extend(template.infix.iter().map(make_token_item));
            items.push(make_text_item(template.b_type_id.unwrap_or(1)));
            items.extend(template.suffix.iter().map(make_token_item));
            Ok(items)
        })
    }

    fn list_special_tokens(&self) -> Result<Vec<i32>> {
        guard(|| {
            let added_vocabulary = self.0.tokenizer.get_added_vocabulary();
            let special_tokens = added_vocabulary
                .get_added_tokens_decoder()
                .filter(|(_, token)| token.special);
            Ok(special_tokens.map(|(id, _)| id as i32).collect())
        })
    }

    fn get_vocab_size(&self) -> Result<usize> {
        guard(|| Ok(self.0.tokenizer.get_vocab_size(true)))
    }
}
