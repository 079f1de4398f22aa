//! JSON Lines, a JSON array, or a list inside a JSON object. Each is a sequence of objects or
//! strings.

mod items;
mod paths;
mod scanner;

use std::collections::{HashMap, VecDeque};
use std::fmt;

use serde_core::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::text::Bytes;
use super::{
    Cell, CellKind, Layout, MAX_ROW_BYTES, Row, RowReader, Table, TableOptions, fail_at_line,
};
use crate::guard::Result;
use items::ItemReader;
pub use paths::extract_path;
use scanner::{Item, Scanner};

/// The number of rows read on open, so that a mistyped column in a small file fails immediately.
const HEAD_ROW_COUNT: usize = 1000;

pub fn open(bytes: Bytes, options: &TableOptions) -> Result<Table> {
    let items = ItemReader::new(
        Scanner::new(bytes, options.is_only_file),
        &options.expected_column,
    )?;
    let mut layout = Layout {
        has_unread_keys: true,
        row_path: items.get_row_path(),
        ..Layout::default()
    };
    let mut reader = ObjectReader {
        head: VecDeque::new(),
        items,
        keys: HashMap::new(),
        row_count: 0,
    };
    let (mut columns, mut size) = (Vec::new(), 0);
    while reader.head.len() < HEAD_ROW_COUNT && size < MAX_ROW_BYTES {
        let Some(row) = reader.read_row(&mut columns)? else {
            layout.has_unread_keys = false;
            break;
        };
        size += row.count_bytes() + row.cells.len() * size_of::<Cell>();
        reader.head.push_back(row);
    }
    if let Some(first) = reader.head.front() {
        let is_only_row = reader.head.len() == 1 && reader.items.is_top_level();
        layout.hint = paths::describe_nesting(first, &columns, &layout.row_path, is_only_row);
        if columns.is_empty() {
            reader.find_column("text".into(), &mut columns);
        }
    }
    Ok(Table::new(columns, layout, reader))
}

/// The columns of one key: its nth occurrence in an object has the nth column.
#[derive(Default)]
struct KeyColumns {
    columns: Vec<usize>,
    last_row: u64,
    count_in_last_row: usize,
}

struct ObjectReader {
    head: VecDeque<Row>,
    items: ItemReader,
    keys: HashMap<String, KeyColumns>,
    row_count: u64,
}

impl ObjectReader {
    fn read_row(&mut self, columns: &mut Vec<String>) -> Result<Option<Row>> {
        let Some(Item { line, json }) = self.items.next()? else {
            return Ok(None);
        };
        self.row_count += 1;
        let members = match json.as_bytes()[0] {
            b'{' => parse_members(&json)?,
            b'"' | b'n' => vec![("text".into(), serde_json::from_str(&json)?)],
            _ => return fail_at_line(line, "has a value that is neither an object nor a string"),
        };
        let mut cells = Vec::with_capacity(members.len());
        for (key, value) in members {
            let column = self.find_column(key, columns);
            cells.push(Cell {
                column,
                ..convert_value(value.get())?
            });
        }
        Ok(Some(Row {
            number: line,
            cells,
        }))
    }

    /// Returns the column of the next occurrence of `key` in the current row, adding it to
    /// `columns` if necessary.
    fn find_column(&mut self, key: String, columns: &mut Vec<String>) -> usize {
        let entry = self.keys.entry(key.clone()).or_default();
        if entry.last_row != self.row_count {
            (entry.last_row, entry.count_in_last_row) = (self.row_count, 0);
        }
        if entry.count_in_last_row == entry.columns.len() {
            entry.columns.push(columns.len());
            columns.push(key);
        }
        entry.count_in_last_row += 1;
        entry.columns[entry.count_in_last_row - 1]
    }
}

impl RowReader for ObjectReader {
    fn next(&mut self, columns: &mut Vec<String>) -> Result<Option<Row>> {
        match self.head.pop_front() {
            Some(row) => Ok(Some(row)),
            None => self.read_row(columns),
        }
    }
}

/// `json` must be one valid value. Numbers are kept verbatim.
pub fn convert_value(json: &str) -> Result<Cell> {
    let cell = match json.as_bytes()[0] {
        b'"' => return Ok(Cell::value(serde_json::from_str::<String>(json)?)),
        b'n' => Cell::null(),
        b'[' | b'{' => Cell::new(CellKind::Nested, json),
        _ => Cell::value(json),
    };
    Ok(Cell {
        is_unquoted: true,
        ..cell
    })
}

fn parse_members(object: &str) -> Result<Vec<(String, &RawValue)>> {
    Ok(serde_json::from_str::<Members>(object)?.0)
}

/// Unlike a map, it preserves duplicate keys.
struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'a> Deserialize<'a> for Members<'a> {
    fn deserialize<D: Deserializer<'a>>(source: D) -> std::result::Result<Self, D::Error> {
        source.deserialize_map(Members(Vec::new()))
    }
}

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> std::result::Result<Self, M::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
