//! Encodes rows as a workbook or as Parquet. The caller writes the bytes.

mod excel;
mod parquet;

use jiff::civil::DateTime;

use super::{Cell, CellKind, CellType, Format};
use crate::guard::{Result, guard};

trait Encoder {
    fn add_row(&mut self, cells: Vec<Cell>) -> Result<()>;
    fn finish(&mut self) -> Result<Vec<u8>>;
}

pub struct TableEncoder(Box<dyn Encoder>);

pub fn new_table_encoder(format: Format, columns: Vec<String>) -> Result<Box<TableEncoder>> {
    guard(|| {
        Ok(Box::new(TableEncoder(match format {
            Format::Excel => Box::new(excel::ExcelEncoder::new(&columns)?),
            _ => Box::new(parquet::ParquetEncoder::new(columns)),
        })))
    })
}

impl TableEncoder {
    pub fn add_row(&mut self, cells: Vec<Cell>) -> Result<()> {
        guard(|| self.0.add_row(cells))
    }

    pub fn finish(&mut self) -> Result<Vec<u8>> {
        guard(|| self.0.finish())
    }
}

const UTC_SUFFIX: &str = "+00:00";

/// These return `None` unless the source has that type, so the string "007" is not a number.
impl Cell {
    fn get_literal(&self) -> Option<&str> {
        let is_json_literal = self.is_unquoted && self.kind == CellKind::Value;
        (is_json_literal || self.value_type == CellType::Literal).then_some(self.text.as_str())
    }

    fn parse_boolean(&self) -> Option<bool> {
        self.get_literal()?.to_ascii_lowercase().parse().ok()
    }

    fn parse_integer(&self) -> Option<i64> {
        self.get_literal()?.parse().ok()
    }

    /// Also returns `None` for an integer that Excel, which has 15 significant digits, would round.
    fn parse_float(&self) -> Option<f64> {
        let text = self.get_literal()?;
        let number: f64 = text.parse().ok()?;
        let is_exact = number.abs() < 1e15 || text.contains(['.', 'e', 'E']);
        (is_exact && number.is_finite()).then_some(number)
    }

    /// Ignores `UTC_SUFFIX`.
    fn parse_datetime(&self) -> Option<DateTime> {
        (self.value_type == CellType::Datetime).then(|| self.text.parse().ok())?
    }

    fn has_time(&self) -> bool {
        self.text.contains(':')
    }
}
