//! `weirlog group reset`: works out every new offset first, and then commits them in one request.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use clap::ArgGroup;
use serde::Serialize;
use serde_json::json;

use crate::cli::output::{Table, listed, note, print, print_json, warn};
use crate::cli::remote::Cluster;
use crate::cli::values::{name, topic_name};
use crate::client::{Edge, Error, GroupOffsets};
use crate::types::Offset;

#[derive(clap::Args)]
#[command(group = ArgGroup::new("scope").required(true), group = ArgGroup::new("target").required(true))]
pub struct Args {
    /// The group's id
    #[arg(value_parser = name)]
    group: String,
    /// A topic, or some of its partitions as in cities:0,2. May be repeated
    #[arg(long, short, group = "scope", value_name = "TOPIC[:N,...]", value_parser = selection)]
    topic: Vec<(String, Vec<i32>)>,
    /// Every partition in which the group has an offset
    #[arg(long, group = "scope")]
    all_topics: bool,
    /// To the oldest message
    #[arg(long, group = "target")]
    to_earliest: bool,
    /// Past the newest message
    #[arg(long, group = "target")]
    to_latest: bool,
    /// To this offset
    #[arg(long, group = "target", value_name = "N", value_parser = clap::value_parser!(i64).range(0..))]
    to_offset: Option<i64>,
    /// To the first message at or after a time: UTC, milliseconds since 1970, or as in '2h ago'
    #[arg(long, group = "target", value_name = "TIME", value_parser = timestamp)]
    to_time: Option<i64>,
    /// Forward by so many offsets, or back if negative
    #[arg(long, group = "target", value_name = "N")]
    shift_by: Option<i64>,
    /// Show the new offsets, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Serialize)]
struct Move {
    topic: String,
    partition: i32,
    old_offset: Option<i64>,
    new_offset: i64,
}

pub async fn run(cluster: &mut Cluster, args: Args, json: bool) -> Result<()> {
    let group = &args.group;
    match cluster.group(group).await? {
        Some(found) if !found.members.is_empty() => return Err(Error::ActiveGroup(group.clone()).into()),
        Some(_) => {}
        None if args.all_topics => return Err(Error::NoGroup(group.clone()).into()),
        None => warn(&format!("group {group} does not exist yet; a reset creates it")),
    }
    let committed = cluster.committed(group).await?;
    let mut moves = Vec::new();
    for (topic, partitions) in scope(cluster, &args, &committed).await? {
        moves.extend(plan(cluster, &args, &topic, &Vec::from_iter(partitions), &committed).await?);
    }
    ensure!(!moves.is_empty(), "group {group} has no offsets. Name a topic with --topic");
    if !args.dry_run {
        let mut offsets = GroupOffsets::new();
        for Move { topic, partition, new_offset, .. } in &moves {
            offsets.entry(topic.clone()).or_default().insert(*partition, Offset(*new_offset));
        }
        cluster.set_offsets(group, &offsets).await?;
    }
    if json {
        return print_json(&json!({ "group": group, "dry_run": args.dry_run, "partitions": moves }));
    }
    let mut table = Table::new(&["TOPIC", "PARTITION", "OLD-OFFSET", "NEW-OFFSET"]);
    moves
        .iter()
        .for_each(|row| table.row(&[&row.topic, &row.partition, &listed(row.old_offset), &row.new_offset]));
    print(table)?;
    if args.dry_run {
        note("This was a dry run. Nothing was changed.");
    }
    Ok(())
}

/// The partitions to move, by topic.
async fn scope(
    cluster: &mut Cluster,
    args: &Args,
    committed: &GroupOffsets,
) -> Result<BTreeMap<String, BTreeSet<i32>>> {
    if args.all_topics {
        return Ok(committed
            .iter()
            .map(|(topic, offsets)| (topic.clone(), offsets.keys().copied().collect()))
            .collect());
    }
    let mut scope = BTreeMap::<_, BTreeSet<_>>::new();
    for (name, named) in &args.topic {
        let partitions =
            if named.is_empty() { cluster.find_topic(name).await?.indexes() } else { named.clone() };
        scope.entry(name.clone()).or_default().extend(partitions);
    }
    Ok(scope)
}

async fn plan(
    cluster: &mut Cluster,
    args: &Args,
    name: &str,
    partitions: &[i32],
    committed: &GroupOffsets,
) -> Result<Vec<Move>> {
    let mut topic = cluster.find_topic(name).await?;
    partitions.iter().try_for_each(|&partition| topic.check_partition(partition))?;
    let mut edge = async |edge| cluster.offsets(&mut topic, Some(partitions), edge).await;
    // The ends come before the search by time, so that a message which arrives in between is not passed over.
    let (starts, ends) = (edge(Edge::Earliest).await?, edge(Edge::Latest).await?);
    let found = match args.to_time {
        Some(ms) => edge(Edge::Time(ms)).await?,
        None => BTreeMap::new(),
    };
    let plan = |&partition: &i32| {
        let (start, end) = (starts[&partition], ends[&partition]);
        let old = committed.get(name).and_then(|offsets| offsets.get(&partition)).copied();
        let wanted = match (args.to_offset, args.shift_by) {
            (Some(offset), _) => Offset(offset),
            (_, Some(shift)) => {
                old.with_context(|| {
                    format!("the group has no offset to shift in partition {partition} of topic {name}")
                })? + shift
            }
            _ if args.to_earliest => start,
            _ if args.to_latest => end,
            _ => {
                if found[&partition] < Offset(0) {
                    end
                } else {
                    found[&partition].min(end)
                }
            }
        };
        let new = wanted.min(end).max(start);
        if new != wanted {
            warn(&format!(
                "partition {partition} of topic {name} runs from {start} to {end}, so {wanted} becomes {new}"
            ));
        }
        Ok(Move { topic: name.to_owned(), partition, old_offset: old.map(|old| old.0), new_offset: new.0 })
    };
    partitions.iter().map(plan).collect()
}

/// No partitions means all.
fn selection(text: &str) -> Result<(String, Vec<i32>), String> {
    let Some((topic, list)) = text.split_once(':') else { return Ok((topic_name(text)?, Vec::new())) };
    let partitions = list.split(',').map(|number| number.parse().ok().filter(|&partition| partition >= 0));
    let partitions =
        partitions.collect::<Option<_>>().ok_or("expected partitions after the colon, as in cities:0,2")?;
    Ok((topic_name(topic)?, partitions))
}

/// Early 1973. A smaller number is seconds or a date such as 20260131, and would rewind to the start.
const LIKELY_MS_MIN: i64 = 100_000_000_000;

/// Milliseconds since 1970, never negative: ListOffsets gives those values other meanings.
fn timestamp(text: &str) -> Result<i64, &'static str> {
    let since_1970 =
        |time: SystemTime| time.duration_since(SystemTime::UNIX_EPOCH).ok()?.as_millis().try_into().ok();
    let ms = match text.strip_suffix("ago") {
        Some(age) => humantime::parse_duration(age)
            .ok()
            .and_then(|age| since_1970(SystemTime::now().checked_sub(age)?)),
        // The parser would silently drop a zone that follows a fraction of a second.
        None if text.trim_end_matches("+00:00").contains('+') => None,
        None => text.parse().ok().filter(|&ms| ms == 0 || ms >= LIKELY_MS_MIN).or_else(|| {
            let time = humantime::parse_rfc3339_weak(text)
                .or_else(|_| humantime::parse_rfc3339(&format!("{text}T00:00:00Z")));
            since_1970(time.ok()?)
        }),
    };
    ms.filter(|&ms| ms >= 0).ok_or("expected a UTC time such as 2026-01-31T08:00:00Z, milliseconds since 1970, or an age such as '2h ago'")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_utc_a_count_of_milliseconds_or_an_age() {
        for text in ["1970-01-02", "1970-01-02T00:00:00Z", "1970-01-02 00:00:00.000"] {
            assert_eq!(timestamp(text), Ok(86_400_000), "{text}");
        }
        assert_eq!(timestamp("1769846400000"), timestamp("2026-01-31T08:00:00Z"));
        assert!(timestamp("2h ago").unwrap() < timestamp("1h ago").unwrap());
        for text in [
            "-2",
            "1769846400",
            "20260131",
            "2h",
            "1000years ago",
            "1970-01-02T00:00:00+02:00",
            "1970-01-02T00:00:00.5+02:00",
            "1970-01-02T00:00:00.5-02:00",
        ] {
            assert!(timestamp(text).is_err(), "{text}");
        }
    }
}
