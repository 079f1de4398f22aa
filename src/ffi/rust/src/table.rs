//! Reads the rows of a file, one at a time, in any format, and encodes the binary formats.

mod delimited;
mod encoder;
mod excel;
mod grid;
mod header;
mod json;
mod parquet;
mod text;

use std::ffi::OsStr;
use std::fmt::Display;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::guard::{Result, guard};
use encoder::{TableEncoder, new_table_encoder};
use ffi::{Cell, CellKind, CellType, Format, Layout, Row, TableOptions};

#[cxx::bridge(namespace = "forevec::ffi")]
mod ffi {
    enum Format {
        Lines,
        Csv,
        Tsv,
        UnquotedTsv,
        Json,
        Parquet,
        Excel,
    }

    struct TableOptions {
        format: Format,
        encoding: String,
        sheet: String,
        has_header: bool,
        /// A column that distinguishes the header from a title, or a path to a JSON list of rows.
        expected_column: String,
        /// Whether `encoding` applies to no other file, so that an error may advise changing it.
        is_only_file: bool,
    }

    enum CellKind {
        Value,
        Nested,
        Binary,
    }

    /// The value's type in a workbook or a Parquet file.
    enum CellType {
        Text,
        Literal,
        Datetime,
    }

    struct Cell {
        text: String,
        kind: CellKind,
        /// An unquoted JSON value. An empty unquoted cell is null.
        is_unquoted: bool,
        column: usize,
        value_type: CellType,
    }

    #[derive(Default)]
    struct Row {
        number: u64,
        cells: Vec<Cell>,
    }

    #[derive(Default)]
    struct Layout {
        has_title: bool,
        has_unread_keys: bool,
        sheet: String,
        row_path: String,
        hint: String,
    }

    extern "Rust" {
        type Table;
        fn open_table(path: &[u8], options: &TableOptions) -> Result<Box<Table>>;
        fn columns(self: &Table) -> &[String];
        fn layout(self: &Table) -> &Layout;
        fn select_columns(self: &mut Table, columns: &[usize]) -> Result<()>;
        fn next_row(self: &mut Table, row: &mut Row) -> Result<bool>;
        fn extract_path(json: &str, path: &str) -> Result<Vec<Cell>>;
        fn fold_column_name(name: &str) -> String;

        type TableEncoder;
        fn new_table_encoder(format: Format, columns: Vec<String>) -> Result<Box<TableEncoder>>;
        fn add_row(self: &mut TableEncoder, cells: Vec<Cell>) -> Result<()>;
        fn finish(self: &mut TableEncoder) -> Result<Vec<u8>>;
    }
}

/// The maximum size of one line, record or row.
const MAX_ROW_BYTES: usize = 16 << 20;

trait RowReader {
    /// Returns the next row, and appends any new column names to `columns`.
    fn next(&mut self, columns: &mut Vec<String>) -> Result<Option<Row>>;

    /// Allows `next` to skip the columns that are false in `selection_mask`.
    fn project(&mut self, _selection_mask: &[bool]) {}
}

pub struct Table {
    columns: Vec<String>,
    layout: Layout,
    /// Columns beyond its length count as selected.
    selection_mask: Vec<bool>,
    rows: Box<dyn RowReader>,
}

fn open_table(path: &[u8], options: &TableOptions) -> Result<Box<Table>> {
    guard(|| {
        let path = Path::new(OsStr::from_bytes(path));
        let open_text = || text::open(path, &options.encoding);
        let open_lines = || open_text().map(|bytes| text::Lines::new(bytes, options.is_only_file));
        Ok(Box::new(match options.format {
            Format::Lines => Table::new(vec!["text".into()], Layout::default(), open_lines()?),
            Format::Json => json::open(open_text()?, options)?,
            Format::Parquet => parquet::open(path)?,
            Format::Excel => excel::open(path, options)?,
            _ => grid::open(delimited::read_rows(open_lines()?, options)?, options)?,
        }))
    })
}

fn extract_path(json: &str, path: &str) -> Result<Vec<Cell>> {
    guard(|| json::extract_path(json, path))
}

fn fold_column_name(name: &str) -> String {
    name.trim().to_lowercase()
}

fn is_same_name(left: &str, right: &str) -> bool {
    fold_column_name(left) == fold_column_name(right)
}

impl Table {
    fn new(columns: Vec<String>, layout: Layout, rows: impl RowReader + 'static) -> Self {
        Self {
            columns,
            layout,
            selection_mask: Vec::new(),
            rows: Box::new(rows),
        }
    }

    fn columns(&self) -> &[String] {
        &self.columns
    }

    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn select_columns(&mut self, columns: &[usize]) -> Result<()> {
        guard(|| {
            self.selection_mask = vec![false; self.columns.len()];
            for &column in columns {
                self.selection_mask[column] = true;
            }
            self.rows.project(&self.selection_mask);
            Ok(())
        })
    }

    fn next_row(&mut self, row: &mut Row) -> Result<bool> {
        guard(|| {
            let Some(mut next) = self.rows.next(&mut self.columns)? else {
                return Ok(false);
            };
            next.cells
                .retain(|cell| self.selection_mask.get(cell.column) != Some(&false));
            check_row_size(next.number, next.count_bytes())?;
            *row = next;
            Ok(true)
        })
    }
}

impl Row {
    fn count_bytes(&self) -> usize {
        self.cells.iter().map(|cell| cell.text.len()).sum()
    }
}

impl Cell {
    fn new(kind: CellKind, text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            kind,
            is_unquoted: false,
            column: 0,
            value_type: CellType::Text,
        }
    }

    fn value(text: impl Into<String>) -> Self {
        Self::new(CellKind::Value, text)
    }

    /// A number, a Boolean or, if `text` is empty, null.
    fn literal(text: impl Into<String>) -> Self {
        Self {
            value_type: CellType::Literal,
            ..Self::value(text)
        }
    }

    fn datetime(text: impl Into<String>) -> Self {
        Self {
            value_type: CellType::Datetime,
            ..Self::value(text)
        }
    }

    fn null() -> Self {
        Self {
            is_unquoted: true,
            ..Self::value("")
        }
    }

    fn is_blank(&self) -> bool {
        !self.is_unquoted && self.text.trim().is_empty()
    }
}

fn describe_size_limit() -> String {
    format!("is longer than the limit of {} MiB", MAX_ROW_BYTES >> 20)
}

fn check_row_size(row_number: u64, size: usize) -> Result<()> {
    if size > MAX_ROW_BYTES {
        return Err(format!("row {row_number} {}", describe_size_limit()).into());
    }
    Ok(())
}

fn fail_at_line<T>(line_number: u64, message: impl Display) -> Result<T> {
    Err(format!("line {line_number} {message}").into())
}
