//! Parquet. Only the selected columns are decoded.

mod values;

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use parquet::basic::{ConvertedType, Type as PhysicalType};
use parquet::file::metadata::ParquetStatisticsPolicy;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::file::serialized_reader::ReadOptionsBuilder;
use parquet::record::reader::RowIter;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};

use super::{Cell, Layout, Row, RowReader, Table};
use crate::guard::Result;

pub fn open(path: &Path) -> Result<Table> {
    let file = File::open(path)?;
    let reader = SerializedFileReader::new(file.try_clone()?)
        .map_err(|error| format!("this is not a Parquet file, or it is truncated ({error})"))?;
    let fields = reader
        .metadata()
        .file_metadata()
        .schema()
        .get_fields()
        .to_vec();
    let columns = fields.iter().map(|field| field.name().into()).collect();
    let records = RecordReader {
        unopened_file: Some(file),
        selected_columns: (0..fields.len()).collect(),
        fields,
        rows: None,
        row_count: 0,
    };
    Ok(Table::new(columns, Layout::default(), records))
}

struct RecordReader {
    unopened_file: Option<File>,
    /// The columns' types, as the file declares them.
    fields: Vec<TypePtr>,
    selected_columns: Vec<usize>,
    rows: Option<RowIter<'static>>,
    row_count: u64,
}

/// Returns the type under which the record reader decodes `field`. That reader truncates INT96,
/// panics on INTERVAL and fails on invalid UTF-8, so those are read as bytes.
fn make_decoding_type(field: &Type, name: &str) -> Result<TypePtr> {
    let info = field.get_basic_info();
    let &Type::PrimitiveType {
        physical_type,
        type_length,
        scale,
        precision,
        ..
    } = field
    else {
        let children = field.get_fields().iter();
        let children = children.map(|child| make_decoding_type(child, child.name()));
        let group = Type::group_type_builder(name)
            .with_repetition(info.repetition())
            .with_converted_type(info.converted_type())
            .with_logical_type(info.logical_type_ref().cloned())
            .with_fields(children.collect::<Result<_>>()?);
        return Ok(Arc::new(group.build()?));
    };
    let make_builder = |physical_type| Type::primitive_type_builder(name, physical_type);
    let builder = match (physical_type, info.converted_type()) {
        (PhysicalType::INT96, _) | (_, ConvertedType::INTERVAL) => {
            make_builder(PhysicalType::FIXED_LEN_BYTE_ARRAY).with_length(12)
        }
        (_, ConvertedType::UTF8 | ConvertedType::ENUM | ConvertedType::JSON) => {
            make_builder(physical_type)
        }
        (_, converted_type) => make_builder(physical_type)
            .with_converted_type(converted_type)
            .with_logical_type(info.logical_type_ref().cloned())
            .with_length(type_length)
            .with_precision(precision)
            .with_scale(scale),
    };
    Ok(Arc::new(
        builder.with_repetition(info.repetition()).build()?,
    ))
}

impl RecordReader {
    fn open_rows(&self, file: File) -> Result<RowIter<'static>> {
        // The record reader finds a column by name, so each is named by its index.
        let fields = self.fields.iter().enumerate();
        let fields = fields.map(|(index, field)| make_decoding_type(field, &index.to_string()));
        let fields: Vec<_> = fields.collect::<Result<_>>()?;
        let make_root = |fields| {
            Type::group_type_builder("schema")
                .with_fields(fields)
                .build()
        };
        let projection = make_root(
            self.selected_columns
                .iter()
                .map(|&index| fields[index].clone())
                .collect(),
        )?;
        let options = ReadOptionsBuilder::new()
            .with_parquet_schema(Arc::new(SchemaDescriptor::new(Arc::new(make_root(
                fields,
            )?))))
            .with_column_stats_policy(ParquetStatisticsPolicy::SkipAll);
        let reader = SerializedFileReader::new_with_options(file, options.build())?;
        let rows = RowIter::from_file_into(Box::new(reader)).project(Some(projection))?;
        Ok(rows.with_batch_size(64))
    }
}

impl RowReader for RecordReader {
    fn project(&mut self, selection_mask: &[bool]) {
        self.selected_columns.retain(|&index| selection_mask[index]);
    }

    fn next(&mut self, _: &mut Vec<String>) -> Result<Option<Row>> {
        if let Some(file) = self.unopened_file.take() {
            self.rows = Some(self.open_rows(file)?);
        }
        let Some(record) = self.rows.as_mut().and_then(Iterator::next) else {
            return Ok(None);
        };
        self.row_count += 1;
        let number = self.row_count;
        let record =
            record.map_err(|error| format!("row {number} cannot be read ({error:.200})"))?;
        let convert_column = |((_, field), &column): (_, &usize)| Cell {
            column,
            ..values::convert_field(field, &self.fields[column])
        };
        let cells = record
            .get_column_iter()
            .zip(&self.selected_columns)
            .map(convert_column)
            .collect();
        Ok(Some(Row { number, cells }))
    }
}
