//! An answer as a tree, with what must differ between two brokers masked.
//!
//! It is parsed from the response's `Debug` form, so no field can be left out of the comparison.

use std::collections::BTreeMap;
use std::fmt;

use uuid::Uuid;

use crate::batches::STARTED_MS;
use crate::probe::NAME_MARK;

/// The protocol gives the order of a list no meaning, so an entry goes by the first of these that it has.
const IDENTITIES: [&str; 20] = [
    "transactional_id",
    "first_offset",
    "name",
    "topic",
    "topic_name",
    "resource_name",
    "group_id",
    "key",
    "member_id",
    "group_instance_id",
    "index",
    "partition_index",
    "partition_id",
    "partition",
    "api_key",
    "batch_index",
    "node_id",
    "topic_id",
    "user",
    "mechanism",
];
/// Settings whose values are ports and paths.
const LOCAL_SETTINGS: [&str; 4] =
    ["listeners", "advertised.listeners", "controller.quorum.voters", "log.dirs"];

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Value(String),
    /// A structure's fields as `.name`, or a list's entries as `[identity]`.
    Parts(BTreeMap<String, Answer>),
}

/// A place where two answers part, and what each has there.
#[derive(Debug, PartialEq)]
pub struct Mismatch {
    pub path: String,
    pub kafka: String,
    pub subject: String,
}

impl Answer {
    pub fn parse(mut debug: &str) -> Self {
        let answer = value(&mut debug, "");
        assert_eq!(debug, "", "an answer was not read to its end");
        answer
    }

    pub fn has_error(&self) -> bool {
        let Self::Parts(parts) = self else { return self.to_string() == "closed" };
        parts.iter().any(|(name, part)| is_code(name) && part.to_string() != "0" || part.has_error())
    }

    /// Whether it refuses a topic, a group, the cluster or a transactional id for want of an ACL.
    pub fn has_denial(&self) -> bool {
        let Self::Parts(parts) = self else { return false };
        let denies = |code: &Self| matches!(&*code.to_string(), "29" | "30" | "31" | "53");
        parts.iter().any(|(name, part)| is_code(name) && denies(part) || part.has_denial())
    }

    pub fn mismatches(&self, subject: &Self, path: &str) -> Vec<Mismatch> {
        let absent = Self::Value("absent".into());
        match (self, subject) {
            _ if self == subject => Vec::new(),
            (Self::Parts(theirs), Self::Parts(ours)) => {
                let names = theirs.keys().chain(ours.keys().filter(|name| !theirs.contains_key(*name)));
                let within = |name| {
                    let [theirs, ours] = [theirs, ours].map(|parts| parts.get(name).unwrap_or(&absent));
                    theirs.mismatches(ours, &format!("{path}{name}"))
                };
                names.flat_map(within).collect()
            }
            _ => vec![Mismatch { path: path.into(), kafka: self.to_string(), subject: subject.to_string() }],
        }
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Value(text) => out.write_str(text),
            Self::Parts(parts) => {
                let parts: Vec<_> = parts.iter().map(|(name, part)| format!("{name}={part}")).collect();
                write!(out, "{{{}}}", parts.join(" "))
            }
        }
    }
}

fn is_code(field: &str) -> bool {
    matches!(field, ".error_code" | ".partition_error_code")
}

fn skip(rest: &mut &str, token: &str) -> bool {
    rest.strip_prefix(token).map(|after| *rest = after).is_some()
}

fn take<'a>(rest: &mut &'a str, bytes: usize) -> &'a str {
    let taken;
    (taken, *rest) = rest.split_at(bytes);
    taken
}

fn value(rest: &mut &str, field: &str) -> Answer {
    if rest.starts_with('"') || rest.starts_with("b\"") {
        let mut at = rest.find('"').unwrap() + 1;
        while rest.as_bytes()[at] != b'"' {
            at += if rest.as_bytes()[at] == b'\\' { 2 } else { 1 };
        }
        return masked(field, take(rest, at + 1));
    }
    let word = take(rest, rest.find([',', ' ', '(', ')', '[', ']', '{', '}']).unwrap_or(rest.len()));
    if skip(rest, "(") {
        let inner = value(rest, field);
        assert!(skip(rest, ")"));
        inner
    } else if skip(rest, "[") {
        list(rest, field)
    } else if skip(rest, " { ") || skip(rest, "{") {
        structure(rest)
    } else {
        masked(field, word)
    }
}

fn structure(rest: &mut &str) -> Answer {
    let mut fields = BTreeMap::new();
    while !(skip(rest, " }") || skip(rest, "}")) {
        let name = take(rest, rest.find(": ").unwrap());
        skip(rest, ": ");
        fields.insert(format!(".{name}"), value(rest, name));
        skip(rest, ", ");
    }
    if fields.get(".name").is_some_and(|name| LOCAL_SETTINGS.contains(&name.to_string().trim_matches('"'))) {
        fields.entry(".value".into()).and_modify(|value| *value = masked("log_dir", &value.to_string()));
    }
    Answer::Parts(fields)
}

fn list(rest: &mut &str, field: &str) -> Answer {
    let mut entries = BTreeMap::new();
    while !skip(rest, "]") {
        let entry = value(rest, field);
        skip(rest, ", ");
        // Synonyms come in order of precedence.
        let identity = identity(&entry).filter(|_| field != "synonyms");
        let mut name = format!("[{}]", identity.unwrap_or(entries.len().to_string()));
        while entries.contains_key(&name) {
            name.push('\'');
        }
        // A script's own names have lost their mark by now, so this is another's topic or group.
        // The group with the empty name is shared by all.
        let nameless = field == "groups" && entry.to_string().contains(".group_id=\"\" .group_state");
        if !name.contains(NAME_MARK) && !nameless {
            entries.insert(name, entry);
        }
    }
    Answer::Parts(entries)
}

fn identity(entry: &Answer) -> Option<String> {
    let Answer::Parts(fields) = entry else { return None };
    let present = IDENTITIES.iter().filter_map(|name| fields.get(&format!(".{name}")));
    present.map(|part| part.to_string().replace('"', "")).find(|text| !text.is_empty() && text != "None")
}

fn masked(field: &str, text: &str) -> Answer {
    let number = text.parse::<i64>().unwrap_or(-1);
    Answer::Value(match field {
        "error_message" | "batch_index_error_message" => "<words>".into(),
        "cluster_id" | "log_dir" | "documentation" if !matches!(text, "None" | "\"\"") => "<text>".into(),
        "total_bytes" | "usable_bytes" if number > 0 => "<bytes>".into(),
        "producer_id" | "finalized_features_epoch" if number >= 0 => "<id>".into(),
        "timestamp" | "log_append_time_ms" | "last_timestamp" | "transaction_start_time_ms"
            if number >= *STARTED_MS =>
        {
            "<now>".into()
        }
        _ => without_random_id(text),
    })
}

/// Masks a topic id, or the end of a member id, that the script has not given a name.
fn without_random_id(text: &str) -> String {
    let bare = text.trim_end_matches('"');
    match bare.get(bare.len().saturating_sub(36)..) {
        Some(tail) if Uuid::try_parse(tail).is_ok_and(|id| !id.is_nil()) => text.replace(tail, "<uuid>"),
        _ => text.into(),
    }
}

#[test]
fn order_and_wording_do_not_count_but_codes_entries_and_nulls_do() {
    let answer = |entries: &str| Answer::parse(&format!("R {{ topics: [{entries}], tags: {{}} }}"));
    let a = r#"T { name: "a", error_code: 0, error_message: None, records: Some(b"\"}") }"#;
    let b = r#"T { name: "b", error_code: 3, error_message: Some("no"), nodes: Some([]) }"#;
    let paths = |other: String| {
        let found = answer(&format!("{a}, {b}")).mismatches(&answer(&other), "");
        found.into_iter().map(|mismatch| mismatch.path).collect::<Vec<_>>()
    };
    assert!(paths(format!("{}, {a}", b.replace("\"no\"", "\"never\""))).is_empty());
    assert_eq!(paths(format!("{a}, {}", b.replace('3', "6"))), [".topics[b].error_code"]);
    assert_eq!(paths(format!("{a}, {}", b.replace("Some([])", "None"))), [".topics[b].nodes"]);
    assert_eq!(paths(format!("{a}, {a}")), [".topics[b]", ".topics[a]'"]);
    assert_eq!([a, b].map(|entry| answer(entry).has_error()), [false, true]);
}
