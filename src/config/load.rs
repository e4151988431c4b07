//! Builds the broker's configuration from its sources, and says what became of every key: it is applied,
//! named in the notice, warned about, or the reason not to start.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::broker::{BrokerConfig, PARTITIONS_PER_REQUEST_MAX};
use super::endpoint::Endpoint;
use super::entries::{Entries, Entry};
use super::error::{ConfigError, Origin, printable};
use super::setting::{Effect, Setting};
use super::value::items;
use super::{keys, listeners, refusals, table};

/// Enough to fix by hand. More means that the file is not a broker's configuration.
const UNKNOWN_WARNINGS_MAX: usize = 20;

const QUOTES: [char; 2] = ['"', '\''];

/// What the command line gave. Flags beat overrides, which beat the file.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    pub file: Option<PathBuf>,
    /// Each is `KEY=VALUE`.
    pub overrides: Vec<String>,
    pub data_dir: Option<PathBuf>,
    /// Replaces `listeners`, and the file's `advertised.listeners`.
    pub listen: Option<Endpoint>,
    pub shards: Option<usize>,
    pub cpus: Option<Vec<usize>>,
}

#[derive(Clone, Debug)]
pub struct Loaded {
    pub config: BrokerConfig,
    /// What was understood and does nothing here.
    pub notices: Vec<String>,
    /// What is probably a mistake.
    pub warnings: Vec<String>,
}

pub fn load(sources: &Sources) -> Result<Loaded, ConfigError> {
    let mut entries = sources.file.as_deref().map(Entries::from_file).transpose()?.unwrap_or_default();
    // Taken first, so that replacing the file's listeners does not make its own quorum look foreign.
    let mut controller = listeners::controller_endpoints(&entries);
    if sources.listen.is_some() {
        entries.unset(&table::ADVERTISED_LISTENERS);
    }
    entries.overlay(Entries::from_overrides(&sources.overrides)?);
    apply_flags(&mut entries, sources);
    controller.extend(listeners::controller_endpoints(&entries));

    refusals::check_security(&entries)?;
    let Sorted { values, ignored, unknown } = sort(&entries)?;
    check_combinations(&entries)?;
    let mut config = BrokerConfig::resolve(values, Vec::new());
    refusals::check_alone(&entries, config.node_id, &controller)?;
    config.listeners = listeners::for_clients(&entries, sources.listen.as_ref())?;
    if let Some(data_dir) = &sources.data_dir {
        config.data_dir.clone_from(data_dir);
        config.values.insert("log.dirs".into(), data_dir.to_string_lossy().into());
    }
    if let Some(listen) = &sources.listen {
        config.values.insert("listeners".into(), format!("PLAINTEXT://{listen}"));
    }

    let notices = notice(&ignored, &controller).into_iter().collect();
    let mut warnings = unknown_warnings(&unknown);
    warnings.extend(doubts(&entries, &config));
    Ok(Loaded { config, notices, warnings })
}

fn apply_flags(entries: &mut Entries, sources: &Sources) {
    if let Some(shards) = sources.shards {
        entries.set("weirlog.shards", &shards.to_string(), Origin::Flag("--shards"));
    }
    if let Some(cpus) = &sources.cpus {
        let cpus: Vec<_> = cpus.iter().map(usize::to_string).collect();
        entries.set("weirlog.cpus", &cpus.join(","), Origin::Flag("--cpus"));
    }
    // A path may hold commas or bytes that are not text, so it bypasses the entries.
    if sources.data_dir.is_some() {
        entries.unset(&table::DATA_DIRS);
    }
}

#[derive(Default)]
struct Sorted<'a> {
    /// The keys in the table, with valid values.
    values: BTreeMap<String, String>,
    ignored: Vec<&'a Entry>,
    unknown: Vec<&'a Entry>,
}

fn sort(entries: &Entries) -> Result<Sorted<'_>, ConfigError> {
    let mut sorted = Sorted::default();
    for entry in entries.iter() {
        match table::by_broker_key(&entry.key) {
            Some(setting) => {
                if check(entries, entry, setting)? != Effect::Applied {
                    sorted.ignored.push(entry);
                }
                sorted.values.insert(entry.key.clone(), entry.value.clone());
            }
            None if keys::is_kafkas(&entry.key) => sorted.ignored.push(entry),
            None => sorted.unknown.push(entry),
        }
    }
    // -1 means unset, so it must not hide a `broker.id`.
    if sorted.values.get("node.id").is_some_and(|id| id == "-1") {
        sorted.values.remove("node.id");
    }
    Ok(sorted)
}

fn check(entries: &Entries, entry: &Entry, setting: &Setting) -> Result<Effect, ConfigError> {
    if entry.value.contains("${") && entries.get("config.providers").is_some() {
        return Err(entry.error("weirlog does not run config providers; write the value itself"));
    }
    setting.check(&entry.value).map_err(|_| {
        let hint = match &entry.value {
            value if value.starts_with(QUOTES) => " (without quotes)",
            value if value.contains('#') => " (a comment needs a line of its own)",
            _ => "",
        };
        entry.error(format!("expected {}{hint}", setting.kind.accepts()))
    })
}

/// The rules that a type and its bounds cannot express.
fn check_combinations(entries: &Entries) -> Result<(), ConfigError> {
    let id = |key| entries.get(key).and_then(|entry| Some((entry, number(entry).filter(|id| *id >= 0)?)));
    if let Some(((_, node_id), (entry, broker_id))) = id("node.id").zip(id("broker.id"))
        && node_id != broker_id
    {
        return Err(entry.error(format!("node.id is {node_id}; set only one of the two, or make them equal")));
    }
    if let Some(entry) = entries.deciding(&table::DATA_DIRS)
        && items(&entry.value).count() != 1
    {
        return Err(entry.error("expected exactly one directory"));
    }
    // Kafka refuses it too: whoever meant "no limit" would lose every topic's data.
    if let Some(entry) = entries.deciding(&table::RETENTION_MS)
        && number(entry) == Some(0)
    {
        return Err(entry.error("expected at least 1, or -1 for no limit"));
    }
    if let Some((min, max)) =
        entries.deciding(&table::COMPACTION_LAG_MIN_MS).zip(entries.deciding(&table::COMPACTION_LAG_MAX_MS))
        && number(min) > number(max)
    {
        return Err(min.error(format!("expected no more than {}", max.key)));
    }
    Ok(())
}

fn number(entry: &Entry) -> Option<i64> {
    entry.value.parse().ok()
}

fn notice(ignored: &[&Entry], controller: &[Endpoint]) -> Option<String> {
    let keys: Vec<_> = ignored.iter().map(|entry| printable(&entry.key)).collect();
    let controller = if controller.is_empty() {
        ""
    } else {
        "this is a lone broker, so no controller listener is opened; "
    };
    (!keys.is_empty())
        .then(|| format!("{controller}these Kafka settings have no effect here: {}", keys.join(", ")))
}

fn unknown_warnings(unknown: &[&Entry]) -> Vec<String> {
    let (named, rest) = unknown.split_at(unknown.len().min(UNKNOWN_WARNINGS_MAX));
    let warning = |entry: &&Entry| {
        let hint = keys::nearest(&entry.key).map(|key| format!("; did you mean {key}?")).unwrap_or_default();
        format!("{}: unknown setting \"{}\" is ignored{hint}", entry.origin, printable(&entry.key))
    };
    let more = (!rest.is_empty()).then(|| format!("{} more unknown settings are ignored", rest.len()));
    named.iter().map(warning).chain(more).collect()
}

/// Warnings about values that are valid and unlikely to do what was meant.
fn doubts(entries: &Entries, config: &BrokerConfig) -> Vec<String> {
    let mut warnings = Vec::new();
    let mut warn = |setting, applies: &dyn Fn(&Entry) -> bool, problem| {
        warnings.extend(
            entries.deciding(setting).filter(|entry| applies(entry)).map(|entry| entry.warning(problem)),
        );
    };
    let decorated = |entry: &Entry| entry.value.starts_with(QUOTES) || entry.value.contains(" #");
    for setting in [&table::DATA_DIRS, &table::RACK] {
        warn(setting, &decorated, "quotes and a trailing comment are part of the value");
    }
    warn(
        &table::DATA_DIRS,
        &|entry| entry.value.starts_with('~'),
        "`~` is a name here, not a home directory",
    );
    warn(
        &table::NUM_PARTITIONS,
        &|entry| number(entry) > Some(PARTITIONS_PER_REQUEST_MAX as i64),
        "one request may create 10000 partitions, so topics that rely on this cannot be created",
    );

    let several = |entry: &Entry| number(entry) > Some(1);
    warn(
        &table::REPLICATION_FACTOR,
        &several,
        "there is one broker, so topics that rely on this cannot be created",
    );

    // Kafka's default is every interface, so a file written for it may have no `listeners`.
    let unreachable = entries.deciding(&table::LISTENERS).is_none()
        && config.listeners.iter().any(|listener| {
            listener.bind.is_loopback()
                && listener.advertised.as_ref().is_some_and(|address| !address.is_loopback())
        });
    warn(
        &table::ADVERTISED_LISTENERS,
        &|_| unreachable,
        "the broker listens only on loopback; set listeners to accept clients from other machines",
    );
    warnings
}
