//! Keys outside the settings table: telling one of Kafka's from a mistake, and guessing what was meant.

use super::table;

/// Families whose members are named by a plugin or a vendor, and so cannot be listed.
const OPEN_PREFIXES: [&str; 6] = [
    "config.providers.",
    "confluent.",
    "kafka.csv.metrics.",
    "rlmm.config.",
    "rsm.config.",
    "zookeeper.ssl.",
];

/// Longer than any real key. It bounds the cost of comparing.
const KEY_MAX_BYTES: usize = 100;

fn kafka_keys() -> impl Iterator<Item = &'static str> {
    include_str!("kafka_keys.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#'))
}

fn known_keys() -> impl Iterator<Item = &'static str> {
    table::ALL.iter().flat_map(|setting| setting.broker_keys()).map(|alias| alias.key).chain(kafka_keys())
}

/// Whether a Kafka broker would read this key, which is not in the table.
pub(super) fn is_kafkas(key: &str) -> bool {
    // A listener's name, and perhaps a SASL mechanism, come between the prefix and an ordinary key.
    if let Some(rest) = key.strip_prefix("listener.name.") {
        return known_keys().any(|known| rest.strip_suffix(known).is_some_and(|head| head.ends_with('.')));
    }
    kafka_keys().any(|known| known == key) || OPEN_PREFIXES.iter().any(|prefix| key.starts_with(prefix))
}

/// The broker key that an unknown one most likely stands for, if any is close.
pub(super) fn nearest(key: &str) -> Option<&'static str> {
    if key.len() > KEY_MAX_BYTES {
        return None;
    }
    // Container images spell keys as KAFKA_NUM_PARTITIONS.
    let key = key.strip_prefix("KAFKA_").unwrap_or(key).to_ascii_lowercase().replace(['_', '-'], ".");
    if let Some(inherited) = table::by_topic_key(&key).and_then(|setting| setting.broker_key) {
        return Some(inherited);
    }
    let distance_max = key.len() / 3;
    known_keys()
        .filter(|known| known.len().abs_diff(key.len()) <= distance_max)
        .map(|known| (strsim::osa_distance(&key, known), known))
        .min_by_key(|&(distance, _)| distance)
        .filter(|&(distance, _)| distance <= distance_max)
        .map(|(_, known)| known)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_key_is_both_in_the_table_and_listed_as_unread() {
        let both: Vec<_> = kafka_keys().filter(|key| table::by_broker_key(key).is_some()).collect();
        assert!(both.is_empty(), "remove from kafka_keys.txt: {both:?}");
    }

    #[test]
    fn listener_forms_of_known_keys_are_kafkas() {
        assert!(is_kafkas("listener.name.internal.ssl.keystore.location"));
        assert!(is_kafkas("listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config"));
        assert!(!is_kafkas("listener.name.internal.ssl.keystroe.location"));
    }

    #[test]
    fn only_close_names_are_suggested() {
        assert_eq!(nearest("num.partitons"), Some("num.partitions"));
        assert_eq!(nearest("KAFKA_NODE_ID"), Some("node.id"));
        assert_eq!(nearest("max.message.bytes"), Some("message.max.bytes"));
        assert_eq!(nearest("favourite.colour"), None);
    }
}
