//! Tables for people and JSON for programs. Nothing that a user or a broker wrote can steer the terminal.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Serialize, Serializer};

use crate::platform::uring::process;

/// Stands in a table for what is absent or unknown.
const NOTHING: &str = "-";

/// Columns aligned under their headings, without borders, so that `grep` and `awk` work on it.
pub struct Table(comfy_table::Table);

impl Table {
    pub fn new(headings: &[&str]) -> Self {
        let mut table = comfy_table::Table::new();
        table.load_style(comfy_table::presets::NOTHING).set_header(headings);
        table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
        Self(table)
    }

    pub fn row(&mut self, cells: &[&dyn Display]) {
        let cell = |cell: &&dyn Display| match cell.to_string() {
            text if text.is_empty() => NOTHING.to_owned(),
            text => printable(&text).into_owned(),
        };
        self.0.add_row(cells.iter().map(cell));
    }
}

impl Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.lines().try_for_each(|line| writeln!(out, "{}", line.trim_end()))
    }
}

/// A cell that lists values with commas. An `Option` is a list of one or none.
pub fn listed<T: Display>(values: impl IntoIterator<Item = T>) -> String {
    values.into_iter().map(|value| value.to_string()).collect::<Vec<_>>().join(",")
}

/// The first few of `values` for a message, and how many more there are.
pub fn some_of<T: Display>(values: impl IntoIterator<Item = T>) -> String {
    const NAMED_MAX: usize = 10;
    let mut values = values.into_iter();
    let named: Vec<_> = values.by_ref().take(NAMED_MAX).map(|value| value.to_string()).collect();
    match values.count() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}

/// Writes control characters, and those that reorder text, as escapes such as `\n` and `\u{1b}`.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(steers_terminal) {
        return text.into();
    }
    let mut safe = String::new();
    text.chars()
        .for_each(|c| if steers_terminal(c) { safe.extend(c.escape_default()) } else { safe.push(c) });
    safe.into()
}

/// As [`printable`], with bytes that are not UTF-8 as `\xff`.
pub fn printable_bytes(bytes: &[u8]) -> String {
    bytes
        .utf8_chunks()
        .map(|chunk| format!("{}{}", printable(chunk.valid()), chunk.invalid().escape_ascii()))
        .collect()
}

fn steers_terminal(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// In JSON, a string if the bytes are UTF-8 and otherwise `{"base64": "..."}`.
pub struct JsonBytes<'a>(pub &'a [u8]);

impl Serialize for JsonBytes<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(self.0) {
            Ok(text) => serializer.serialize_str(text),
            Err(_) => serializer.collect_map([("base64", STANDARD.encode(self.0))]),
        }
    }
}

/// JSON escapes only the first 32 control characters by itself. The others can stand only inside strings.
pub fn printable_json(json: String) -> String {
    let is_left = |c: char| c >= ' ' && steers_terminal(c);
    if !json.contains(is_left) {
        return json;
    }
    json.chars().map(|c| if is_left(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() }).collect()
}

/// Milliseconds since 1970 as a UTC time, or as the number if it is no time that RFC 3339 can write.
pub fn utc(ms: i64) -> String {
    const YEAR_10000_MS: i64 = 253_402_300_800_000;
    if !(0..YEAR_10000_MS).contains(&ms) {
        return ms.to_string();
    }
    humantime::format_rfc3339_millis(SystemTime::UNIX_EPOCH + Duration::from_millis(ms as u64)).to_string()
}

/// Whether that is why a write to stdout failed. A closed terminal gives the same error as a failing disk.
pub fn reader_has_gone(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::BrokenPipe || process::stdout_is_closed()
}

/// Writes to stdout. A reader that has gone is no error.
pub fn print(text: impl Display) -> Result<()> {
    match io::stdout().write_all(text.to_string().as_bytes()) {
        Err(error) if reader_has_gone(&error) => Ok(()),
        other => other.context("cannot write to stdout"),
    }
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print(printable_json(serde_json::to_string_pretty(value)?) + "\n")
}

/// Writes a line to stderr, where a failure cannot be reported.
pub fn note(text: &str) {
    io::stderr().write_all(format!("{}\n", printable(text)).as_bytes()).ok();
}

pub fn warn(text: &str) {
    note(&format!("warning: {text}"));
}

/// `1 partition`, `2 partitions`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// As one word for a shell.
pub fn quoted(word: &str) -> String {
    if !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:,=+".contains(c)) {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_reaches_the_shell_as_one_word() {
        assert_eq!(["/a/node-0.x", "it's $HOME", ""].map(quoted), ["/a/node-0.x", r"'it'\''s $HOME'", "''"]);
    }

    #[test]
    fn a_table_is_aligned_and_each_row_stays_on_its_line() {
        let mut table = Table::new(&["NAME", "N"]);
        table.row(&[&"a\n\x1b[2J", &1]);
        table.row(&[&"東京", &listed(None::<i32>)]);
        assert_eq!(table.to_string(), "NAME          N\na\\n\\u{1b}[2J  1\n東京          -\n");
    }

    #[test]
    fn any_bytes_can_be_shown_and_read_back_from_json() {
        assert_eq!(printable_bytes(b"caf\xc3\xa9\xff\r"), r"café\xff\r");
        let json = serde_json::to_string(&[JsonBytes("é\u{9b}\n".as_bytes()), JsonBytes(b"\xff")]).unwrap();
        assert_eq!(printable_json(json), r#"["é\u009b\n",{"base64":"/w=="}]"#);
    }

    #[test]
    fn a_timestamp_outside_the_calendar_is_shown_as_it_is() {
        assert_eq!(
            [utc(1500), utc(-1), utc(i64::MAX)],
            ["1970-01-01T00:00:01.500Z", "-1", "9223372036854775807"]
        );
    }
}
