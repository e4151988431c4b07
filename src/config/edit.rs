//! Applies a client's edits to the overrides of a topic, a broker or the cluster. What comes out is valid,
//! bounded and in canonical form, so it is safe to store and to log.

use super::error::{printable, printable_value};
use super::layers::{Layers, Source};
use super::live::{NO_OVERRIDES, Overrides, Settings};
use super::setting::{Effect, Scope, Setting};
use super::table;
use super::value::{Kind, Value, ValueType, items};

const VALUE_MAX_BYTES: usize = 4096;
/// A list of throttled replicas grows with its topic. This is as much as a classic protocol string holds.
const REPLICA_LIST_MAX_BYTES: usize = i16::MAX as usize;

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub enum Edit {
    Set(String),
    Delete,
    /// Adds to a list the items that it lacks.
    Append(String),
    Subtract(String),
}

/// Whose overrides are edited.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Topic,
    Broker,
    Cluster,
}

/// A message for the client, under the name of the error that Kafka gives it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BadEdit {
    InvalidConfig(String),
    InvalidRequest(String),
}

impl Level {
    fn setting(self, key: &str) -> Option<&'static Setting> {
        match self {
            Self::Topic => table::by_topic_key(key),
            _ => table::by_broker_key(key).filter(|setting| setting.dynamic_key() == Some(key)),
        }
    }

    /// Why a stored override changes nothing, if it does not.
    pub fn why_ignored(self, key: &str, value: &str) -> Option<&'static str> {
        match self.setting(key)?.check(value) {
            Ok(Effect::None(why)) => Some(why),
            _ => None,
        }
    }

    fn checked(self, key: &str, text: &str) -> Result<String, BadEdit> {
        let shown = || printable(key);
        let setting = self.setting(key).ok_or_else(|| match self {
            Self::Topic => BadEdit::InvalidConfig(format!("Unknown topic config name: {}", shown())),
            _ => BadEdit::InvalidRequest(format!("Cannot update these configs dynamically: [{}]", shown())),
        })?;
        if self == Self::Cluster && setting.scope == Scope::RunningBroker {
            return Err(BadEdit::InvalidRequest(format!(
                "Cannot update these configs at default cluster level, broker id must be specified: [{key}]"
            )));
        }
        let bytes_max = match setting.kind {
            Kind::ThrottledReplicas => REPLICA_LIST_MAX_BYTES,
            _ => VALUE_MAX_BYTES,
        };
        let value = if text.len() <= bytes_max {
            setting.check(text).and_then(|_| setting.kind.parse(text))
        } else {
            Err(format!("Value must be at most {bytes_max} bytes long"))
        };
        let value = value.and_then(|value| match value {
            // As at the start: whoever meant "no limit" would lose every topic's data.
            Value::Number(0) if key == "log.retention.ms" => Err("Value must be -1, or at least 1".into()),
            value => Ok(value.into_text()),
        });
        value.map_err(|problem| {
            let message =
                format!("Invalid value {} for configuration {key}: {problem}", printable_value(key, text));
            if self == Self::Topic {
                BadEdit::InvalidConfig(message)
            } else {
                BadEdit::InvalidRequest(message)
            }
        })
    }
}

impl Settings<'_> {
    /// The overrides that `edits` make of `values`.
    pub fn edit(
        self,
        level: Level,
        mut values: Overrides,
        edits: &[(String, Edit)],
    ) -> Result<Overrides, BadEdit> {
        for (key, edit) in edits {
            let text = match edit {
                Edit::Set(text) => text.clone(),
                Edit::Delete => {
                    values.remove(key);
                    continue;
                }
                Edit::Append(more) => format!("{},{more}", self.list(level, &values, key, "APPEND")?),
                Edit::Subtract(less) => {
                    let list = self.list(level, &values, key, "SUBTRACT")?;
                    let less: std::collections::BTreeSet<_> = items(less).collect();
                    items(&list).filter(|item| !less.contains(item)).collect::<Vec<_>>().join(",")
                }
            };
            values.insert(key.clone(), level.checked(key, &text)?);
        }
        let layers = self.with(level, &values);
        check_compaction_lags(&Layers(&layers)).map_err(BadEdit::InvalidConfig)?;
        // The cluster's values also lie under this broker's own.
        if level == Level::Cluster {
            let layers = Settings { cluster: &values, ..self }.under(&NO_OVERRIDES);
            check_compaction_lags(&Layers(&layers)).map_err(BadEdit::InvalidConfig)?;
        }
        Ok(values)
    }

    /// The list in force, which may be inherited.
    fn list(self, level: Level, values: &Overrides, key: &str, verb: &str) -> Result<String, BadEdit> {
        match level.setting(key).filter(|setting| setting.kind.value_type() == ValueType::List) {
            Some(setting) => Ok(Layers(&self.with(level, values)).get(setting)),
            None => Err(BadEdit::InvalidConfig(format!(
                "Can't {verb} to key {} because its type is not LIST.",
                printable(key)
            ))),
        }
    }

    /// The layers from `level` down, with `values` in its place.
    fn with<'a>(self, level: Level, values: &'a Overrides) -> [(Source, &'a Overrides); 4]
    where
        Self: 'a,
    {
        match level {
            Level::Topic => self.under(values),
            Level::Broker => Settings { broker: values, ..self }.under(&NO_OVERRIDES),
            Level::Cluster => {
                Settings { broker: &NO_OVERRIDES, cluster: values, ..self }.under(&NO_OVERRIDES)
            }
        }
    }
}

fn check_compaction_lags(layers: &Layers<'_>) -> Result<(), String> {
    let [min, max]: [i64; 2] =
        [&table::COMPACTION_LAG_MIN_MS, &table::COMPACTION_LAG_MAX_MS].map(|setting| layers.get(setting));
    if min > max {
        return Err(format!(
            "conflict topic config setting min.compaction.lag.ms ({min}) > max.compaction.lag.ms ({max})"
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::live::tests::{overrides, settings};

    fn set(level: Level, key: &str, value: &str) -> Result<Overrides, BadEdit> {
        settings(&[], &[], &[]).edit(level, Overrides::new(), &[(key.into(), Edit::Set(value.into()))])
    }

    #[test]
    fn bad_overrides_get_kafkas_message() {
        let unknown = BadEdit::InvalidConfig("Unknown topic config name: foo".into());
        assert_eq!(set(Level::Topic, "foo", "1"), Err(unknown));
        for (name, value, problem) in [
            ("segment.bytes", "5", "Value must be at least 1048576"),
            ("segment.bytes", "99999999999", "Not a number of type INT"),
            ("flush.ms", "x", "Not a number of type LONG"),
            ("min.cleanable.dirty.ratio", "2.0", "Value must be no more than 1"),
            ("cleanup.policy", "Delete", "String must be one of: compact, delete"),
            ("preallocate", "x", "Expected value to be either true or false"),
            ("remote.storage.enable", "true", "weirlog has no tiered storage"),
        ] {
            let expected = format!("Invalid value {value} for configuration {name}: {problem}");
            assert_eq!(set(Level::Topic, name, value), Err(BadEdit::InvalidConfig(expected)));
        }
    }

    #[test]
    fn values_are_stored_in_canonical_form() {
        for (key, given, stored) in [
            ("retention.ms", " 05\n", "5"),
            ("remote.storage.enable", "False", "false"),
            ("cleanup.policy", "delete, compact,delete", "delete,compact"),
        ] {
            assert_eq!(set(Level::Topic, key, given), Ok(overrides(&[(key, stored)])));
        }
    }

    #[test]
    fn appending_starts_from_the_inherited_list() {
        let settings = settings(&[], &[("log.cleanup.policy", "compact")], &[]);
        let edits = [("cleanup.policy".into(), Edit::Append("compact".into()))];
        let edited = settings.edit(Level::Topic, Overrides::new(), &edits);
        assert_eq!(edited, Ok(overrides(&[("cleanup.policy", "compact")])));
    }

    #[test]
    fn compaction_lags_are_compared_across_layers() {
        let settings = settings(&[("log.cleaner.max.compaction.lag.ms", "5")], &[], &[]);
        for (level, key) in [
            (Level::Topic, "min.compaction.lag.ms"),
            (Level::Broker, "log.cleaner.min.compaction.lag.ms"),
            (Level::Cluster, "log.cleaner.min.compaction.lag.ms"),
        ] {
            let values = if level == Level::Broker { settings.broker.clone() } else { Overrides::new() };
            let edit =
                |lag: &str| settings.edit(level, values.clone(), &[(key.into(), Edit::Set(lag.into()))]);
            assert_eq!((edit("5").is_ok(), edit("6").is_ok()), (true, false), "{level:?}");
        }
    }

    #[test]
    fn a_cordon_is_set_for_one_broker_at_a_time() {
        assert_eq!(
            set(Level::Broker, "cordoned.log.dirs", "*"),
            Ok(overrides(&[("cordoned.log.dirs", "*")]))
        );
        assert!(matches!(set(Level::Cluster, "cordoned.log.dirs", "*"), Err(BadEdit::InvalidRequest(_))));
    }

    #[test]
    fn a_large_topic_can_list_its_throttled_replicas() {
        let list = |count| (0..count).map(|index| format!("{index}:1")).collect::<Vec<_>>().join(",");
        assert!(set(Level::Topic, "leader.replication.throttled.replicas", &list(3000)).is_ok());
        assert!(set(Level::Topic, "leader.replication.throttled.replicas", &list(9000)).is_err());
    }

    #[test]
    fn overrides_that_do_nothing_say_so() {
        assert_eq!(Level::Topic.why_ignored("compression.type", "producer"), None);
        assert!(Level::Topic.why_ignored("compression.type", "zstd").is_some());
        assert!(Level::Broker.why_ignored("replica.alter.log.dirs.io.max.bytes.per.second", "1").is_some());
        assert!(Level::Cluster.why_ignored("log.flush.interval.messages", "1").is_some());
    }
}
