//! Validates the rows of a CSV file or a sheet against its header.

use std::collections::VecDeque;

use super::header::{self, count_used_cells};
use super::{
    Cell, Format, Layout, MAX_ROW_BYTES, Row, RowReader, Table, TableOptions, fail_at_line,
};
use crate::guard::Result;

/// The number of leading non-blank rows that are searched for the header.
pub const HEAD_ROW_COUNT: usize = 20;

/// The non-blank rows, with all their cells.
pub type RawRows = Box<dyn Iterator<Item = Result<Row>>>;

pub fn open(mut remaining_rows: RawRows, options: &TableOptions) -> Result<Table> {
    let (mut head, mut size) = (Vec::new(), 0);
    while head.len() < HEAD_ROW_COUNT && size < MAX_ROW_BYTES {
        let Some(row) = remaining_rows.next().transpose()? else {
            break;
        };
        size += row.count_bytes();
        head.push(row);
    }

    let mut layout = Layout::default();
    let mut header_rows = Vec::new();
    if options.has_header && !head.is_empty() {
        let title_count = header::count_title_rows(&head, &options.expected_column);
        layout.has_title = title_count > 0;
        head.drain(..title_count);
        layout.hint = header::format_header_hint(&head, &options.expected_column);
        header_rows.extend(head.drain(..header::count_header_rows(&head)));
    }
    let mut names = header::collect_names(&header_rows);

    // In a sheet, every cell has an explicit column. In CSV, one stray delimiter shifts all later
    // cells, so rows must have equal widths. Some programs end every row except the header with a
    // delimiter.
    let is_sheet = options.format == Format::Excel;
    let first_row = head.first();
    let reference_row =
        first_row.filter(|row| !options.has_header || count_used_cells(row) <= names.len());
    let width = reference_row
        .map_or(0, |row| row.cells.len())
        .max(names.len());
    if is_sheet {
        names.resize(
            head.iter().map(count_used_cells).fold(width, usize::max),
            String::new(),
        );
    } else if !options.has_header {
        names.resize(width, String::new());
    }

    let get_column_name = |(name, number): (&String, usize)| match name.as_str() {
        "" => number.to_string(),
        _ => name.clone(),
    };
    let columns = names.iter().zip(1..).map(get_column_name).collect();
    let grid = GridReader {
        head: head.into(),
        remaining_rows,
        field_count: (!is_sheet).then_some(width),
        column_count: names.len(),
        header_rows,
    };
    Ok(Table::new(columns, layout, grid))
}

struct GridReader {
    head: VecDeque<Row>,
    remaining_rows: RawRows,
    /// `None` for a sheet.
    field_count: Option<usize>,
    /// The column count of `head`. Each row has a cell in each of these columns.
    column_count: usize,
    header_rows: Vec<Row>,
}

impl GridReader {
    /// Concatenated files repeat their header. With one column, an equal row could be data.
    fn repeats_header(&self, row: &Row) -> bool {
        fn list_texts(row: &Row) -> impl Iterator<Item = &str> {
            row.cells[..count_used_cells(row)]
                .iter()
                .map(|cell| cell.text.trim())
        }
        let is_equal = |header| list_texts(row).eq(list_texts(header));
        self.column_count > 1 && self.header_rows.iter().any(is_equal)
    }

    fn check_field_count(&self, row: &Row) -> Result<()> {
        let count = row.cells.len();
        let expected = match self.field_count {
            Some(expected) if count != expected => expected,
            Some(_) if count_used_cells(row) > self.column_count => self.column_count,
            _ => return Ok(()),
        };
        let hint = "put double quotes around a text that holds the delimiter or a line break; \
                      if there is a title above the header, pass --column";
        let message = format!("has {count} field(s), but the table has {expected}; {hint}");
        fail_at_line(row.number, message)
    }
}

impl RowReader for GridReader {
    fn next(&mut self, columns: &mut Vec<String>) -> Result<Option<Row>> {
        while let Some(row) = self
            .head
            .pop_front()
            .map(Ok)
            .or_else(|| self.remaining_rows.next())
        {
            let mut row = row?;
            if self.repeats_header(&row) {
                continue;
            }
            self.check_field_count(&row)?;

            // A sheet's later rows may be wider than `head`.
            let used_cell_count = count_used_cells(&row);
            columns.extend((columns.len() + 1..=used_cell_count).map(|number| number.to_string()));
            row.cells
                .resize_with(used_cell_count.max(self.column_count), || Cell::value(""));
            for (column, cell) in row.cells.iter_mut().enumerate() {
                cell.column = column;
            }
            row.cells
                .retain(|cell| cell.column < self.column_count || !cell.is_blank());
            return Ok(Some(row));
        }
        Ok(None)
    }
}
