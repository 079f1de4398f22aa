//! Encodes vectors as Parquet. The caller writes the bytes, so that all file I/O is in C++.

mod arrow;

use std::mem;
use std::sync::Arc;

use parquet::basic::Compression;
use parquet::data_type::{ByteArray, ByteArrayType, DataType, FixedLenByteArrayType};
use parquet::data_type::{FloatType, Int32Type};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::parser::parse_message_type;

use crate::guard::{Result, guard};
use ffi::Element;

#[cxx::bridge(namespace = "forevec::ffi")]
mod ffi {
    enum Element {
        Float32,
        Float16,
        Int8,
        Uint8,
    }

    extern "Rust" {
        type ParquetWriter;
        fn new_parquet_writer(
            element: Element,
            length: usize,
            fingerprint: &str,
            number_name: &str,
            text_names: &[String],
        ) -> Result<Box<ParquetWriter>>;
        /// An empty instruction or vector is null. The vector is little-endian.
        fn add_row(
            self: &mut ParquetWriter,
            id: &[u8],
            instruction: &[u8],
            number: i32,
            vector: &[u8],
            texts: &[String],
        ) -> Result<()>;
        fn finish(self: &mut ParquetWriter) -> Result<()>;
        /// Returns the bytes encoded since the last call.
        fn take_bytes(self: &mut ParquetWriter) -> Vec<u8>;
    }
}

const FINGERPRINT_KEY: &str = "forevec.fingerprint";

/// These bound a buffered row group to some tens of megabytes.
const MAX_GROUP_ELEMENTS: usize = 1 << 20;
const MAX_GROUP_ROWS: usize = 1 << 15;
const MAX_GROUP_TEXT_BYTES: usize = 16 << 20;

#[derive(Default)]
struct RowGroup {
    ids: Vec<ByteArray>,
    instructions: Vec<ByteArray>,
    instruction_levels: Vec<i16>,
    numbers: Vec<i32>,
    elements: Vec<u8>,
    definition_levels: Vec<i16>,
    repetition_levels: Vec<i16>,
    texts: Vec<Vec<ByteArray>>,
    text_byte_count: usize,
}

pub struct ParquetWriter {
    file: SerializedFileWriter<Vec<u8>>,
    element: Element,
    length: usize,
    group: RowGroup,
    fixed_size_schema: String,
    nullable_schema: String,
    has_length_mismatch: bool,
}

fn new_parquet_writer(
    element: Element,
    length: usize,
    fingerprint: &str,
    number_name: &str,
    text_names: &[String],
) -> Result<Box<ParquetWriter>> {
    guard(|| {
        let declaration = match element {
            Element::Float32 => "float element",
            Element::Float16 => "fixed_len_byte_array(2) element (FLOAT16)",
            Element::Int8 => "int32 element (INTEGER(8, true))",
            _ => "int32 element (INTEGER(8, false))",
        };
        let declare_column = |name| format!("required binary {name} (STRING);");
        let texts: String = text_names.iter().map(declare_column).collect();
        let schema = parse_message_type(&format!(
            "message schema {{
                required binary id (STRING);
                optional binary instruction (STRING);
                required int32 {number_name};
                optional group embedding (LIST) {{
                    repeated group list {{ optional {declaration}; }}
                }}
                {texts}
            }}"
        ))?;
        let size = length.try_into()?;
        let encode_schema =
            |size| arrow::encode_schema(element, size, fingerprint, number_name, text_names);
        let metadata = vec![KeyValue::new(
            FINGERPRINT_KEY.into(),
            fingerprint.to_owned(),
        )];
        let is_integer = matches!(element, Element::Int8 | Element::Uint8);
        let properties = WriterProperties::builder()
            .set_compression(Compression::SNAPPY)
            .set_dictionary_enabled(is_integer)
            .set_key_value_metadata(Some(metadata))
            .build();
        Ok(Box::new(ParquetWriter {
            file: SerializedFileWriter::new(Vec::new(), Arc::new(schema), Arc::new(properties))?,
            element,
            length,
            group: RowGroup::default(),
            fixed_size_schema: encode_schema(Some(size)),
            nullable_schema: encode_schema(None),
            has_length_mismatch: false,
        }))
    })
}

impl ParquetWriter {
    fn add_row(
        &mut self,
        id: &[u8],
        instruction: &[u8],
        number: i32,
        vector: &[u8],
        texts: &[String],
    ) -> Result<()> {
        guard(|| {
            let group = &mut self.group;
            group.ids.push(id.to_vec().into());
            group.numbers.push(number);
            group.texts.resize(texts.len(), Vec::new());
            for (column, text) in group.texts.iter_mut().zip(texts) {
                column.push(text.as_str().into());
                group.text_byte_count += text.len();
            }
            group
                .instruction_levels
                .push((!instruction.is_empty()).into());
            if !instruction.is_empty() {
                group.instructions.push(instruction.to_vec().into());
            }
            let length = vector.len()
                / match self.element {
                    Element::Float32 => 4,
                    Element::Float16 => 2,
                    _ => 1,
                };
            self.has_length_mismatch |= length != self.length;
            // A null list is one entry at level 0. An element is defined at all three levels.
            let (entry_count, level) = if vector.is_empty() {
                (1, 0)
            } else {
                (length, 3)
            };
            group.elements.extend_from_slice(vector);
            group
                .definition_levels
                .extend((0..entry_count).map(|_| level));
            group
                .repetition_levels
                .extend((0..entry_count).map(|index| i16::from(index > 0)));
            if group.definition_levels.len() >= MAX_GROUP_ELEMENTS
                || group.ids.len() >= MAX_GROUP_ROWS
                || group.text_byte_count >= MAX_GROUP_TEXT_BYTES
            {
                self.write_row_group()?;
            }
            Ok(())
        })
    }

    fn finish(&mut self) -> Result<()> {
        guard(|| {
            if !self.group.ids.is_empty() {
                self.write_row_group()?;
            }
            // pyarrow 25 cannot read a null in a fixed-size list.
            let schema = if self.has_length_mismatch {
                &self.nullable_schema
            } else {
                &self.fixed_size_schema
            };
            self.file
                .append_key_value_metadata(KeyValue::new("ARROW:schema".into(), schema.clone()));
            self.file.finish()?;
            Ok(())
        })
    }

    fn take_bytes(&mut self) -> Vec<u8> {
        mem::take(self.file.inner_mut())
    }

    fn write_row_group(&mut self) -> Result<()> {
        let group = mem::take(&mut self.group);
        let mut writer = self.file.next_row_group()?;
        let row_group = &mut writer;
        write_column::<ByteArrayType>(row_group, group.ids, None, None)?;
        write_column::<ByteArrayType>(
            row_group,
            group.instructions,
            Some(&group.instruction_levels),
            None,
        )?;
        write_column::<Int32Type>(row_group, group.numbers, None, None)?;

        let bytes = group.elements;
        let (definition_levels, repetition_levels) = (
            Some(&group.definition_levels[..]),
            Some(&group.repetition_levels[..]),
        );
        match self.element {
            Element::Float32 => {
                let values = bytes
                    .as_chunks()
                    .0
                    .iter()
                    .map(|chunk| f32::from_le_bytes(*chunk));
                write_column::<FloatType>(
                    row_group,
                    values.collect(),
                    definition_levels,
                    repetition_levels,
                )?;
            }
            Element::Float16 => {
                let bytes = ByteArray::from(bytes);
                let values = (0..bytes.len())
                    .step_by(2)
                    .map(|index| bytes.slice(index, 2).into());
                write_column::<FixedLenByteArrayType>(
                    row_group,
                    values.collect(),
                    definition_levels,
                    repetition_levels,
                )?;
            }
            element => {
                let widen_element = |&byte: &u8| match element {
                    Element::Int8 => i32::from(byte.cast_signed()),
                    _ => i32::from(byte),
                };
                write_column::<Int32Type>(
                    row_group,
                    bytes.iter().map(widen_element).collect(),
                    definition_levels,
                    repetition_levels,
                )?;
            }
        }
        for column in group.texts {
            write_column::<ByteArrayType>(row_group, column, None, None)?;
        }
        writer.close()?;
        Ok(())
    }
}

pub fn write_column<T: DataType>(
    group: &mut SerializedRowGroupWriter<Vec<u8>>,
    values: Vec<T::T>,
    definition_levels: Option<&[i16]>,
    repetition_levels: Option<&[i16]>,
) -> Result<()> {
    let mut column = group.next_column()?.ok_or("the schema lacks a column")?;
    column
        .typed::<T>()
        .write_batch(&values, definition_levels, repetition_levels)?;
    Ok(column.close()?)
}
