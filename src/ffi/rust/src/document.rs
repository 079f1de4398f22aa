//! The searchable text and the structure of plain text, Markdown and HTML.

mod html;
mod markdown;

use crate::guard::{Result, guard};
use ffi::{Boundary, Heading, LineStart, ParsedDocument};

#[cxx::bridge(namespace = "forevec::ffi")]
mod ffi {
    struct Heading {
        begin: usize,
        end: usize,
        level: u8,
        title: String,
    }

    struct Boundary {
        offset: usize,
        depth: u8,
    }

    struct LineStart {
        offset: usize,
        line: usize,
    }

    /// Mirrors `Document` in ffi/document.h.
    #[derive(Default)]
    struct ParsedDocument {
        text: String,
        headings: Vec<Heading>,
        boundaries: Vec<Boundary>,
        line_starts: Vec<LineStart>,
    }

    extern "Rust" {
        fn parse_plain_text(source: &str) -> Result<ParsedDocument>;
        fn parse_markdown(source: &str) -> Result<ParsedDocument>;
        fn parse_html(source: &str) -> Result<ParsedDocument>;
    }
}

/// The depth of a boundary between two lines of a table or of a code block.
const LINE_DEPTH: u8 = u8::MAX;

impl ParsedDocument {
    /// Creates a document whose `text` has the same lines as its source.
    fn from_lines(text: String) -> Self {
        let line_starts = find_line_starts(&text)
            .zip(1..)
            .map(|(offset, line)| LineStart { offset, line })
            .collect();
        Self {
            text,
            line_starts,
            ..Self::default()
        }
    }

    /// Keeps the minimum `depth` of the boundaries at one `offset`.
    fn add_boundary(&mut self, offset: usize, depth: u8) {
        match self.boundaries.last_mut() {
            Some(last) if last.offset == offset => last.depth = last.depth.min(depth),
            Some(last) if last.offset > offset => {}
            _ => self.boundaries.push(Boundary { offset, depth }),
        }
    }
}

fn find_line_starts(text: &str) -> impl Iterator<Item = usize> {
    std::iter::once(0).chain(text.match_indices('\n').map(|(offset, _)| offset + 1))
}

fn is_base64(character: char) -> bool {
    character.is_ascii_alphanumeric() || "+/=".contains(character)
}

/// Returns the byte length of the longest prefix whose characters satisfy `predicate`.
fn measure_prefix(text: &str, predicate: impl Fn(char) -> bool) -> usize {
    text.len() - text.trim_start_matches(predicate).len()
}

/// Returns the length of the `data:` URI that starts `text`, or `None` if its payload is short.
fn measure_data_uri(text: &str) -> Option<usize> {
    const MIN_PAYLOAD_LENGTH: usize = 16;
    const MIN_WRAPPED_LINE_LENGTH: usize = 40;
    let is_terminator = |character: char| character.is_whitespace() || "\")>".contains(character);

    let after_scheme = text.strip_prefix("data:")?;
    let is_media_type = |character| is_base64(character) || ".;-".contains(character);
    let (media_type, rest) = after_scheme.split_at(measure_prefix(after_scheme, is_media_type));
    let payload = rest
        .strip_prefix(',')
        .filter(|_| media_type.contains('/'))?;
    let mut length = measure_prefix(payload, |character| !is_terminator(character));
    while let Some(line) = payload[length..].strip_prefix('\n')
        && media_type.ends_with(";base64")
    {
        let line_length = measure_prefix(line, is_base64);
        if line_length < MIN_WRAPPED_LINE_LENGTH && !line[line_length..].starts_with([')', '"']) {
            break;
        }
        length += 1 + line_length;
    }
    (length >= MIN_PAYLOAD_LENGTH).then_some(text.len() - payload.len() + length)
}

/// Keeps the line feeds of a wrapped URI, so that line numbers are preserved.
fn remove_data_uris(source: &str) -> String {
    let mut text = String::with_capacity(source.len());
    let mut copied_end = 0;
    for (offset, _) in source.match_indices("data:") {
        if offset >= copied_end
            && let Some(length) = measure_data_uri(&source[offset..])
        {
            text.push_str(&source[copied_end..offset]);
            copied_end = offset + length;
            text.extend(source[offset..copied_end].matches('\n'));
        }
    }
    text + &source[copied_end..]
}

fn parse_plain_text(source: &str) -> Result<ParsedDocument> {
    guard(|| {
        let mut document = ParsedDocument::from_lines(source.to_owned());
        for (offset, separator) in source.match_indices("\n\n") {
            document.add_boundary(offset + separator.len(), 0);
        }
        Ok(document)
    })
}

fn parse_markdown(source: &str) -> Result<ParsedDocument> {
    // Markdown ends a line at CR too, and `find_line_starts` only at LF.
    let source = source.replace("\r\n", "\n").replace('\r', "\n");
    guard(|| Ok(markdown::parse(&remove_data_uris(&source))))
}

fn parse_html(source: &str) -> Result<ParsedDocument> {
    guard(|| Ok(html::parse(source)))
}
