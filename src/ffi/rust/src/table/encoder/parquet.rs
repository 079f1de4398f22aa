//! A Parquet file with one row group. A column has the first type that fits all of its cells.

use std::collections::HashSet;
use std::mem;
use std::sync::Arc;

use jiff::civil::{DateTime, date};
use parquet::basic::{Compression, LogicalType, Repetition, TimeUnit, Type as PhysicalType};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DoubleType, Int32Type, Int64Type};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{Type, TypePtr};

use super::{Cell, Encoder, UTC_SUFFIX};
use crate::guard::Result;
use crate::parquet_writer::write_column;

const UNIX_EPOCH: DateTime = date(1970, 1, 1).at(0, 0, 0, 0);

/// The row index and the cell, for each cell of a column that is not null.
type SparseCells = Vec<(usize, Cell)>;

pub struct ParquetEncoder {
    names: Vec<String>,
    columns: Vec<SparseCells>,
    row_count: usize,
}

enum Values {
    Booleans(Vec<bool>),
    Integers(Vec<i64>),
    Floats(Vec<f64>),
    Dates(Vec<i32>),
    Timestamps {
        microseconds: Vec<i64>,
        is_utc: bool,
    },
    Strings(Vec<ByteArray>),
}

impl ParquetEncoder {
    pub fn new(names: Vec<String>) -> Self {
        Self {
            columns: names.iter().map(|_| Vec::new()).collect(),
            names: make_names_unique(names),
            row_count: 0,
        }
    }
}

/// Readers reject repeated names, so the second "Comment" becomes "Comment.1", as in pandas.
fn make_names_unique(names: Vec<String>) -> Vec<String> {
    let mut reserved_names: HashSet<String> = names.iter().cloned().collect();
    let mut seen_names = HashSet::new();
    let make_unique = |name: String| {
        if seen_names.insert(name.clone()) {
            return name;
        }
        let mut candidates = (1..=usize::MAX).map(|number| format!("{name}.{number}"));
        let unique_name = candidates.find(|candidate| reserved_names.insert(candidate.clone()));
        unique_name.unwrap_or_default()
    };
    names.into_iter().map(make_unique).collect()
}

fn count_microseconds(cell: &Cell) -> Option<i64> {
    let value = cell.parse_datetime()?;
    let duration = (value.nanosecond() == 0).then(|| value.duration_since(UNIX_EPOCH))?;
    duration.as_micros().try_into().ok()
}

fn parse_days_since_epoch(cell: &Cell) -> Option<i32> {
    let microseconds = count_microseconds(cell).filter(|_| !cell.has_time())?;
    (microseconds / 86_400_000_000).try_into().ok()
}

/// Returns the values of the non-empty `cells`, if they all have the same non-text type.
fn parse_values(cells: &SparseCells) -> Option<Values> {
    let nonempty_cells = cells.iter().map(|(_, cell)| cell);
    let nonempty_cells = nonempty_cells.filter(|cell| !cell.text.is_empty());
    let is_utc = nonempty_cells.clone().next()?.text.ends_with(UTC_SUFFIX);
    let parse_timestamp = |cell: &Cell| {
        count_microseconds(cell).filter(|_| cell.text.ends_with(UTC_SUFFIX) == is_utc)
    };
    if let Some(values) = nonempty_cells.clone().map(Cell::parse_boolean).collect() {
        Some(Values::Booleans(values))
    } else if let Some(values) = nonempty_cells.clone().map(Cell::parse_integer).collect() {
        Some(Values::Integers(values))
    } else if let Some(values) = nonempty_cells.clone().map(Cell::parse_float).collect() {
        Some(Values::Floats(values))
    } else if let Some(values) = nonempty_cells.clone().map(parse_days_since_epoch).collect() {
        Some(Values::Dates(values))
    } else {
        let microseconds = nonempty_cells.map(parse_timestamp).collect::<Option<_>>()?;
        Some(Values::Timestamps {
            microseconds,
            is_utc,
        })
    }
}

/// Returns the indices of the rows that are not null, and their values.
fn convert_column(mut cells: SparseCells) -> (Vec<usize>, Values) {
    let typed_values = parse_values(&cells);
    cells.retain(|(_, cell)| typed_values.is_none() || !cell.text.is_empty());
    let row_indices = cells.iter().map(|&(row, _)| row).collect();
    let strings = cells.into_iter().map(|(_, cell)| cell.text.into_bytes());
    let values =
        typed_values.unwrap_or_else(|| Values::Strings(strings.map(ByteArray::from).collect()));
    (row_indices, values)
}

fn make_field(name: &str, values: &Values) -> Result<TypePtr> {
    let (physical_type, logical_type) = match *values {
        Values::Booleans(_) => (PhysicalType::BOOLEAN, None),
        Values::Integers(_) => (PhysicalType::INT64, None),
        Values::Floats(_) => (PhysicalType::DOUBLE, None),
        Values::Dates(_) => (PhysicalType::INT32, Some(LogicalType::Date)),
        Values::Timestamps { is_utc, .. } => (
            PhysicalType::INT64,
            Some(LogicalType::timestamp(is_utc, TimeUnit::MICROS)),
        ),
        Values::Strings(_) => (PhysicalType::BYTE_ARRAY, Some(LogicalType::String)),
    };
    let builder = Type::primitive_type_builder(name, physical_type)
        .with_repetition(Repetition::OPTIONAL)
        .with_logical_type(logical_type);
    Ok(Arc::new(builder.build()?))
}

impl Encoder for ParquetEncoder {
    fn add_row(&mut self, cells: Vec<Cell>) -> Result<()> {
        for cell in cells {
            if cell.get_literal() != Some("") {
                self.columns[cell.column].push((self.row_count, cell));
            }
        }
        self.row_count += 1;
        Ok(())
    }

    fn finish(&mut self) -> Result<Vec<u8>> {
        let columns = mem::take(&mut self.columns).into_iter();
        let columns: Vec<_> = columns.map(convert_column).collect();
        let fields = self.names.iter().zip(&columns);
        let fields = fields.map(|(name, (_, values))| make_field(name, values));
        let schema = Type::group_type_builder("schema").with_fields(fields.collect::<Result<_>>()?);
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY);
        let mut file = SerializedFileWriter::new(
            Vec::new(),
            Arc::new(schema.build()?),
            Arc::new(properties.build()),
        )?;

        let mut group = file.next_row_group()?;
        for (row_indices, values) in columns {
            let mut definition_levels = vec![0; self.row_count];
            for row in row_indices {
                definition_levels[row] = 1;
            }
            let (group, levels) = (&mut group, Some(&definition_levels[..]));
            match values {
                Values::Booleans(values) => write_column::<BoolType>(group, values, levels, None),
                Values::Integers(values)
                | Values::Timestamps {
                    microseconds: values,
                    ..
                } => write_column::<Int64Type>(group, values, levels, None),
                Values::Floats(values) => write_column::<DoubleType>(group, values, levels, None),
                Values::Dates(values) => write_column::<Int32Type>(group, values, levels, None),
                Values::Strings(values) => {
                    write_column::<ByteArrayType>(group, values, levels, None)
                }
            }?;
        }
        group.close()?;
        Ok(file.into_inner()?)
    }
}
