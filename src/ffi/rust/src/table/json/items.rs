//! Locates the rows in a JSON stream: at its top level, in its array, or in a list in its object.

use super::paths::{is_list_selector, strip_key};
use super::scanner::{Item, Scanner};
use crate::guard::Result;
use crate::table::{describe_size_limit, fail_at_line, fold_column_name};

#[derive(Clone, Copy, PartialEq)]
enum State {
    Start,
    TopLevel,
    BeforeElement,
    AfterElement,
    AfterArray,
}

pub struct ItemReader {
    scanner: Scanner,
    state: State,
    item_count: u64,
    /// The key of each object that encloses the list of rows, from the outermost.
    wrapper_keys: Vec<String>,
}

impl ItemReader {
    /// If the first value is an object and `path` passes through a list in it, that list holds the
    /// rows.
    pub fn new(mut scanner: Scanner, path: &str) -> Result<Self> {
        let mut wrapper_keys = Vec::new();
        if path.contains('.') && scanner.peek()? == Some(b'{') {
            scanner.mark();
            if seek_list(&mut scanner, &fold_column_name(path), &mut wrapper_keys)? {
                scanner.unmark();
            } else {
                let message = format!(
                    "has no list on the path \"{path}\", and {}",
                    describe_size_limit()
                );
                scanner = scanner
                    .rewind()
                    .ok_or(format!("its first object {message}"))?;
            }
        }
        Ok(Self {
            scanner,
            state: State::Start,
            item_count: 0,
            wrapper_keys,
        })
    }

    pub fn get_row_path(&self) -> String {
        self.wrapper_keys
            .iter()
            .flat_map(|key| [key, "."])
            .collect()
    }

    pub fn is_top_level(&self) -> bool {
        self.state == State::TopLevel
    }

    pub fn next(&mut self) -> Result<Option<Item>> {
        self.state = loop {
            self.state = match (self.state, self.scanner.peek()?) {
                (State::Start | State::TopLevel | State::AfterArray, None) => return Ok(None),
                (_, None) => return Err("the JSON array is truncated before its closing ]".into()),
                (State::Start, Some(b'[')) => State::BeforeElement,
                (State::Start | State::TopLevel, _) => break State::TopLevel,
                (State::BeforeElement | State::AfterElement, Some(b']')) => State::AfterArray,
                (State::BeforeElement, _) => break State::AfterElement,
                (State::AfterElement, Some(b',')) => State::BeforeElement,
                (State::AfterElement, _) => {
                    return fail_at_line(self.scanner.line, "lacks a comma between two values");
                }
                (State::AfterArray, _) => {
                    return fail_at_line(self.scanner.line, self.describe_trailing_data());
                }
            };
            self.scanner.consume(1);
            if self.state == State::AfterArray {
                self.close_wrappers()?;
            }
        };
        self.item_count += 1;
        let shares_line = self.item_count > self.scanner.line;
        match self.scanner.read_value() {
            Err(error) if shares_line => Err(format!("{error} (item {})", self.item_count).into()),
            result => result.map(Some),
        }
    }

    fn close_wrappers(&mut self) -> Result<()> {
        for _ in &self.wrapper_keys {
            while read_key(&mut self.scanner, b',')?.is_some() {
                self.scanner.read_value()?;
            }
        }
        Ok(())
    }

    fn describe_trailing_data(&self) -> String {
        if self.wrapper_keys.is_empty() {
            return "has data after the end of the JSON array".into();
        }
        let path = self.get_row_path();
        format!(
            "starts a second object, so it is unclear whether the objects or their lists' items \
             are the rows; pass --column '{path}*.KEY' for a row per object, or write each item \
             on a separate line"
        )
    }
}

/// Reads an object's `separator`, which is { or a comma, and the key and colon after it. Returns
/// `None` if it reads the closing brace instead.
fn read_key(scanner: &mut Scanner, separator: u8) -> Result<Option<String>> {
    let skip_byte = |scanner: &mut Scanner, byte| -> Result<bool> {
        let is_next = scanner.peek()? == Some(byte);
        scanner.consume(usize::from(is_next));
        Ok(is_next)
    };
    let has_separator = skip_byte(scanner, separator)?;
    if skip_byte(scanner, b'}')? {
        return Ok(None);
    }
    if has_separator && scanner.peek()? == Some(b'"') {
        let key = scanner.read_value()?;
        if skip_byte(scanner, b':')? {
            return Ok(Some(serde_json::from_str(&key.json)?));
        }
    }
    fail_at_line(
        scanner.line,
        "has an object that is truncated or not valid JSON",
    )
}

/// Advances from an object's opening brace to the bracket of the first list on `path`, and appends
/// the keys that lead there. If there is no such list, it advances past the object.
fn seek_list(scanner: &mut Scanner, path: &str, keys: &mut Vec<String>) -> Result<bool> {
    let mut separator = b'{';
    while let Some(key) = read_key(scanner, separator)? {
        separator = b',';
        let rest = strip_key(path, &key).filter(|rest| !rest.is_empty());
        keys.push(key);
        let is_found = match (rest, scanner.peek()?) {
            (Some(rest), Some(b'[')) if !is_list_selector(rest) => true,
            (Some(rest), Some(b'{')) => seek_list(scanner, rest, keys)?,
            _ => scanner.read_value().map(|_| false)?,
        };
        if is_found {
            return Ok(true);
        }
        keys.pop();
    }
    Ok(false)
}
