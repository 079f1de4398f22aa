//! Formats Parquet values by their logical types.

use parquet::basic::{ConvertedType, LogicalType, TimeUnit, Type as PhysicalType};
use parquet::record::Field;
use parquet::schema::types::Type;
use serde_json::Value;

use crate::table::{Cell, CellKind, json};

const NANOSECONDS_PER_SECOND: i128 = 1_000_000_000;
const NANOSECONDS_PER_DAY: i128 = 86_400 * NANOSECONDS_PER_SECOND;
const UNIX_EPOCH_JULIAN_DAY: i128 = 2_440_588;

pub fn convert_field(field: &Field, declared_type: &Type) -> Cell {
    if !field.is_primitive() {
        return Cell::new(
            CellKind::Nested,
            convert_nested(field, declared_type).to_string(),
        );
    }
    let logical_type = declared_type.get_basic_info().logical_type_ref();
    // Timestamps with only the legacy annotations are UTC.
    let is_utc =
        !matches!(logical_type, Some(LogicalType::Timestamp(value)) if !value.is_adjusted_to_u_t_c);
    let text = match (field, logical_type) {
        (Field::Null, _) => String::new(),
        (Field::Bytes(bytes), _) => return convert_bytes(bytes.data(), declared_type),
        (Field::Float16(number), _) if number.is_nan() => String::new(),
        (Field::Float(number), _) if number.is_nan() => String::new(),
        (Field::Double(number), _) if number.is_nan() => String::new(),
        (Field::Float(number), _) => number.to_string(),
        (Field::Double(number), _) => number.to_string(),
        (Field::Decimal(_), _) => field.to_string().trim_end_matches('.').to_owned(),
        (&Field::TimeMillis(count), _) => {
            format_time(to_nanoseconds(count.into(), &TimeUnit::MILLIS))
        }
        (&Field::TimeMicros(count), _) => format_time(to_nanoseconds(count, &TimeUnit::MICROS)),
        (&Field::Long(count), Some(LogicalType::Time(value))) => {
            format_time(to_nanoseconds(count, &value.unit))
        }
        (&Field::TimestampMillis(count), _) => {
            format_timestamp(to_nanoseconds(count, &TimeUnit::MILLIS), is_utc)
        }
        (&Field::TimestampMicros(count), _) => {
            format_timestamp(to_nanoseconds(count, &TimeUnit::MICROS), is_utc)
        }
        (&Field::Long(count), Some(LogicalType::Timestamp(value))) => {
            format_timestamp(to_nanoseconds(count, &value.unit), is_utc)
        }
        _ => field.to_string(),
    };
    match (field, logical_type) {
        (Field::Date(_) | Field::TimestampMillis(_) | Field::TimestampMicros(_), _)
        | (Field::Long(_), Some(LogicalType::Timestamp(_))) => Cell::datetime(text),
        (Field::Str(_) | Field::Decimal(_), _) => Cell::value(text),
        (Field::Bool(_), _) => Cell::literal(text),
        _ if text.is_empty() || text.parse().is_ok_and(f64::is_finite) => Cell::literal(text),
        _ => Cell::value(text),
    }
}

fn convert_bytes(bytes: &[u8], declared_type: &Type) -> Cell {
    let info = declared_type.get_basic_info();
    let read_integer = |start: usize, end: usize| {
        let little_endian = bytes[start..end].iter().rev();
        little_endian.fold(0, |sum, &byte| (sum << 8) | i128::from(byte))
    };
    if declared_type.get_physical_type() == PhysicalType::INT96 {
        let days = read_integer(8, 12) - UNIX_EPOCH_JULIAN_DAY;
        return Cell::datetime(format_timestamp(
            days * NANOSECONDS_PER_DAY + read_integer(0, 8),
            false,
        ));
    }
    if info.converted_type() == ConvertedType::INTERVAL {
        let (months, days) = (read_integer(0, 4), read_integer(4, 8));
        let milliseconds = read_integer(8, 12);
        let (seconds, fraction) = (
            milliseconds / 1000,
            format_fraction(milliseconds * 1_000_000),
        );
        return Cell::value(format!("P{months}M{days}DT{seconds}{fraction}S"));
    }
    if info.logical_type_ref() == Some(&LogicalType::Uuid) {
        let groups = [0..4, 4..6, 6..8, 8..10, 10..16];
        return Cell::value(
            groups
                .map(|range| format_hexadecimal(&bytes[range]))
                .join("-"),
        );
    }
    let Ok(text) = str::from_utf8(bytes) else {
        return Cell::new(CellKind::Binary, format_hexadecimal(bytes));
    };
    if info.converted_type() == ConvertedType::JSON && serde_json::from_str::<Value>(text).is_ok() {
        return json::convert_value(text.trim()).unwrap_or_else(|_| Cell::value(text));
    }
    Cell::value(text)
}

fn format_hexadecimal(bytes: &[u8]) -> String {
    let nibbles = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    nibbles
        .filter_map(|nibble| char::from_digit(nibble.into(), 16))
        .collect()
}

fn to_nanoseconds(count: i64, unit: &TimeUnit) -> i128 {
    i128::from(count)
        * match unit {
            TimeUnit::MILLIS => 1_000_000,
            TimeUnit::MICROS => 1_000,
            TimeUnit::NANOS => 1,
        }
}

/// Formats the fractional second with 0, 3, 6 or 9 digits, independent of the column's time unit.
fn format_fraction(nanoseconds: i128) -> String {
    let digits = format!(".{:09}", nanoseconds % NANOSECONDS_PER_SECOND);
    digits
        .trim_end_matches("000")
        .trim_end_matches('.')
        .to_owned()
}

fn format_time(nanoseconds: i128) -> String {
    let seconds = nanoseconds / NANOSECONDS_PER_SECOND;
    let (hour, minute, second) = (seconds / 3600, seconds / 60 % 60, seconds % 60);
    format!(
        "{hour:02}:{minute:02}:{second:02}{}",
        format_fraction(nanoseconds)
    )
}

/// A local midnight is formatted as the date alone, as for a workbook.
fn format_timestamp(nanoseconds: i128, is_utc: bool) -> String {
    let date = Field::Date(
        nanoseconds
            .div_euclid(NANOSECONDS_PER_DAY)
            .try_into()
            .unwrap_or(i32::MAX),
    );
    match (nanoseconds.rem_euclid(NANOSECONDS_PER_DAY), is_utc) {
        (0, false) => date.to_string(),
        (time, false) => format!("{date} {}", format_time(time)),
        (time, true) => format!("{date} {}+00:00", format_time(time)),
    }
}

/// Returns the type of a list's elements, by the format's backward-compatibility rules.
fn get_element_type(list: &Type) -> &Type {
    if list.get_basic_info().converted_type() != ConvertedType::LIST {
        // A repeated field is a list of itself, and a map without values a list of its keys.
        let is_map = list.get_basic_info().converted_type() == ConvertedType::MAP;
        return if is_map {
            &list.get_fields()[0].get_fields()[0]
        } else {
            list
        };
    }
    let repeated = &list.get_fields()[0];
    let name = repeated.name();
    if repeated.is_primitive()
        || repeated.get_fields().len() > 1
        || name == "array"
        || name.ends_with("_tuple")
    {
        return repeated;
    }
    &repeated.get_fields()[0]
}

/// Converts every scalar to a string, formatted as in a cell.
fn convert_nested(field: &Field, declared_type: &Type) -> Value {
    match field {
        Field::Null => Value::Null,
        Field::ListInternal(list) => {
            let element_type = get_element_type(declared_type);
            list.elements()
                .iter()
                .map(|value| convert_nested(value, element_type))
                .collect()
        }
        Field::Group(row) => {
            let members = row.get_column_iter().zip(declared_type.get_fields());
            members
                .map(|((key, value), child)| (key, convert_nested(value, child)))
                .collect()
        }
        Field::MapInternal(map) => {
            let types = declared_type.get_fields()[0].get_fields();
            let convert_entry = |(key, value): &(Field, Field)| {
                (
                    convert_field(key, &types[0]).text,
                    convert_nested(value, &types[1]),
                )
            };
            map.entries().iter().map(convert_entry).collect()
        }
        _ => convert_field(field, declared_type).text.into(),
    }
}
