//! Settings as DescribeConfigs reports them. Kafka's tools print sources and synonyms, so both follow Kafka.

use super::layers::{Layers, Source, Synonym};
use super::live::{NO_OVERRIDES, Overrides, Settings};
use super::setting::{Alias, Setting};
use super::table;
use super::value::{Value, ValueType};

#[derive(Clone, Debug)]
pub struct Described {
    pub name: &'static str,
    pub value: Option<String>,
    pub value_type: ValueType,
    pub read_only: bool,
    /// The places that give it a value, strongest first.
    pub synonyms: Vec<Synonym>,
    setting: &'static Setting,
}

impl Described {
    pub fn source(&self) -> Source {
        self.synonyms.first().map_or(Source::Default, |synonym| synonym.source)
    }

    pub fn is_sensitive(&self) -> bool {
        self.value_type == ValueType::Password
    }

    pub fn documentation(&self) -> String {
        self.setting.documentation()
    }
}

impl Settings<'_> {
    /// Every topic key, in order of name.
    pub fn describe_topic(self, overrides: &Overrides) -> Vec<Described> {
        let layers = Layers(&self.under(overrides));
        let describe = |&setting: &&'static Setting| {
            let name = setting.topic_key?;
            let mut synonyms = layers.synonyms(setting);
            let own = synonyms.iter().take_while(|synonym| synonym.source == Source::Topic).count();
            let inherited = starting_at(setting.broker_key, synonyms.split_off(own));
            synonyms.extend(inherited);
            let (value, value_type) =
                (layers.value(setting).map(Value::into_text), setting.kind.value_type());
            Some(Described { name, value, value_type, read_only: false, synonyms, setting })
        };
        by_name(table::ALL.iter().filter_map(describe))
    }

    /// Every broker key, in order of name.
    pub fn describe_broker(self, node_id: i32) -> Vec<Described> {
        let mut layers = self.under(&NO_OVERRIDES).to_vec();
        // The id may have come from the data directory, and from no key.
        let id = table::NODE_ID.broker_keys().map(|alias| (alias.key.to_owned(), node_id.to_string()));
        let fixed = self.fixed.values.clone().into_iter().chain(id).collect();
        layers.retain(|(source, _)| *source != Source::StaticBroker);
        layers.push((Source::StaticBroker, &fixed));
        by_name(broker_keys(&Layers(&layers)))
    }

    /// Only the keys that clients have set for every broker.
    pub fn describe_cluster(self) -> Vec<Described> {
        let mut described = by_name(broker_keys(&Layers(&[(Source::DynamicCluster, self.cluster)])));
        described.retain(|entry| entry.source() == Source::DynamicCluster);
        described.iter_mut().for_each(|entry| entry.synonyms.truncate(1));
        described
    }
}

fn broker_keys(layers: &Layers<'_>) -> impl Iterator<Item = Described> {
    let describe = |setting: &'static Setting, Alias { key, scale }| {
        let mut synonyms = starting_at(Some(key), layers.synonyms(setting));
        synonyms.retain(|synonym| setting.topic_key.is_some() || synonym.name == key);
        Described {
            name: key,
            value: synonyms.first().map(|synonym| synonym.value.clone()),
            value_type: if scale == 1 { setting.kind.value_type() } else { ValueType::Int },
            read_only: setting.dynamic_key() != Some(key),
            synonyms,
            setting,
        }
    };
    table::ALL.iter().flat_map(move |setting| setting.broker_keys().map(move |key| describe(setting, key)))
}

/// Kafka lists synonyms from the first place that sets `key` itself. So a retention that only
/// `log.retention.hours` sets has none, and counts as a default.
fn starting_at(key: Option<&str>, synonyms: Vec<Synonym>) -> Vec<Synonym> {
    synonyms.into_iter().skip_while(|synonym| Some(synonym.name) != key).collect()
}

fn by_name(entries: impl Iterator<Item = Described>) -> Vec<Described> {
    let mut entries: Vec<_> = entries.collect();
    entries.sort_by_key(|entry| entry.name);
    entries
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::live::tests::{overrides, settings};

    fn shown(described: &[Described], name: &str) -> String {
        let entry = described.iter().find(|entry| entry.name == name).unwrap();
        let synonyms = entry.synonyms.iter().map(|s| format!(" {}:{}={}", s.source as i8, s.name, s.value));
        format!("{}{}", entry.value.as_deref().unwrap_or("null"), synonyms.collect::<String>())
    }

    #[test]
    fn synonyms_are_those_that_kafka_lists() {
        let settings =
            settings(&[("log.retention.ms", "6")], &[("log.retention.ms", "7")], &[("log.roll.hours", "5")]);
        let topic = settings.describe_topic(&overrides(&[("preallocate", "TRUE")]));
        let retention = "6 2:log.retention.ms=6 3:log.retention.ms=7 5:log.retention.hours=168";
        assert_eq!(shown(&topic, "retention.ms"), retention);
        assert_eq!(shown(&topic, "preallocate"), "true 1:preallocate=true 5:log.preallocate=false");
        assert_eq!(shown(&topic, "segment.ms"), "18000000");
        assert_eq!(shown(&topic, "flush.ms"), "9223372036854775807");
        assert_eq!(shown(&topic, "remote.storage.enable"), "false");
        assert!(topic.iter().all(|entry| entry.value.is_some() || entry.name == "min.insync.replicas"));

        let broker = settings.describe_broker(3);
        assert_eq!(shown(&broker, "log.retention.ms"), retention);
        assert_eq!(shown(&broker, "log.roll.ms"), "null");
        assert_eq!(shown(&broker, "log.roll.hours"), "5 4:log.roll.hours=5 5:log.roll.hours=168");
        assert_eq!(shown(&broker, "node.id"), "3 4:node.id=3");

        let cluster = settings.describe_cluster();
        assert_eq!((cluster.len(), &*shown(&cluster, "log.retention.ms")), (1, "7 3:log.retention.ms=7"));
    }
}
