//! Splits a stream into JSON values without parsing more than one at a time.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use serde_core::de::IgnoredAny;

use crate::guard::Result;
use crate::table::text::{Bytes, decode_utf8};
use crate::table::{MAX_ROW_BYTES, describe_size_limit, fail_at_line};

/// serde_json's recursion limit.
const MAX_DEPTH: usize = 128;

pub const PANDAS_HINT: &str = "from pandas, write the file with orient=\"records\"";

/// One valid value, and the line where it starts.
pub struct Item {
    pub line: u64,
    pub json: String,
}

pub struct Scanner {
    bytes: Bytes,
    pub line: u64,
    is_only_file: bool,
    /// The line of the last `mark` and the bytes consumed since, up to `MAX_ROW_BYTES`.
    rewind_buffer: Option<(u64, Vec<u8>)>,
}

impl Scanner {
    pub fn new(bytes: Bytes, is_only_file: bool) -> Self {
        Self {
            bytes,
            line: 1,
            is_only_file,
            rewind_buffer: None,
        }
    }

    pub fn mark(&mut self) {
        self.rewind_buffer = Some((self.line, Vec::new()));
    }

    pub fn unmark(&mut self) {
        self.rewind_buffer = None;
    }

    /// Rewinds to the last `mark`. Returns `None` if more than `MAX_ROW_BYTES` were consumed since.
    pub fn rewind(mut self) -> Option<Self> {
        let (line, buffered_bytes) = self.rewind_buffer.take()?;
        let bytes: Bytes = BufReader::new(Box::new(Cursor::new(buffered_bytes).chain(self.bytes)));
        Some(Self {
            bytes,
            line,
            ..self
        })
    }

    /// Advances over `count` buffered bytes.
    pub fn consume(&mut self, count: usize) {
        let consumed = &self.bytes.buffer()[..count];
        self.line += consumed.iter().filter(|&&byte| byte == b'\n').count() as u64;
        self.rewind_buffer.take_if(|(_, buffered_bytes)| {
            buffered_bytes.extend_from_slice(consumed);
            buffered_bytes.len() > MAX_ROW_BYTES
        });
        self.bytes.consume(count);
    }

    /// Returns the next byte that is not white space.
    pub fn peek(&mut self) -> io::Result<Option<u8>> {
        while let Some(&byte) = self.bytes.fill_buf()?.first() {
            if !byte.is_ascii_whitespace() {
                return Ok(Some(byte));
            }
            self.consume(1);
        }
        Ok(None)
    }

    pub fn read_value(&mut self) -> Result<Item> {
        self.peek()?;
        let line = self.line;
        let (mut bytes, mut tracker) = (Vec::new(), ValueTracker::default());
        while !tracker.is_finished && bytes.len() <= MAX_ROW_BYTES {
            let buffer = self.bytes.fill_buf()?;
            if buffer.is_empty() {
                break;
            }
            let count = buffer
                .iter()
                .take_while(|&&byte| tracker.accept_byte(byte))
                .count();
            bytes.extend_from_slice(&buffer[..count]);
            self.consume(count);
        }

        // An unclosed bracket also exceeds the limits, so syntax errors are reported first.
        let is_too_long = bytes.len() > MAX_ROW_BYTES;
        let bytes = normalize_json(&bytes);
        let error = serde_json::from_slice::<IgnoredAny>(&bytes).err();
        if error.as_ref().is_none_or(serde_json::Error::is_eof) {
            if is_too_long {
                let hint = "if it is an object with a list of rows, pass --column LIST.KEY";
                let message = describe_size_limit();
                return fail_at_line(
                    line,
                    format!("starts a value that {message}; {hint}; {PANDAS_HINT}"),
                );
            }
            if tracker.depth >= MAX_DEPTH {
                return fail_at_line(
                    line,
                    format!("reaches the limit of {MAX_DEPTH} levels of nesting"),
                );
            }
        }
        let Some(error) = error else {
            return Ok(Item {
                line,
                json: decode_utf8(bytes, line, self.is_only_file)?,
            });
        };
        if bytes.contains(&0) {
            decode_utf8(bytes, line, self.is_only_file)?;
        }
        // The error's position counts from the start of the value.
        let message = error.to_string();
        let cause = message.split(" at line ").next().unwrap_or_default();
        fail_at_line(
            line,
            format!("starts a value that is not valid JSON: {cause}"),
        )
    }
}

/// Finds the end of a value from its brackets and quotes.
#[derive(Default)]
struct ValueTracker {
    depth: usize,
    is_started: bool,
    is_in_string: bool,
    is_escaped: bool,
    is_finished: bool,
}

impl ValueTracker {
    /// Whether `byte` is part of the value.
    fn accept_byte(&mut self, byte: u8) -> bool {
        let is_in_scalar = self.is_started && self.depth == 0 && !self.is_in_string;
        self.is_finished |= is_in_scalar && (byte.is_ascii_whitespace() || b",]}".contains(&byte));
        if self.is_finished {
            return false;
        }
        self.is_started = true;
        match byte {
            b'\n' if self.is_in_string => self.is_finished = true,
            _ if self.is_escaped => self.is_escaped = false,
            b'\\' => self.is_escaped = self.is_in_string,
            b'"' => {
                self.is_finished = self.is_in_string && self.depth == 0;
                self.is_in_string = !self.is_in_string;
            }
            _ if self.is_in_string => {}
            b'[' | b'{' => {
                self.depth += 1;
                self.is_finished = self.depth >= MAX_DEPTH;
            }
            b']' | b'}' => {
                self.depth = self.depth.saturating_sub(1);
                self.is_finished = self.depth == 0;
            }
            _ => {}
        }
        true
    }
}

/// Returns the UTF-16 code unit of a `\uXXXX` escape at the start of `bytes`.
fn parse_escape(bytes: &[u8]) -> Option<u16> {
    let digits = str::from_utf8(bytes.strip_prefix(b"\\u")?.get(..4)?).ok()?;
    u16::from_str_radix(digits, 16).ok()
}

/// Rewrites what Python and JavaScript emit but serde_json rejects: NaN and infinities become null,
/// and an unpaired surrogate becomes U+FFFD.
fn normalize_json(mut rest: &[u8]) -> Vec<u8> {
    let mut output = Vec::with_capacity(rest.len());
    let mut is_in_string = false;
    while let Some(&byte) = rest.first() {
        let (length, replacement): (usize, Option<&[u8]>) = match byte {
            b'\\' => match (parse_escape(rest), rest.get(6..).and_then(parse_escape)) {
                (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => (12, None),
                (Some(0xd800..0xe000), _) => (6, Some(b"\\ufffd")),
                _ => (rest.len().min(2), None),
            },
            b'"' => {
                is_in_string = !is_in_string;
                (1, None)
            }
            b'N' | b'I' | b'-' if !is_in_string => ["NaN", "Infinity", "-Infinity"]
                .into_iter()
                .find(|name| rest.starts_with(name.as_bytes()))
                .map_or((1, None), |name| (name.len(), Some(b"null"))),
            _ => (1, None),
        };
        output.extend_from_slice(replacement.unwrap_or(&rest[..length]));
        rest = &rest[length..];
    }
    output
}
