//! The syntax of Java properties files, in whichever encoding an editor saved them.
//!
//! It knows no key: it turns bytes into pairs, each with the line it starts on.

use std::str::Chars;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Property {
    pub key: String,
    pub value: String,
    pub line: usize,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct SyntaxError {
    pub line: usize,
    pub problem: &'static str,
}

const BLANKS: [char; 3] = [' ', '\t', '\x0c'];

/// Every pair in file order, duplicates included.
pub(super) fn parse(bytes: &[u8]) -> Result<Vec<Property>, SyntaxError> {
    let text = decode(bytes).replace("\r\n", "\n").replace('\r', "\n");
    if let Some(index) = text.lines().position(|line| line.contains('\0')) {
        let problem = "this is not a text file (it holds a NUL byte); save it as UTF-8";
        return Err(SyntaxError { line: index + 1, problem });
    }
    // Files joined with `cat` carry a byte order mark at the start of each part.
    let mut lines =
        text.lines().map(|line| line.trim_start_matches('\u{feff}').trim_start_matches(BLANKS)).zip(1..);
    let mut properties = Vec::new();
    while let Some((mut part, line)) = lines.next() {
        if part.starts_with(['#', '!']) {
            continue;
        }
        let mut joined = String::new();
        while let Some(head) = continued(part) {
            joined.push_str(head);
            part = lines.next().map_or("", |(next, _)| next);
        }
        joined.push_str(part);
        if joined.is_empty() {
            continue;
        }
        let (key, value) = split(&joined);
        let (key, value) = unescape(key).zip(unescape(value)).ok_or(SyntaxError {
            line,
            problem: "\\u must be followed by four hexadecimal digits; write \\\\ for a backslash",
        })?;
        properties.push(Property { key, value: value.trim().to_owned(), line });
    }
    Ok(properties)
}

fn decode(bytes: &[u8]) -> String {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16_lossy(&units)
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => match str::from_utf8(rest) {
            Ok(text) => text.to_owned(),
            Err(_) => rest.iter().copied().map(char::from).collect(),
        },
    }
}

/// The line without its last backslash, if that one is not itself escaped.
fn continued(line: &str) -> Option<&str> {
    let backslashes = line.len() - line.trim_end_matches('\\').len();
    (backslashes % 2 == 1).then(|| &line[..line.len() - 1])
}

fn split(line: &str) -> (&str, &str) {
    let mut escaped = false;
    let end = line.find(|c: char| {
        let ends_key = !escaped && (c == '=' || c == ':' || BLANKS.contains(&c));
        escaped = !escaped && c == '\\';
        ends_key
    });
    let (key, rest) = line.split_at(end.unwrap_or(line.len()));
    let rest = rest.trim_start_matches(BLANKS);
    (key, rest.strip_prefix(['=', ':']).unwrap_or(rest))
}

fn unescape(text: &str) -> Option<String> {
    // Built as UTF-16, because two `\u` escapes may be the halves of one character.
    let mut units = Vec::with_capacity(text.len());
    let mut chars = text.chars();
    while let Some(mut c) = chars.next() {
        if c == '\\' {
            c = match chars.next() {
                Some('u') => {
                    units.push(hex_unit(&mut chars)?);
                    continue;
                }
                Some('t') => '\t',
                Some('n') => '\n',
                Some('r') => '\r',
                Some('f') => '\x0c',
                Some(other) => other,
                None => break,
            };
        }
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
    Some(String::from_utf16_lossy(&units))
}

fn hex_unit(chars: &mut Chars<'_>) -> Option<u16> {
    (0..4).try_fold(0, |unit, _| Some(unit << 4 | chars.next()?.to_digit(16)? as u16))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(bytes: impl AsRef<[u8]>) -> Vec<String> {
        parse(bytes.as_ref()).unwrap().iter().map(|p| format!("{}|{}|{}", p.line, p.key, p.value)).collect()
    }

    #[test]
    fn equals_colon_and_blanks_all_separate() {
        let text = "a=1\n b : 2 \nc\t3\nd = = 4\ne\nf:x://y:1";
        assert_eq!(pairs(text), ["1|a|1", "2|b|2", "3|c|3", "4|d|= 4", "5|e|", "6|f|x://y:1"]);
    }

    #[test]
    fn any_line_ending_counts_as_one_line() {
        assert_eq!(pairs("a=1\r\n\rb=2\n\r\nc=3\r"), ["1|a|1", "3|b|2", "5|c|3"]);
    }

    #[test]
    fn comments_take_a_whole_line_and_never_continue() {
        assert_eq!(pairs("# x \\\na=1 # y\n  ! \\u"), ["2|a|1 # y"]);
    }

    #[test]
    fn an_odd_backslash_continues_the_line() {
        let text = "a=1,\\\r\n   #2,\\\n\t3\nb=x\\\\\nc=4\\\n\nd=5\\";
        assert_eq!(pairs(text), ["1|a|1,#2,3", "4|b|x\\", "5|c|4", "7|d|5"]);
    }

    #[test]
    fn escapes_work_in_keys_and_values() {
        assert_eq!(pairs(r"a\ \=b=x\ty\:\u00e9\ud83d\ude00\q"), ["1|a =b|x\ty:é😀q"]);
    }

    #[test]
    fn a_bad_unicode_escape_names_its_line() {
        assert_eq!(parse(b"a=1\nlog.dirs=C:\\users").unwrap_err().line, 2);
    }

    #[test]
    fn every_encoding_gives_the_same_pairs() {
        let marked = "\u{feff}a=é\r\n";
        let utf16 = |bytes: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
        for bytes in [marked.into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), b"a=\xe9".to_vec()] {
            assert_eq!(pairs(bytes), ["1|a|é"]);
        }
    }

    #[test]
    fn binary_files_are_refused() {
        assert!(parse(b"\x7fELF\0\0").unwrap_err().problem.contains("not a text file"));
    }
}
