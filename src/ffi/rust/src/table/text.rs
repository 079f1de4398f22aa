//! Decodes a file's bytes to UTF-8 and splits them into lines.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use encoding_rs::{Decoder, DecoderResult, Encoding};
use flate2::read::MultiGzDecoder;

use super::{Cell, MAX_ROW_BYTES, Row, RowReader, describe_size_limit, fail_at_line};
use crate::guard::Result;

/// Decompressed and transcoded bytes. `decode_utf8` validates them, where the line number is known.
pub type Bytes = BufReader<Box<dyn Read>>;

pub fn open(path: &Path, encoding: &str) -> Result<Bytes> {
    let mut file: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ => Box::new(File::open(path)?),
    };
    let mut magic = Vec::new();
    file.by_ref().take(2).read_to_end(&mut magic)?;
    let is_gzip = magic == [0x1f, 0x8b];
    file = Box::new(Cursor::new(magic).chain(file));
    if is_gzip {
        file = Box::new(GzipReader(MultiGzDecoder::new(file)));
    }

    let source_encoding = Encoding::for_label_no_replacement(encoding.as_bytes())
        .ok_or_else(|| format!("--encoding {encoding} is unknown; try utf-8 or windows-1252"))?;
    Ok(BufReader::new(Box::new(Transcoder {
        source: BufReader::new(file),
        decoder: Some(source_encoding.new_decoder()),
    })))
}

/// Transcodes to UTF-8 from the encoding given by a BOM, or else from the decoder's. Malformed
/// input becomes the invalid UTF-8 byte 0xff, since U+FFFD could occur in the text.
struct Transcoder<R> {
    source: R,
    /// `None` after the end.
    decoder: Option<Decoder>,
}

impl<R: BufRead> Read for Transcoder<R> {
    /// `buffer` belongs to a `BufReader`, so it has capacity for one character plus the 0xff byte.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(decoder) = &mut self.decoder {
            let input = self.source.fill_buf()?;
            let (is_last, capacity) = (input.is_empty(), buffer.len() - 1);
            let (result, read_count, written_count) =
                decoder.decode_to_utf8_without_replacement(input, &mut buffer[..capacity], is_last);
            self.source.consume(read_count);
            match result {
                DecoderResult::Malformed(..) => {
                    buffer[written_count] = 0xff;
                    return Ok(written_count + 1);
                }
                DecoderResult::InputEmpty if is_last => self.decoder = None,
                _ => {}
            }
            if written_count > 0 {
                return Ok(written_count);
            }
        }
        Ok(0)
    }
}

/// Adds gzip context to read errors.
struct GzipReader<R>(R);

impl<R: Read> Read for GzipReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let format_error = |error| format!("the gzip data is truncated or corrupt ({error})");
        let count = self.0.read(buffer);
        count.map_err(|error| io::Error::other(format_error(error)))
    }
}

/// `--encoding` applies to every input file, so it is suggested only if `is_only_file`.
fn format_encoding_hint(is_only_file: bool, encoding: &str) -> String {
    let conversion = format!("convert this file to UTF-8, as with iconv -f {encoding} -t utf-8");
    if is_only_file {
        return format!("pass --encoding {encoding}, or {conversion}");
    }
    conversion
}

pub fn decode_utf8(bytes: Vec<u8>, line: u64, is_only_file: bool) -> Result<String> {
    if bytes.contains(&0) {
        let hint = format_encoding_hint(is_only_file, "utf-16le");
        let message = format!("has NUL bytes; remove them, or if the file is UTF-16 {hint}");
        return fail_at_line(line, message);
    }
    String::from_utf8(bytes).or_else(|_| {
        let hint = format_encoding_hint(is_only_file, "windows-1252");
        let message = "is not UTF-8, or not what a BOM or the chosen encoding says";
        fail_at_line(
            line,
            format!("{message}; if Excel or Windows wrote it, {hint}"),
        )
    })
}

pub struct Line {
    pub number: u64,
    pub text: String,
}

/// Lines that end in LF, CRLF or CR.
pub struct Lines {
    bytes: Bytes,
    number: u64,
    follows_carriage_return: bool,
    is_only_file: bool,
}

impl Lines {
    pub fn new(bytes: Bytes, is_only_file: bool) -> Self {
        Self {
            bytes,
            number: 0,
            follows_carriage_return: false,
            is_only_file,
        }
    }

    pub fn next_line(&mut self) -> Result<Option<Line>> {
        self.number += 1;
        if self.follows_carriage_return && self.bytes.fill_buf()?.starts_with(b"\n") {
            self.bytes.consume(1);
        }
        let mut line = Vec::new();
        loop {
            let buffer = self.bytes.fill_buf()?;
            if buffer.is_empty() && line.is_empty() {
                return Ok(None);
            }
            let end = buffer
                .iter()
                .position(|&byte| byte == b'\n' || byte == b'\r');
            let length = end.unwrap_or(buffer.len());
            line.extend_from_slice(&buffer[..length]);
            self.follows_carriage_return = buffer.get(length) == Some(&b'\r');
            self.bytes.consume(length + usize::from(end.is_some()));
            if line.len() > MAX_ROW_BYTES {
                return fail_at_line(self.number, describe_size_limit());
            }
            if end.is_some() || length == 0 {
                break;
            }
        }
        let mut text = decode_utf8(line, self.number, self.is_only_file)?;
        if text.starts_with('\u{feff}') {
            text.remove(0); // Concatenated files keep their BOMs.
        }
        let number = self.number;
        Ok(Some(Line { number, text }))
    }
}

impl RowReader for Lines {
    fn next(&mut self, _: &mut Vec<String>) -> Result<Option<Row>> {
        while let Some(Line { number, text }) = self.next_line()? {
            if !text.trim().is_empty() {
                let cells = vec![Cell::value(text)];
                return Ok(Some(Row { number, cells }));
            }
        }
        Ok(None)
    }
}
