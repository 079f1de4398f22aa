//! One sheet of an .xlsx workbook.

use std::fs::File;
use std::io::{BufReader, Seek};
use std::path::Path;
use std::sync::mpsc::sync_channel;
use std::{mem, thread};

use calamine::{DataRef, Reader, SheetType, SheetVisible, Xlsx};
use zip::ZipArchive;

use super::grid::{self, HEAD_ROW_COUNT, RawRows};
use super::header::has_column_name;
use super::{Cell, Row, Table, TableOptions, check_row_size, is_same_name};
use crate::guard::{Result, guard};

/// A workbook's strings are held in memory, and a small archive can decompress to any size.
const MAX_UNCOMPRESSED_BYTES: u64 = 2 << 30;

type Workbook = Xlsx<BufReader<File>>;

pub fn open(path: &Path, options: &TableOptions) -> Result<Table> {
    let mut workbook = open_workbook(path)?;
    let sheet = select_sheet(&mut workbook, options)?;
    let mut table = grid::open(stream_rows(workbook, sheet.clone()), options)?;
    table.layout.sheet = sheet;
    Ok(table)
}

fn stream_rows(mut workbook: Workbook, sheet: String) -> RawRows {
    // The cell reader borrows the workbook, so a separate thread owns both.
    let (sender, receiver) = sync_channel(64);
    thread::spawn(move || {
        let send_row = |row| sender.send(Ok(row)).is_ok();
        if let Err(error) = guard(|| for_each_row(&mut workbook, &sheet, send_row)) {
            sender.send(Err(error)).ok();
        }
    });
    Box::new(receiver.into_iter())
}

fn open_workbook(path: &Path) -> Result<Workbook> {
    let mut file = BufReader::new(File::open(path)?);
    let mut archive = ZipArchive::new(&mut file).map_err(|_| {
        "this is not an .xlsx workbook, or it is truncated or has a password; save it again as .xlsx"
    })?;
    let mut size = 0_u64;
    for index in 0..archive.len() {
        size = size.saturating_add(archive.by_index_raw(index)?.size());
    }
    if size > MAX_UNCOMPRESSED_BYTES {
        let limit = MAX_UNCOMPRESSED_BYTES >> 30;
        return Err(format!("its uncompressed size exceeds {limit} GiB; save it as CSV").into());
    }
    file.rewind()?;
    Ok(Xlsx::new(file)?)
}

/// Returns the sheet named in `options`, or else the only visible sheet that has content or has the
/// expected column.
fn select_sheet(workbook: &mut Workbook, options: &TableOptions) -> Result<String> {
    let (names, requested_name) = (workbook.sheet_names(), &options.sheet);
    if !requested_name.is_empty() {
        let matching_name = names
            .iter()
            .find(|name| is_same_name(name, requested_name))
            .cloned();
        return matching_name
            .ok_or(format!("there is no sheet \"{requested_name}\"; it has {names:?}").into());
    }
    let (mut nonempty_sheets, mut matching_sheets) = (Vec::new(), Vec::new());
    for sheet in workbook.sheets_metadata().to_vec() {
        if sheet.typ != SheetType::WorkSheet || sheet.visible != SheetVisible::Visible {
            continue;
        }
        let (mut row_count, mut has_expected_column) = (0, false);
        for_each_row(workbook, &sheet.name, |row| {
            row_count += 1;
            has_expected_column |=
                options.has_header && has_column_name(&row, &options.expected_column);
            row_count < HEAD_ROW_COUNT
        })?;
        matching_sheets.extend(has_expected_column.then(|| sheet.name.clone()));
        nonempty_sheets.extend((row_count > 0).then_some(sheet.name));
    }
    match (&nonempty_sheets[..], &matching_sheets[..]) {
        ([], _) => Err("no visible sheet has any rows".into()),
        ([sheet_name], _) | (_, [sheet_name]) => Ok(sheet_name.clone()),
        _ => Err(format!("choose one of the sheets {nonempty_sheets:?} with --sheet").into()),
    }
}

/// Calls `callback` with each non-blank row until it returns false.
fn for_each_row(
    workbook: &mut Workbook,
    sheet: &str,
    mut callback: impl FnMut(Row) -> bool,
) -> Result<()> {
    let mut emit_row = |row: Row| row.cells.is_empty() || callback(row);
    let mut cells = workbook.worksheet_cells_reader(sheet)?;
    let (mut row, mut size) = (Row::default(), 0);
    while let Some((source_cell, style)) = cells.next_cell_with_style_id()? {
        let style = cells.styles().get(style);
        let format = style.and_then(|style| style.number_format.as_ref());
        let cell = convert_cell(
            source_cell.get_value(),
            format.map_or("", |number_format| &number_format.format_code),
        );
        let (index, column) = source_cell.get_position();
        if u64::from(index) + 1 != row.number {
            if !emit_row(mem::take(&mut row)) {
                return Ok(());
            }
            (row.number, size) = (u64::from(index) + 1, 0);
        }
        if !cell.is_blank() {
            size += cell.text.len();
            check_row_size(row.number, size)?;
            let column = usize::from(u16::try_from(column)?);
            row.cells
                .resize_with(row.cells.len().max(column + 1), || Cell::value(""));
            row.cells[column] = cell;
        }
    }
    emit_row(row);
    Ok(())
}

fn convert_cell(value: &DataRef, format: &str) -> Cell {
    // An id such as 007 may be the number 7 in the format 000.
    let is_padded = format.bytes().all(|digit| digit == b'0');
    let width = if is_padded { format.len() } else { 0 };
    match value {
        DataRef::Empty => Cell::value(""),
        DataRef::SharedString(text) => Cell::value(text.replace("\r\n", "\n")),
        DataRef::String(text) => Cell::value(text.replace("\r\n", "\n")),
        DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => Cell::value(text),
        DataRef::Int(number) if width > 1 => Cell::value(format!("{number:0width$}")),
        DataRef::Float(number) if width > 1 || !number.is_finite() => {
            Cell::value(format!("{number:0width$}"))
        }
        DataRef::Int(number) => Cell::literal(number.to_string()),
        DataRef::Float(number) => Cell::literal(number.to_string()),
        DataRef::Bool(flag) => Cell::literal(flag.to_string().to_uppercase()),
        DataRef::Error(_) => Cell::null(),
        DataRef::DateTime(datetime) => {
            let (year, month, day, hour, minute, second, _) = datetime.to_ymd_hms_milli();
            let text = format!("{year}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}");
            Cell::datetime(text.trim_end_matches(" 00:00:00"))
        }
    }
}
