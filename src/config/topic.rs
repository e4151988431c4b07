//! A topic's settings: checking an override, resolving them all, and describing them to clients.

use std::collections::BTreeMap;

use super::broker::BrokerConfig;
use super::error::{printable, printable_value};
use super::layers::{Layers, Source, Synonym};
use super::setting::Effect;
use super::table;
use super::value::{Value, ValueType, items};

#[derive(Clone, Debug, PartialEq)]
pub struct TopicConfig {
    pub segment_bytes: u64,
    pub segment_ms: i64,
    /// `None` is no limit.
    pub retention_ms: Option<i64>,
    /// `None` is no limit.
    pub retention_bytes: Option<u64>,
    pub max_message_bytes: usize,
    pub log_append_time: bool,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    /// Whether `cleanup.policy` includes `delete`.
    pub delete: bool,
    /// Whether `cleanup.policy` includes `compact`.
    pub compact: bool,
    pub delete_retention_ms: i64,
    pub compaction_lag_min_ms: i64,
    pub compaction_lag_max_ms: i64,
    pub dirty_ratio_min: f64,
}

impl TopicConfig {
    fn resolve(layers: &Layers<'_>) -> Self {
        let policy: String = layers.get(&table::CLEANUP_POLICY);
        Self {
            segment_bytes: layers.get(&table::SEGMENT_BYTES),
            segment_ms: layers.get(&table::SEGMENT_MS),
            retention_ms: layers.optional(&table::RETENTION_MS).filter(|ms| *ms >= 0),
            retention_bytes: layers.optional(&table::RETENTION_BYTES),
            max_message_bytes: layers.get(&table::MAX_MESSAGE_BYTES),
            log_append_time: layers.get::<String>(&table::TIMESTAMP_TYPE) == "LogAppendTime",
            timestamp_before_max_ms: layers.get(&table::TIMESTAMP_BEFORE_MAX_MS),
            timestamp_after_max_ms: layers.get(&table::TIMESTAMP_AFTER_MAX_MS),
            delete: items(&policy).any(|item| item == "delete"),
            compact: items(&policy).any(|item| item == "compact"),
            delete_retention_ms: layers.get(&table::DELETE_RETENTION_MS),
            compaction_lag_min_ms: layers.get(&table::COMPACTION_LAG_MIN_MS),
            compaction_lag_max_ms: layers.get(&table::COMPACTION_LAG_MAX_MS),
            dirty_ratio_min: layers.get(&table::DIRTY_RATIO_MIN),
        }
    }
}

impl Default for TopicConfig {
    fn default() -> Self {
        Self::resolve(&Layers(&[]))
    }
}

/// A setting as DescribeConfigs reports it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Described {
    pub name: &'static str,
    pub value: Option<String>,
    pub source: Source,
    pub value_type: ValueType,
    /// Every place that gives it a value, strongest first.
    pub synonyms: Vec<Synonym>,
    pub documentation: String,
}

impl BrokerConfig {
    /// A topic's settings: its overrides, else the broker's keys, else defaults.
    /// The overrides were checked by [`check_topic_setting`].
    pub fn topic_config(&self, overrides: &BTreeMap<String, String>) -> TopicConfig {
        TopicConfig::resolve(&Layers(&self.topic_layers(overrides)))
    }

    /// Every topic key, in order of name.
    pub fn describe_topic(&self, overrides: &BTreeMap<String, String>) -> Vec<Described> {
        let layers = Layers(&self.topic_layers(overrides));
        let mut described: Vec<_> = table::ALL
            .iter()
            .filter_map(|setting| {
                Some(Described {
                    name: setting.topic_key?,
                    value: layers.value(setting).map(Value::into_text),
                    source: layers.source(setting),
                    value_type: setting.kind.value_type(),
                    synonyms: layers.synonyms(setting),
                    documentation: setting.documentation(),
                })
            })
            .collect();
        described.sort_by_key(|entry| entry.name);
        described
    }

    fn topic_layers<'a>(
        &'a self,
        overrides: &'a BTreeMap<String, String>,
    ) -> [(Source, &'a BTreeMap<String, String>); 2] {
        [(Source::Topic, overrides), (Source::StaticBroker, &self.values)]
    }
}

/// Whether a topic may have this override. The error is the message for an INVALID_CONFIG reply.
pub fn check_topic_setting(name: &str, value: &str) -> Result<Effect, String> {
    let setting =
        table::by_topic_key(name).ok_or_else(|| format!("Unknown topic config name: {}", printable(name)))?;
    setting.check(value).map_err(|problem| {
        format!("Invalid value {} for configuration {name}: {problem}", printable_value(name, value))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn overrides(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
        pairs.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect()
    }

    fn broker(pairs: &[(&str, &str)]) -> BrokerConfig {
        BrokerConfig { values: overrides(pairs), ..BrokerConfig::default() }
    }

    #[test]
    fn defaults_are_kafkas() {
        let config = TopicConfig::default();
        assert_eq!((config.segment_bytes, config.max_message_bytes), (1 << 30, 1_048_588));
        assert_eq!((config.retention_ms, config.retention_bytes), (Some(604_800_000), None));
        assert_eq!((config.delete, config.compact), (true, false));
    }

    #[test]
    fn the_topic_beats_the_broker_and_finer_units_beat_coarser() {
        let broker =
            broker(&[("log.retention.hours", "1"), ("log.retention.minutes", "2"), ("log.roll.hours", "3")]);
        let inherited = broker.topic_config(&overrides(&[]));
        assert_eq!((inherited.retention_ms, inherited.segment_ms), (Some(120_000), 10_800_000));
        let own =
            broker.topic_config(&overrides(&[("retention.ms", "5"), ("cleanup.policy", "compact, delete")]));
        assert_eq!((own.retention_ms, own.compact, own.delete), (Some(5), true, true));
    }

    #[test]
    fn minus_one_is_no_limit_in_any_unit() {
        let broker = broker(&[("log.retention.hours", "-1")]);
        assert_eq!(broker.topic_config(&overrides(&[])).retention_ms, None);
    }

    #[test]
    fn an_unreadable_stored_override_is_passed_over() {
        let stored = overrides(&[("segment.bytes", "huge"), ("future.key", "1"), ("log.retention.ms", "1")]);
        assert_eq!(broker(&[]).topic_config(&stored), TopicConfig::default());
    }

    #[test]
    fn describing_gives_each_value_its_true_source() {
        let described =
            broker(&[("log.retention.hours", "1")]).describe_topic(&overrides(&[("preallocate", "TRUE")]));
        let entry = |name| described.iter().find(|entry| entry.name == name).unwrap();
        let summary = |name| (entry(name).value.as_deref().unwrap(), entry(name).source);
        assert_eq!(summary("preallocate"), ("true", Source::Topic));
        assert_eq!(summary("retention.ms"), ("3600000", Source::StaticBroker));
        assert_eq!(summary("min.insync.replicas"), ("1", Source::Default));
        let synonyms: Vec<_> =
            entry("retention.ms").synonyms.iter().map(|s| (s.name, s.value.as_str())).collect();
        assert_eq!(synonyms, [("log.retention.hours", "1"), ("log.retention.ms", "604800000")]);
        assert!(described.iter().all(|entry| entry.value.is_some()));
    }

    #[test]
    fn bad_overrides_get_kafkas_message() {
        assert_eq!(check_topic_setting("foo", "1").unwrap_err(), "Unknown topic config name: foo");
        for (name, value, problem) in [
            ("segment.bytes", "5", "Value must be at least 1048576"),
            ("segment.bytes", "99999999999", "Not a number of type INT"),
            ("flush.ms", "x", "Not a number of type LONG"),
            ("min.cleanable.dirty.ratio", "2.0", "Value must be no more than 1"),
            ("cleanup.policy", "Delete", "String must be one of: compact, delete"),
            ("preallocate", "x", "Expected value to be either true or false"),
        ] {
            let expected = format!("Invalid value {value} for configuration {name}: {problem}");
            assert_eq!(check_topic_setting(name, value), Err(expected));
        }
    }

    #[test]
    fn overrides_that_do_nothing_say_so() {
        assert_eq!(check_topic_setting("compression.type", "producer"), Ok(Effect::Applied));
        for (name, value) in [
            ("compression.type", "zstd"),
            ("flush.messages", "1"),
            ("leader.replication.throttled.replicas", "0:1, 1:2"),
        ] {
            assert!(matches!(check_topic_setting(name, value), Ok(Effect::None(_))), "{name}");
        }
    }

    #[test]
    fn tiered_storage_is_refused() {
        assert!(check_topic_setting("remote.storage.enable", "False").is_ok());
        assert!(
            check_topic_setting("remote.storage.enable", "true").unwrap_err().contains("no tiered storage")
        );
    }
}
