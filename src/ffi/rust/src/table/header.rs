//! Finds the header among the first rows of a CSV file or a sheet.

use super::{Row, fold_column_name, is_same_name};

/// Qualtrics writes three header rows: names, questions and import ids.
const MAX_HEADER_ROWS: usize = 3;

pub fn has_column_name(row: &Row, name: &str) -> bool {
    row.cells.iter().any(|cell| is_same_name(&cell.text, name))
}

/// Returns the number of cells up to the last non-blank one.
pub fn count_used_cells(row: &Row) -> usize {
    let last = row.cells.iter().rposition(|cell| !cell.is_blank());
    last.map_or(0, |index| index + 1)
}

fn list_nonblank_texts(row: &Row) -> impl Iterator<Item = &str> {
    let nonblank_cells = row.cells.iter().filter(|cell| !cell.is_blank());
    nonblank_cells.map(|cell| cell.text.trim())
}

/// Returns the index of the first row with the `expected` name, if all rows above it are titles.
/// Otherwise that row is data with a value equal to the name, and the count is 0.
pub fn count_title_rows(head: &[Row], expected: &str) -> usize {
    let Some(index) = head.iter().position(|row| has_column_name(row, expected)) else {
        return 0;
    };
    let header = &head[index];
    let has_id = |row| has_column_name(row, "id") || has_column_name(row, "_id");
    let has_number = list_nonblank_texts(header).any(|text| text.parse::<f64>().is_ok());
    // A row that is blank only at its start is a header with an unnamed index, as pandas writes.
    let is_sparse = |row: &Row| {
        !row.cells[0].is_blank()
            && list_nonblank_texts(row).count() < list_nonblank_texts(header).count()
    };
    let is_title = |row| {
        count_used_cells(row) < count_used_cells(header).max(2)
            || !has_id(row) && (has_id(header) || !has_number && is_sparse(row))
    };
    if head[..index].iter().all(is_title) {
        index
    } else {
        0
    }
}

/// Returns a hint if the header lacks the `expected` column but a later row has that value.
pub fn format_header_hint(head: &[Row], expected: &str) -> String {
    match head.iter().position(|row| has_column_name(row, expected)) {
        None | Some(0) => String::new(),
        Some(index) => format!(
            "if row {} is the header, remove the title rows above it",
            head[index].number
        ),
    }
}

/// Returns the number of header rows at the start of `rows`.
pub fn count_header_rows(rows: &[Row]) -> usize {
    let mut candidates = rows.iter().take(MAX_HEADER_ROWS);
    let last = candidates.rposition(|row| is_import_id_row(row) || is_underline(row));
    match (last, rows) {
        // Only a row of questions may separate a header from its import ids.
        (Some(index), _) if index == 1 || is_import_id_row(&rows[index]) => index + 1,
        (_, [names, next, ..]) if is_label_row(names, next) || is_subheader(names, next) => 2,
        _ => 1,
    }
}

/// Whether `row` is the last header row of a Qualtrics CSV file.
fn is_import_id_row(row: &Row) -> bool {
    count_used_cells(row) > 0
        && list_nonblank_texts(row).all(|text| text.starts_with("{\"ImportId\":"))
}

/// Whether `row` consists of the dashes that SQL clients print under a header.
fn is_underline(row: &Row) -> bool {
    let is_dashes = |text: &str| text.len() > 1 && text.bytes().all(|byte| byte == b'-');
    row.cells.len() > 1 && row.cells.iter().all(|cell| is_dashes(cell.text.trim()))
}

/// Whether `row` is a Qualtrics workbook's second header row, with "Start Date" under "StartDate".
fn is_label_row(names: &Row, row: &Row) -> bool {
    let pairs = names.cells.iter().zip(&row.cells);
    let pairs =
        pairs.map(|(name, label)| (fold_column_name(&name.text), fold_column_name(&label.text)));
    let is_spaced =
        |(name, label): &(String, String)| *name != *label && *name == label.replace(' ', "");
    pairs.filter(is_spaced).count() >= 2
}

/// Whether `row` is SurveyMonkey's second header row, which is blank in the respondent columns.
fn is_subheader(names: &Row, row: &Row) -> bool {
    let has_label_under_blank_name = (names.cells.iter().zip(&row.cells))
        .any(|(name, cell)| name.is_blank() && !cell.is_blank());
    row.cells[0].is_blank()
        && (has_column_name(row, "Open-Ended Response")
            || is_same_name(&names.cells[0].text, "Respondent ID")
                && (has_column_name(row, "Response") || has_label_under_blank_name))
}

/// Returns each column's name from the first header row, or from the subheader if that is blank.
pub fn collect_names(header_rows: &[Row]) -> Vec<String> {
    let subheader = match header_rows {
        [names, next] if is_subheader(names, next) => &next.cells[..],
        _ => &[],
    };
    let names = header_rows.first().map_or(&[][..], |row| &row.cells);
    let get_name = |index: usize| {
        let cell = names.get(index).filter(|cell| !cell.is_blank());
        cell.or(subheader.get(index))
            .map_or("", |cell| cell.text.trim())
            .to_owned()
    };
    (0..names.len().max(subheader.len()))
        .map(get_name)
        .collect()
}
