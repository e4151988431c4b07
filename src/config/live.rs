//! The settings in force on a running broker: those it started with, under those that clients have set.

use std::collections::BTreeMap;

use super::broker::BrokerConfig;
use super::layers::{Layers, Source};
use super::setting::Setting;
use super::table;
use super::topic::TopicConfig;

/// The keys that one place sets, with their values.
pub type Overrides = BTreeMap<String, String>;

pub static NO_OVERRIDES: Overrides = Overrides::new();

/// What topics inherit, strongest first.
#[derive(Clone, Copy)]
pub struct Settings<'a> {
    /// Set by clients for this broker.
    pub broker: &'a Overrides,
    /// Set by clients for every broker.
    pub cluster: &'a Overrides,
    pub fixed: &'a BrokerConfig,
}

impl<'a> Settings<'a> {
    pub fn topic_config(self, overrides: &Overrides) -> TopicConfig {
        TopicConfig::resolve(&Layers(&self.under(overrides)))
    }

    /// Bytes a second, and never 0.
    pub fn leader_throttle(self) -> Option<u64> {
        self.rate(&table::LEADER_THROTTLE)
    }

    /// Bytes a second, and never 0.
    pub fn follower_throttle(self) -> Option<u64> {
        self.rate(&table::FOLLOWER_THROTTLE)
    }

    /// Whether the broker is to get no new replicas.
    pub fn is_cordoned(self) -> bool {
        !Layers(&[(Source::DynamicBroker, self.broker)]).get::<String>(&table::CORDONED_DIRS).is_empty()
    }

    fn rate(self, setting: &Setting) -> Option<u64> {
        let rate: i64 = Layers(&self.under(&NO_OVERRIDES)).get(setting);
        (rate < i64::MAX).then_some(rate.max(1) as u64)
    }

    pub(super) fn under(self, topic: &'a Overrides) -> [(Source, &'a Overrides); 4] {
        [
            (Source::Topic, topic),
            (Source::DynamicBroker, self.broker),
            (Source::DynamicCluster, self.cluster),
            (Source::StaticBroker, &self.fixed.values),
        ]
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    type Pairs<'a> = &'a [(&'a str, &'a str)];

    pub fn overrides(pairs: Pairs<'_>) -> Overrides {
        pairs.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect()
    }

    pub fn settings(broker: Pairs<'_>, cluster: Pairs<'_>, fixed: Pairs<'_>) -> Settings<'static> {
        let [broker, cluster] = [broker, cluster].map(|pairs| &*Box::leak(Box::new(overrides(pairs))));
        let fixed = BrokerConfig { values: overrides(fixed), ..BrokerConfig::default() };
        Settings { broker, cluster, fixed: Box::leak(Box::new(fixed)) }
    }

    #[test]
    fn each_layer_beats_those_below_it_and_finer_units_beat_coarser() {
        let fixed = [("log.retention.hours", "1"), ("log.retention.minutes", "2")];
        let (broker, cluster) = ([("log.retention.ms", "6")], [("log.retention.ms", "7")]);
        let retention = |topic, broker, cluster| {
            settings(broker, cluster, &fixed).topic_config(&overrides(topic)).retention_ms
        };
        assert_eq!(retention(&[("retention.ms", "5")], &broker, &cluster), Some(5));
        assert_eq!(retention(&[], &broker, &cluster), Some(6));
        assert_eq!(retention(&[], &[], &cluster), Some(7));
        assert_eq!(retention(&[], &[], &[]), Some(120_000));
    }

    #[test]
    fn throttles_and_cordons_are_off_until_set() {
        let state = |s: Settings<'_>| (s.leader_throttle(), s.follower_throttle(), s.is_cordoned());
        assert_eq!(state(settings(&[("cordoned.log.dirs", "")], &[], &[])), (None, None, false));
        let broker = [("leader.replication.throttled.rate", "5"), ("cordoned.log.dirs", "/data")];
        let cluster = [("follower.replication.throttled.rate", "0")];
        assert_eq!(state(settings(&broker, &cluster, &[])), (Some(5), Some(1), true));
    }

    #[test]
    fn minus_one_is_no_limit_in_any_unit() {
        let settings = settings(&[], &[], &[("log.retention.hours", "-1")]);
        assert_eq!(settings.topic_config(&NO_OVERRIDES).retention_ms, None);
    }

    #[test]
    fn an_unreadable_stored_override_is_passed_over() {
        let stored = overrides(&[("segment.bytes", "huge"), ("future.key", "1"), ("log.retention.ms", "1")]);
        assert_eq!(settings(&[], &[], &[]).topic_config(&stored), TopicConfig::default());
    }
}
