//! Reads the values that flags of several subcommands take.

use std::time::Duration;

use crate::cluster::check_topic_name;

const TIME_MAX: Duration = Duration::from_secs(30 * 86_400);
/// The longest string that the protocol carries.
const TEXT_MAX_BYTES: usize = i16::MAX as usize;

/// A bare number means seconds.
pub fn time(least: Duration) -> impl Fn(&str) -> Result<Duration, String> + Clone {
    move |text| {
        let time = match text.parse() {
            Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
            Err(_) => humantime::parse_duration(text).ok(),
        };
        let least_text = humantime::format_duration(least);
        time.filter(|time| (least..=TIME_MAX).contains(time))
            .ok_or_else(|| format!("expected a time from {least_text} to 30 days, such as 500ms, 30s or 5m"))
    }
}

pub fn topic_name(text: &str) -> Result<String, String> {
    let rule = "a topic's name is 1 to 249 ASCII letters, digits, dots, underscores and dashes";
    check_topic_name(text).map(|()| text.to_owned()).map_err(|_| rule.to_owned())
}

/// A group's id, or the name of a config.
pub fn name(text: &str) -> Result<String, String> {
    if (1..=TEXT_MAX_BYTES).contains(&text.len()) {
        Ok(text.to_owned())
    } else {
        Err(format!("expected 1 to {TEXT_MAX_BYTES} bytes"))
    }
}

pub fn key_value(text: &str) -> Result<(String, String), String> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
    let (key, value) = pair.ok_or("expected KEY=VALUE, such as retention.ms=60000")?;
    name(text).map(|_| (key.to_owned(), value.to_owned()))
}

/// `\t` means a tab, which is awkward to type in a shell.
pub fn separator(text: &str) -> Result<String, String> {
    match text {
        "" => Err("a separator cannot be empty".to_owned()),
        r"\t" => Ok("\t".to_owned()),
        _ => Ok(text.to_owned()),
    }
}
