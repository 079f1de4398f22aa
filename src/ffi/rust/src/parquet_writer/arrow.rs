//! Parquet has no fixed-size list, so readers take the size from an Arrow schema in the metadata.
//! It is built here from Arrow's Schema.fbs and Message.fbs, since the crate that provides it
//! depends on most of the Arrow crates.

use base64::prelude::{BASE64_STANDARD, Engine};
use flatbuffers::{FlatBufferBuilder, TableFinishedWIPOffset, WIPOffset};

use super::{Element, FINGERPRINT_KEY};

type Table = WIPOffset<TableFinishedWIPOffset>;

/// Returns the vtable offset of a FlatBuffers table's field at `index`.
const fn get_slot_offset(index: u16) -> u16 {
    4 + 2 * index
}

/// Without a `length`, the embedding is a list of variable size.
pub fn encode_schema(
    element: Element,
    length: Option<i32>,
    fingerprint: &str,
    number_name: &str,
    text_names: &[String],
) -> String {
    let builder = &mut FlatBufferBuilder::new();
    let element = match element {
        Element::Float32 => FieldType::Float { precision: 1 },
        Element::Float16 => FieldType::Float { precision: 0 },
        _ => FieldType::Int(8, element == Element::Int8),
    };
    let element = build_field(builder, "element", true, element, &[]);
    let mut fields = vec![
        build_field(builder, "id", false, FieldType::Utf8, &[]),
        build_field(builder, "instruction", true, FieldType::Utf8, &[]),
        build_field(builder, number_name, false, FieldType::Int(32, true), &[]),
        build_field(
            builder,
            "embedding",
            true,
            FieldType::List(length),
            &[element],
        ),
    ];
    for name in text_names {
        fields.push(build_field(builder, name, false, FieldType::Utf8, &[]));
    }
    let fields = builder.create_vector(&fields);

    let (key, value) = (
        builder.create_string(FINGERPRINT_KEY),
        builder.create_string(fingerprint),
    );
    let key_value = build_table(builder, |builder| {
        builder.push_slot_always(get_slot_offset(0), key);
        builder.push_slot_always(get_slot_offset(1), value);
    });
    let metadata = builder.create_vector(&[key_value]);
    let schema = build_table(builder, |builder| {
        builder.push_slot_always(get_slot_offset(1), fields);
        builder.push_slot_always(get_slot_offset(2), metadata);
    });
    let message = build_table(builder, |builder| {
        builder.push_slot_always(get_slot_offset(0), 4_i16); // MetadataVersion::V5
        builder.push_slot_always(get_slot_offset(1), 1_u8); // MessageHeader::Schema
        builder.push_slot_always(get_slot_offset(2), schema);
    });
    builder.finish_minimal(message);

    let mut bytes = builder.finished_data().to_vec();
    bytes.resize(bytes.len().next_multiple_of(8), 0);
    let size = (bytes.len() as u32).to_le_bytes();
    BASE64_STANDARD.encode([&[0xff; 4], &size, &bytes[..]].concat())
}

enum FieldType {
    Int(i32, bool),
    Float { precision: i16 },
    Utf8,
    List(Option<i32>),
}

fn build_table(
    builder: &mut FlatBufferBuilder,
    add_fields: impl FnOnce(&mut FlatBufferBuilder),
) -> Table {
    let start = builder.start_table();
    add_fields(builder);
    builder.end_table(start)
}

fn build_field(
    builder: &mut FlatBufferBuilder,
    name: &str,
    is_nullable: bool,
    field_type: FieldType,
    children: &[Table],
) -> Table {
    let (name, children) = (builder.create_string(name), builder.create_vector(children));
    let type_table = build_table(builder, |builder| match field_type {
        FieldType::Int(bits, is_signed) => {
            builder.push_slot_always(get_slot_offset(0), bits);
            builder.push_slot_always(get_slot_offset(1), is_signed);
        }
        FieldType::Float { precision } => builder.push_slot_always(get_slot_offset(0), precision),
        FieldType::List(Some(length)) => builder.push_slot_always(get_slot_offset(0), length),
        FieldType::Utf8 | FieldType::List(None) => {}
    });
    let tag: u8 = match field_type {
        FieldType::Int(..) => 2,
        FieldType::Float { .. } => 3,
        FieldType::Utf8 => 5,
        FieldType::List(None) => 12,
        FieldType::List(Some(_)) => 16,
    };
    build_table(builder, |builder| {
        builder.push_slot_always(get_slot_offset(0), name);
        builder.push_slot_always(get_slot_offset(1), is_nullable);
        builder.push_slot_always(get_slot_offset(2), tag);
        builder.push_slot_always(get_slot_offset(3), type_table);
        builder.push_slot_always(get_slot_offset(5), children);
    })
}
