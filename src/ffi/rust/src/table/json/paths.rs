//! Dotted paths into nested values, such as `fields.summary` or `comments.*.body`.

use serde_json::Value;
use serde_json::value::RawValue;

use super::scanner::PANDAS_HINT;
use super::{convert_value, parse_members};
use crate::guard::Result;
use crate::table::{Cell, CellKind, Row, fold_column_name};

const MAX_EXAMPLE_PATHS: usize = 12;

/// Returns the remainder of the case-folded `path` if it starts with `key`. A key may contain dots.
pub fn strip_key<'a>(path: &'a str, key: &str) -> Option<&'a str> {
    match path.strip_prefix(&fold_column_name(key))? {
        "" => Some(""),
        rest => rest.strip_prefix('.'),
    }
}

fn split_first(path: &str) -> (&str, &str) {
    path.split_once('.').unwrap_or((path, ""))
}

/// Whether `path` starts with `*` or an index.
pub fn is_list_selector(path: &str) -> bool {
    let (first, _) = split_first(path);
    first == "*" || first.parse::<usize>().is_ok()
}

/// Returns the values at a case-folded `path`. A list without a selector in `path` is one value.
pub fn extract_path(json: &str, path: &str) -> Result<Vec<Cell>> {
    let mut cells = Vec::new();
    match json.as_bytes()[0] {
        _ if path.is_empty() => cells.push(convert_value(json)?),
        b'{' => {
            for (key, value) in parse_members(json)? {
                if let Some(rest) = strip_key(path, &key) {
                    cells.extend(extract_path(value.get(), rest)?);
                }
            }
        }
        b'[' if is_list_selector(path) => {
            let (selector, rest) = split_first(path);
            let items: Vec<&RawValue> = serde_json::from_str(json)?;
            for (index, item) in items.iter().enumerate() {
                if selector == "*" || selector.parse() == Ok(index) {
                    cells.extend(extract_path(item.get(), rest)?);
                }
            }
        }
        b'[' => cells.push(convert_value(json)?),
        _ => {}
    }
    Ok(cells)
}

/// Returns a hint with example paths into the nested cells of `row`. If `is_only_row`, the row is
/// more likely a wrapper or a pandas layout than a record.
pub fn describe_nesting(
    row: &Row,
    columns: &[String],
    row_path: &str,
    is_only_row: bool,
) -> String {
    let mut paths = Vec::new();
    let mut is_nested = false;
    for cell in row
        .cells
        .iter()
        .filter(|cell| cell.kind == CellKind::Nested)
    {
        is_nested = true;
        if let Ok(value) = serde_json::from_str(&cell.text) {
            collect_paths(
                &value,
                row_path.to_owned() + &columns[cell.column],
                is_only_row,
                &mut paths,
            );
        }
    }
    let mut hints = Vec::new();
    if !paths.is_empty() {
        hints.push(format!(
            "--column takes nested paths, such as {}",
            paths.join(", ")
        ));
    }
    if is_nested && is_only_row {
        hints.push(format!("the file is a single JSON object; {PANDAS_HINT}"));
    }
    hints.join("; ")
}

/// `is_wrapper` means that the next list would hold the rows, and so takes no `*`.
fn collect_paths(value: &Value, path: String, is_wrapper: bool, paths: &mut Vec<String>) {
    // A numeric key is a row's label, not a column.
    if paths.len() == MAX_EXAMPLE_PATHS
        || path
            .rsplit('.')
            .next()
            .is_some_and(|key| key.parse::<usize>().is_ok())
    {
        return;
    }
    match value {
        Value::Object(members) => {
            for (key, member) in members {
                collect_paths(member, format!("{path}.{key}"), is_wrapper, paths);
            }
        }
        Value::Array(items) => match items.first() {
            Some(first @ Value::Object(_)) if is_wrapper => {
                collect_paths(first, path, false, paths)
            }
            Some(Value::String(_)) if is_wrapper => paths.push(format!("\"{path:.80}.text\"")),
            Some(first) if !is_wrapper => collect_paths(first, path + ".*", false, paths),
            _ => {}
        },
        _ => paths.push(format!("\"{path:.80}\"")),
    }
}
