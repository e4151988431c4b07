//! Builds the broker's configuration from its sources, and says what became of every key: it is applied,
//! named in the notice, warned about, or the reason not to start.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::broker::BrokerConfig;
use super::endpoint::Endpoint;
use super::entries::{Entries, Entry};
use super::error::{ConfigError, Origin, printable};
use super::setting::{Effect, Scope};
use super::value::{Kind, items};
use super::{doubts, keys, listeners, membership, refusals, security, table};

/// Enough to fix by hand. More means that the file is not a broker's configuration.
const UNKNOWN_WARNINGS_MAX: usize = 20;
const DATA_DIRS_MAX: usize = 64;

/// What the command line gave. Flags beat overrides, which beat the file.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    pub file: Option<PathBuf>,
    /// Each is `KEY=VALUE`.
    pub overrides: Vec<String>,
    pub data_dir: Option<PathBuf>,
    /// Replaces the listeners for clients, and what the file advertises for them.
    pub listen: Option<Endpoint>,
    pub admin_listen: Option<Endpoint>,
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
    let written = listeners::for_controller(&entries).ok().flatten();
    if sources.listen.is_some() {
        listeners::check_replaceable(&entries)?;
        listeners::unadvertise_clients(&mut entries);
    }
    entries.overlay(Entries::from_overrides(&sources.overrides)?);
    if sources.listen.is_some() {
        listeners::check_replaceable(&entries)?;
    }
    apply_flags(&mut entries, sources);

    refusals::check_security(&entries)?;
    let Sorted { values, mut ignored, unknown } = sort(&entries)?;
    check_combinations(&entries)?;
    let mut config = BrokerConfig::resolve(values, Vec::new());
    check_session_timeouts(&entries, &config)?;
    let joined = membership::resolve(&entries, sources.listen.as_ref(), written, &mut config)?;
    if let Some(data_dir) = &sources.data_dir {
        config.data_dir.clone_from(data_dir);
        config.values.insert("log.dirs".into(), data_dir.to_string_lossy().into());
    }
    if let Some(listen) = &sources.listen {
        let controller = config.cluster.controller_listener.as_ref();
        let controller = controller.map(|it| format!(",{}://{}", it.name, it.bind)).unwrap_or_default();
        config.values.insert("listeners".into(), format!("PLAINTEXT://{listen}{controller}"));
    }

    let mut warnings = unknown_warnings(&unknown);
    let used = security::resolve(&entries, &mut config, &mut warnings)?;
    ignored.retain(|entry| !used.contains(&entry.key));
    let notices = joined.into_iter().chain(notice(&ignored)).collect();
    warnings.extend(doubts::about(&entries, &config));
    Ok(Loaded { config, notices, warnings })
}

fn apply_flags(entries: &mut Entries, sources: &Sources) {
    if let Some(address) = &sources.admin_listen {
        entries.set("weirlog.admin.listen", &address.to_string(), Origin::Flag("--admin-listen"));
    }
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
            Some(setting) if setting.scope == Scope::RunningBroker => sorted.ignored.push(entry),
            Some(setting) => {
                if entries.check(entry, setting)? != Effect::Applied || setting.is_for_security {
                    sorted.ignored.push(entry);
                }
                let value = if matches!(setting.kind, Kind::Password) { "" } else { &entry.value };
                sorted.values.insert(entry.key.clone(), value.to_owned());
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

/// The rules that a type and its bounds cannot express.
fn check_combinations(entries: &Entries) -> Result<(), ConfigError> {
    let id = |key| entries.get(key).and_then(|entry| Some((entry, entry.number().filter(|id| *id >= 0)?)));
    if let Some(((_, node_id), (entry, broker_id))) = id("node.id").zip(id("broker.id"))
        && node_id != broker_id
    {
        return Err(entry.error(format!("node.id is {node_id}; set only one of the two, or make them equal")));
    }
    if let Some(entry) = entries.deciding(&table::DATA_DIRS)
        && !(1..=DATA_DIRS_MAX).contains(&items(&entry.value).count())
    {
        return Err(entry.error(format!("expected 1 to {DATA_DIRS_MAX} directories")));
    }
    if let Some(entry) = entries.deciding(&table::ADMIN_LISTEN).filter(|entry| !entry.value.is_empty()) {
        entry.value.parse::<Endpoint>().map_err(|problem| entry.error(problem))?;
    }
    // Kafka refuses it too: whoever meant "no limit" would lose every topic's data.
    if let Some(entry) = entries.deciding(&table::RETENTION_MS)
        && entry.number() == Some(0)
    {
        return Err(entry.error("expected at least 1, or -1 for no limit"));
    }
    if let Some((min, max)) =
        entries.deciding(&table::COMPACTION_LAG_MIN_MS).zip(entries.deciding(&table::COMPACTION_LAG_MAX_MS))
        && min.number() > max.number()
    {
        return Err(min.error(format!("expected no more than {}", max.key)));
    }
    Ok(())
}

fn check_session_timeouts(entries: &Entries, config: &BrokerConfig) -> Result<(), ConfigError> {
    let (min, max) = (config.groups.session_timeout_min, config.groups.session_timeout_max);
    let given =
        entries.deciding(&table::SESSION_TIMEOUT_MAX_MS).or(entries.deciding(&table::SESSION_TIMEOUT_MIN_MS));
    match given.filter(|_| min > max) {
        Some(entry) => {
            Err(entry.error(format!("no session timeout is both at least {min:?} and at most {max:?}")))
        }
        None => Ok(()),
    }
}

fn notice(ignored: &[&Entry]) -> Option<String> {
    let keys: Vec<_> = ignored.iter().map(|entry| printable(&entry.key)).collect();
    (!keys.is_empty()).then(|| format!("these Kafka settings have no effect here: {}", keys.join(", ")))
}

fn unknown_warnings(unknown: &[&Entry]) -> Vec<String> {
    let (named, rest) = unknown.split_at(unknown.len().min(UNKNOWN_WARNINGS_MAX));
    let warning = |entry: &&Entry| {
        let hint = keys::nearest(&entry.key).map(|key| format!("; did you mean {key}?")).unwrap_or_default();
        if hint.is_empty() && !entry.looks_like_a_setting() {
            return format!(
                "{}: a line that is no setting is ignored; does the one before lack a `\\`?",
                entry.origin
            );
        }
        format!("{}: unknown setting \"{}\" is ignored{hint}", entry.origin, printable(&entry.key))
    };
    let more = (!rest.is_empty()).then(|| format!("{} more unknown settings are ignored", rest.len()));
    named.iter().map(warning).chain(more).collect()
}
