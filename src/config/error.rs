//! Why a configuration is refused, and how the user's own text is quoted back safely.

use std::fmt;
use std::io;
use std::path::PathBuf;

/// A reason not to start. The message is complete: it needs no context and has no source chain.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("{origin}: {problem}")]
    Syntax { origin: Origin, problem: String },
    /// `value` is already fit to print.
    #[error("{origin}: {key}={value}: {problem}")]
    Setting { origin: Origin, key: String, value: String, problem: String },
}

/// Where a value was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    File { path: PathBuf, line: usize },
    Flag(&'static str),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File { path, line } => write!(f, "{}:{line}", path.display()),
            Self::Flag(flag) => f.write_str(flag),
        }
    }
}

const ECHO_MAX_CHARS: usize = 200;

/// `text` cut short, with characters that are invisible or could drive a terminal escaped.
pub(super) fn printable(text: &str) -> String {
    let mut shown = String::new();
    for (count, c) in text.chars().enumerate() {
        match c {
            _ if count == ECHO_MAX_CHARS => return shown + "...",
            '"' | '\'' | '\\' => shown.push(c),
            _ => shown.extend(c.escape_debug()),
        }
    }
    shown
}

/// The value of `key` as a message may show it.
pub(super) fn printable_value(key: &str, value: &str) -> String {
    // The value is searched too, since a stray backslash joins the next line, key and all, to it.
    if looks_secret(key) || looks_secret(value) { "[hidden]".to_owned() } else { printable(value) }
}

fn looks_secret(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    let words = ["password", "passphrase", "secret", "jaas", "credential", "token", ".key=", "private key"];
    text.ends_with(".key") || words.iter().any(|word| text.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_and_invisible_characters_are_escaped() {
        assert_eq!(printable("a\x1b[2J\n\u{200b}\"é\""), "a\\u{1b}[2J\\n\\u{200b}\"é\"");
    }

    #[test]
    fn long_text_is_cut() {
        assert_eq!(printable(&"é".repeat(5000)).chars().count(), ECHO_MAX_CHARS + 3);
    }

    #[test]
    fn secrets_are_hidden() {
        assert_eq!(printable_value("ssl.keystore.key", "hunter2"), "[hidden]");
        assert_eq!(printable_value("num.partitions", "1ssl.key.password=hunter2"), "[hidden]");
    }
}
