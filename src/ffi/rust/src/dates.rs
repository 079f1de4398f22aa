//! Parses human-written and spreadsheet dates. The sequence of field types selects a jiff format.

use jiff::civil::{Date, DateTime, Time};
use jiff::fmt::strtime;

use crate::guard::{Result, guard};

#[cxx::bridge(namespace = "forevec::ffi")]
mod ffi {
    /// Unix times in seconds. Each is NaN if the text is not a date in that order.
    struct ParsedDate {
        day_first: f64,
        month_first: f64,
        /// The length of the month, day, minute or second that the text names.
        duration: f64,
    }

    extern "Rust" {
        fn parse_date(text: &[u8]) -> Result<ParsedDate>;
    }
}

const SECONDS_PER_DAY: f64 = 86_400.0;
const IGNORED_WORDS: [&str; 10] = ["t", "st", "nd", "rd", "th", "of", "at", "年", "月", "日"];
const WEEKDAYS: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];

fn parse_date(text: &[u8]) -> Result<ffi::ParsedDate> {
    guard(|| {
        let text = String::from_utf8_lossy(text).trim().to_lowercase();
        let parsed = parse_unix_time(&text).or_else(|| parse_calendar_date(&text));
        Ok(parsed.unwrap_or(ffi::ParsedDate {
            day_first: f64::NAN,
            month_first: f64::NAN,
            duration: 0.0,
        }))
    })
}

/// Ten digits are seconds and thirteen are milliseconds, which covers the years 2001 to 2286.
fn parse_unix_time(text: &str) -> Option<ffi::ParsedDate> {
    let units_per_second = match text.bytes().take_while(u8::is_ascii_digit).count() {
        10 => 1.0,
        13 => 1000.0,
        _ => return None,
    };
    let seconds = text.parse::<f64>().ok()? / units_per_second;
    Some(ffi::ParsedDate {
        day_first: seconds,
        month_first: seconds,
        duration: 1.0,
    })
}

fn parse_calendar_date(text: &str) -> Option<ffi::ParsedDate> {
    let time_offset = text.find(':').map_or(text.len(), |colon| {
        let is_digit = |character: char| character.is_ascii_digit();
        text[..colon].trim_end_matches(is_digit).len()
    });
    let (date_text, time_text) = text.split_at(time_offset);
    let (seconds, duration) = parse_time(time_text)?;

    let fields = split_fields(date_text);
    let field_types: String = fields.iter().map(|field| classify_field(field)).collect();
    let (day_first, month_first) = match field_types.as_str() {
        "c" => ("%Y%m%d", None),
        "ynn" => ("%Y %m %d", None),
        "ywn" => ("%Y %b %d", None),
        "nwy" => ("%d %b %Y", None),
        "nwn" => ("%d %b %y", None),
        "wny" => ("%b %d %Y", None),
        "wnn" => ("%b %d %y", None),
        "yn" => ("%Y %m", None),
        "ny" => ("%m %Y", None),
        "wy" => ("%b %Y", None),
        "nny" => ("%d %m %Y", Some("%m %d %Y")),
        // In 26-03-04 the year may come first.
        "nnn" if !date_text.contains('-') => ("%d %m %y", Some("%m %d %y")),
        _ => return None,
    };
    let is_month_only = fields.len() == 2;
    let joined_fields = fields.join(" ");
    let parse_in_format = |format: &str| {
        let mut parsed = strtime::parse(format, &joined_fields).ok()?;
        if is_month_only {
            parsed.set_day(Some(1)).ok()?;
        }
        parsed.to_date().ok()
    };
    let day_first = parse_in_format(day_first);
    let month_first = month_first.map_or(day_first, parse_in_format);
    let to_unix_time = |date: Option<Date>| {
        let epoch = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
        date.map_or(f64::NAN, |date| {
            DateTime::from(date).duration_since(epoch).as_secs_f64() + seconds
        })
    };
    Some(ffi::ParsedDate {
        day_first: to_unix_time(day_first),
        month_first: to_unix_time(month_first),
        duration: if is_month_only {
            f64::from(day_first?.days_in_month()) * SECONDS_PER_DAY
        } else {
            duration
        },
    })
}

/// Returns the runs of digits and the month's abbreviation, without weekdays and ordinal suffixes.
fn split_fields(mut text: &str) -> Vec<&str> {
    let mut fields = Vec::new();
    while let Some(start) = text.find(char::is_alphanumeric) {
        text = &text[start..];
        let is_number = text.starts_with(char::is_numeric);
        let is_end =
            |character: char| !character.is_alphanumeric() || character.is_numeric() != is_number;
        let (field, rest) = text.split_at(text.find(is_end).unwrap_or(text.len()));
        text = rest;
        let abbreviation = field.get(..3).unwrap_or(field);
        if is_number {
            fields.push(field);
        } else if !IGNORED_WORDS.contains(&field) && !WEEKDAYS.contains(&abbreviation) {
            let is_month_name = field == "sept" || strtime::parse("%B", field).is_ok();
            fields.push(if is_month_name { abbreviation } else { field });
        }
    }
    fields
}

/// Returns the field type: `w`ord, `n`umber of at most two digits, `y`ear, or `c`ompact date.
fn classify_field(field: &str) -> char {
    match field.len() {
        _ if field.starts_with(char::is_alphabetic) => 'w',
        1 | 2 => 'n',
        4 => 'y',
        8 => 'c',
        _ => '?',
    }
}

/// Returns the seconds since midnight, in UTC if `text` has an offset, and the time's precision.
fn parse_time(text: &str) -> Option<(f64, f64)> {
    if text.is_empty() {
        return Some((0.0, SECONDS_PER_DAY));
    }
    let (clock, offset) = text.split_at(text.find(['+', '-']).unwrap_or(text.len()));
    let clock: String = clock.split_whitespace().collect();
    let mut zone_names = ["z", "utc", "gmt"].into_iter();
    let without_zone = zone_names.find_map(|name| clock.strip_suffix(name));
    let clock = without_zone.unwrap_or(&clock);
    let has_seconds = clock.matches(':').count() > 1;
    let format = match (has_seconds, clock.ends_with('m')) {
        (true, false) => "%H:%M:%S%.f",
        (true, true) => "%I:%M:%S%.f%p",
        (false, false) => "%H:%M",
        (false, true) => "%I:%M%p",
    };
    let time = Time::strptime(format, clock).ok()?;
    let offset_seconds = if offset.is_empty() {
        0
    } else {
        let mut formats = ["%:::z", "%z"].into_iter();
        let parsed = formats.find_map(|format| strtime::parse(format, offset).ok())?;
        parsed.offset()?.seconds()
    };
    let seconds = time.duration_since(Time::midnight()).as_secs_f64() - f64::from(offset_seconds);
    Some((seconds, if has_seconds { 1.0 } else { 60.0 }))
}
