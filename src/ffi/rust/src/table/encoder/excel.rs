//! A workbook with one sheet, whose header row is frozen and has filters.

use rust_xlsxwriter::{DocProperties, ExcelDateTime, Format, Workbook};

use super::{Cell, Encoder, UTC_SUFFIX};
use crate::guard::Result;

const MAX_COLUMN_WIDTH: usize = 60;

pub struct ExcelEncoder {
    workbook: Workbook,
    last_row: u32,
    column_widths: Vec<usize>,
    /// Prevents Excel from evaluating an edited text that starts with "=" as a formula.
    text_format: Format,
    date_format: Format,
    datetime_format: Format,
}

impl ExcelEncoder {
    pub fn new(columns: &[String]) -> Result<Self> {
        let mut workbook = Workbook::new();
        // A fixed creation time makes the output reproducible.
        let creation_time = ExcelDateTime::from_ymd(2000, 1, 1)?;
        workbook.set_properties(&DocProperties::new().set_creation_datetime(&creation_time));
        let text_format = Format::new().set_num_format("@");
        let header_format = text_format.clone().set_bold();
        let sheet = workbook.add_worksheet_with_constant_memory()?;
        for (column, name) in (0..).zip(columns) {
            sheet.write_string_with_format(0, column, name, &header_format)?;
        }
        Ok(Self {
            workbook,
            last_row: 0,
            column_widths: columns.iter().map(|name| name.len() + 2).collect(),
            text_format,
            date_format: Format::new().set_num_format("yyyy-mm-dd"),
            datetime_format: Format::new().set_num_format("yyyy-mm-dd hh:mm:ss"),
        })
    }
}

/// Returns `None` for a time zone, fractional seconds or a year before 1900, which Excel lacks.
fn convert_datetime(cell: &Cell) -> Option<ExcelDateTime> {
    let value = cell.parse_datetime()?;
    if cell.text.ends_with(UTC_SUFFIX) || value.subsec_nanosecond() > 0 || value.year() < 1900 {
        return None;
    }
    ExcelDateTime::parse_from_str(&cell.text).ok()
}

impl Encoder for ExcelEncoder {
    fn add_row(&mut self, cells: Vec<Cell>) -> Result<()> {
        self.last_row += 1;
        let (sheet, row) = (self.workbook.worksheet_from_index(0)?, self.last_row);
        for cell in cells.into_iter().filter(|cell| !cell.text.is_empty()) {
            let width = &mut self.column_widths[cell.column];
            *width = cell.text.len().max(*width);
            let column = cell.column.try_into()?;
            if let Some(value) = cell.parse_float() {
                sheet.write_number(row, column, value)?;
            } else if let Some(value) = cell.parse_boolean() {
                sheet.write_boolean(row, column, value)?;
            } else if let Some(value) = convert_datetime(&cell) {
                let format = if cell.has_time() {
                    &self.datetime_format
                } else {
                    &self.date_format
                };
                sheet.write_datetime_with_format(row, column, value, format)?;
            } else {
                sheet.write_string_with_format(row, column, cell.text, &self.text_format)?;
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<Vec<u8>> {
        let sheet = self.workbook.worksheet_from_index(0)?;
        for (column, width) in (0..).zip(&self.column_widths) {
            sheet.set_column_width(column, (width + 2).min(MAX_COLUMN_WIDTH) as f64)?;
        }
        let last_column = (self.column_widths.len() - 1).try_into()?;
        sheet.set_freeze_panes(1, 0)?;
        sheet.autofilter(0, 0, self.last_row, last_column)?;
        Ok(self.workbook.save_to_buffer()?)
    }
}
