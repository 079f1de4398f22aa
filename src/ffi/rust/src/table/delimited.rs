//! CSV and TSV. The parser accepts any input and reads an unclosed quote as one long field, so each
//! parsed field is validated against its raw text.

use std::collections::VecDeque;
use std::iter;

use csv_core::{ReadFieldResult, Reader, ReaderBuilder};

use super::grid::{HEAD_ROW_COUNT, RawRows};
use super::text::{Line, Lines};
use super::{
    Cell, Format, MAX_ROW_BYTES, Row, TableOptions, describe_size_limit, fail_at_line, is_same_name,
};
use crate::guard::Result;

/// Excel's maximum number of columns.
const MAX_COLUMN_COUNT: usize = 16_384;

/// The delimiter of a single-column file. No line contains this character.
const NO_DELIMITER: char = '\0';

const UNCLOSED_QUOTE_MESSAGE: &str = "has a double quote that is not closed at the end of its field; close it \
                        and double the quotes inside, or for TSV that never quotes pass --format \
                        unquoted-tsv";

pub fn read_rows(mut lines: Lines, options: &TableOptions) -> Result<RawRows> {
    let (mut head, mut nonblank_count, mut size) = (VecDeque::new(), 0, 0);
    while nonblank_count <= HEAD_ROW_COUNT && size < MAX_ROW_BYTES {
        let Some(line) = lines.next_line()? else {
            break;
        };
        nonblank_count += usize::from(!line.text.trim().is_empty());
        size += line.text.len() + size_of::<Line>();
        head.push_back(line);
    }

    let explicit_delimiter = head
        .front()
        .and_then(|line| parse_delimiter_declaration(&line.text));
    if explicit_delimiter.is_some() {
        head.pop_front();
    }
    let delimiter = explicit_delimiter.unwrap_or_else(|| find_delimiter(&head, options));
    let quoting = options.format != Format::UnquotedTsv;
    let mut builder = ReaderBuilder::new();
    let mut records = RecordReader {
        parser: builder.delimiter(delimiter as u8).quoting(quoting).build(),
        trims_fields: has_padded_fields(&head, delimiter, options),
        head,
        lines,
        delimiter,
        quoting,
    };
    Ok(Box::new(iter::from_fn(move || records.next().transpose())))
}

/// Parses a first line such as `sep=;`, which Excel supports.
fn parse_delimiter_declaration(line: &str) -> Option<char> {
    match line.trim_matches('"').as_bytes() {
        [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter] => Some(char::from(*delimiter)),
        _ => None,
    }
}

/// Returns the delimiter next to the expected column's name, or else the one that the majority of
/// lines contain.
fn find_delimiter(head: &VecDeque<Line>, options: &TableOptions) -> char {
    let candidates = match options.format {
        Format::Csv => [',', ';', '\t', '|'],
        _ => ['\t', ',', ';', '|'],
    };
    let lines = head.iter().map(|line| line.text.as_str());
    let lines: Vec<_> = lines.filter(|line| !line.trim().is_empty()).collect();

    let is_name = |field: &str| is_expected_name(field, options);
    for line in lines.iter().filter(|_| options.has_header) {
        if is_name(line) {
            return NO_DELIMITER;
        }
        if let Some(&delimiter) = candidates
            .iter()
            .find(|&&candidate| line.split(candidate).any(is_name))
        {
            return delimiter;
        }
    }
    let count_lines = |candidate: &char| {
        lines
            .iter()
            .filter(|line| line.contains(*candidate))
            .count()
    };
    let frequent_delimiter = candidates.into_iter().rev().max_by_key(count_lines);
    frequent_delimiter
        .filter(|candidate| 2 * count_lines(candidate) > lines.len())
        .unwrap_or(candidates[0])
}

fn is_expected_name(field: &str, options: &TableOptions) -> bool {
    is_same_name(field.trim().trim_matches('"'), &options.expected_column)
}

/// Whether the header has a space after each delimiter, as in `id, text, created`. If so, those
/// spaces are padding in every row, not part of a value.
fn has_padded_fields(head: &VecDeque<Line>, delimiter: char, options: &TableOptions) -> bool {
    let mut lines = head.iter().map(|line| line.text.as_str());
    let is_header = |line: &&str| {
        line.split(delimiter)
            .any(|field| is_expected_name(field, options))
    };
    let header = lines.clone().find(is_header).filter(|_| options.has_header);
    let header = header.or_else(|| lines.find(|line| line.contains(delimiter)));
    let fields = header.unwrap_or_default().split(delimiter).skip(1);
    let mut fields = fields.filter(|field| !field.is_empty()).peekable();
    fields.peek().is_some() && fields.all(|field| field.starts_with(' '))
}

struct RecordReader {
    parser: Reader,
    head: VecDeque<Line>,
    lines: Lines,
    delimiter: char,
    quoting: bool,
    trims_fields: bool,
}

impl RecordReader {
    fn next_line(&mut self) -> Result<Option<Line>> {
        match self.head.pop_front() {
            Some(line) => Ok(Some(line)),
            None => self.lines.next_line(),
        }
    }

    fn next(&mut self) -> Result<Option<Row>> {
        while let Some(line) = self.next_line()? {
            if line.text.trim().is_empty() {
                continue;
            }
            // `,,` is a blank spreadsheet row, but `""` is an empty text in a single-column file.
            let row = self.read_record(line)?;
            if row.cells.len() == 1 || !row.cells.iter().all(Cell::is_blank) {
                return Ok(Some(row));
            }
        }
        Ok(None)
    }

    fn read_record(&mut self, Line { number, mut text }: Line) -> Result<Row> {
        text.push('\n');
        let (mut cells, mut field) = (Vec::new(), Vec::new());
        let (mut start, mut position) = (0, 0);
        loop {
            // Allow spaces between the delimiter and an opening quote.
            let trimmed = text[position..].trim_start_matches(' ');
            if self.quoting && position == start && trimmed.starts_with('"') {
                start = text.len() - trimmed.len();
                position = start;
            }
            let result = self.parse_field(&text, &mut position, &mut field);
            let ReadFieldResult::Field { record_end } = result else {
                let Some(line) = self.next_line()? else {
                    return fail_at_line(number, UNCLOSED_QUOTE_MESSAGE);
                };
                text.extend([&line.text, "\n"]);
                if text.len() > MAX_ROW_BYTES {
                    return fail_at_line(
                        number,
                        format!("{}, or {UNCLOSED_QUOTE_MESSAGE}", describe_size_limit()),
                    );
                }
                continue;
            };
            let Some(value) =
                self.validate_field(&text[start..position - 1], str::from_utf8(&field)?)
            else {
                return fail_at_line(number, UNCLOSED_QUOTE_MESSAGE);
            };
            cells.push(Cell::value(value));
            if cells.len() > MAX_COLUMN_COUNT {
                return fail_at_line(
                    number,
                    format!("has over {MAX_COLUMN_COUNT} fields, the limit"),
                );
            }
            if record_end {
                return Ok(Row { number, cells });
            }
            field.clear();
            start = position;
        }
    }

    /// Advances to the end of the field or of the text.
    fn parse_field(
        &mut self,
        text: &str,
        position: &mut usize,
        field: &mut Vec<u8>,
    ) -> ReadFieldResult {
        let mut buffer = [0; 256];
        loop {
            let input = &text.as_bytes()[*position..];
            let (result, read_count, written_count) = self.parser.read_field(input, &mut buffer);
            *position += read_count;
            field.extend_from_slice(&buffer[..written_count]);
            if result != ReadFieldResult::OutputFull {
                return result;
            }
        }
    }

    /// Returns the field's value, or `None` if malformed quotes may have enclosed a delimiter or a
    /// line break.
    fn validate_field<'a>(&self, raw_field: &'a str, parsed_field: &'a str) -> Option<&'a str> {
        if !self.quoting || !raw_field.starts_with('"') {
            return Some(if self.trims_fields {
                parsed_field.trim_matches(' ')
            } else {
                parsed_field
            });
        }
        let padding = raw_field.len() - raw_field.trim_end_matches(' ').len();
        let value = &parsed_field[..parsed_field.len() - padding];
        if raw_field.trim_end_matches(' ') == format!("\"{}\"", value.replace('"', "\"\"")) {
            return Some(value);
        }
        // As in `"Fragile" it said`: an unquoted text that happens to start with a quote.
        (!raw_field.contains([self.delimiter, '\n'])).then_some(raw_field)
    }
}
