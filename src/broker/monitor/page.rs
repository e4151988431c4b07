//! Every metric's name and meaning. `docs/metrics.md` lists them, and a name that has been released stays.

use std::collections::BTreeMap;
use std::fs;
use std::time::SystemTime;

use kafka_protocol::messages::ApiKey;

use super::lag::Lags;
use super::sample::Sample;
use crate::broker::node::Node;
use crate::cluster::{Image, PartitionState, Standing};
use crate::metrics::{Ending, Exposition, Histogram};
use crate::partition::Traffic;
use crate::platform::Platform;
use crate::platform::uring::{Uring, host};
use crate::protocol::advertised_versions;
use crate::security::Security;
use crate::types::{NodeId, TopicId};

pub fn render(
    is_ready: bool,
    security: &Security,
    node: Option<&Node<Uring>>,
    samples: &[Sample],
    lags: &Lags<'_>,
) -> String {
    let mut out = Exposition::default();
    out.gauge("weirlog_build_info", "Always 1, with the version as a label.")
        .put(&[("version", env!("CARGO_PKG_VERSION"))], 1.0);
    out.gauge("weirlog_ready", "1 if /ready answers 200, and else 0.").put(&[], is_ready.into());
    let mut expiries = out
        .gauge("weirlog_tls_certificate_expiry_timestamp_seconds", "When a listener's certificate expires.");
    for (listener, time) in security.expiries() {
        expiries.put(
            &[("listener", listener)],
            time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs_f64(),
        );
    }
    process(&mut out);
    if let Some((node, first)) = node.zip(samples.first()) {
        disks(&mut out, node);
        shards(&mut out, samples);
        requests(&mut out, samples);
        transactions(&mut out, samples);
        topics(&mut out, &first.image, samples, lags);
        cluster(&mut out, &first.image, node.me.node, samples);
    }
    out.into_text()
}

fn process(out: &mut Exposition) {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let resident = status
        .lines()
        .find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB")?.trim().parse::<f64>().ok());
    if let Some(kib) = resident {
        out.gauge("process_resident_memory_bytes", "Memory in use.").put(&[], kib * 1024.0);
    }
    if let Ok(open) = fs::read_dir("/proc/self/fd") {
        out.gauge("process_open_fds", "Open files and sockets.").put(&[], open.count() as f64);
    }
    out.gauge("process_max_fds", "The limit on open files and sockets.")
        .put(&[], host::open_file_limit() as f64);
}

fn disks(out: &mut Exposition, node: &Node<Uring>) {
    let measured = node
        .config
        .data_dirs()
        .filter_map(|dir| Some((std::path::absolute(dir).ok()?, host::file_system(dir).ok()?)));
    let measured: Vec<_> = measured.map(|(dir, found)| (dir.to_string_lossy().into_owned(), found)).collect();
    let mut free = out.gauge("weirlog_disk_free_bytes", "Free space on a data directory's file system.");
    measured.iter().for_each(|(dir, found)| free.put(&[("dir", dir)], found.free_bytes as f64));
    let mut total = out.gauge("weirlog_disk_total_bytes", "The size of a data directory's file system.");
    measured.iter().for_each(|(dir, found)| total.put(&[("dir", dir)], found.total_bytes as f64));
    out.gauge("weirlog_disk_reserve_bytes", "With less free space, produce is refused.")
        .put(&[], node.config.disk_reserve_bytes as f64);
}

fn shards(out: &mut Exposition, samples: &[Sample]) {
    let numbered = || samples.iter().enumerate().map(|(shard, sample)| (shard.to_string(), sample));
    let mut each = |name: &str, help, value: fn(&Sample) -> f64| {
        let mut family =
            if name.ends_with("_total") { out.counter(name, help) } else { out.gauge(name, help) };
        numbered().for_each(|(shard, sample)| family.put(&[("shard", &shard)], value(sample)));
    };
    each("weirlog_shard_cpu_seconds_total", "CPU time of a shard's thread.", |it| it.cpu.as_secs_f64());
    each("weirlog_shard_connections", "Connections that a shard serves.", |it| it.connections as f64);
    each("weirlog_shard_partitions", "Replicas that a shard owns.", |it| it.replicas as f64);
    each("weirlog_cache_hits_total", "Reads of a partition that memory answered.", |it| {
        it.counts.cache_hits as f64
    });
    each("weirlog_cache_misses_total", "Reads of a partition that went to the disk.", |it| {
        it.counts.cache_misses as f64
    });

    let mut budgets = |name, help, pick: fn((usize, usize)) -> usize| {
        let mut family = out.gauge(name, help);
        for (shard, sample) in numbered() {
            sample.budgets.iter().for_each(|(budget, it)| {
                family.put(&[("shard", &shard), ("budget", budget)], pick(*it) as f64)
            });
        }
    };
    budgets("weirlog_budget_used_bytes", "Memory charged to a budget.", |(used, _)| used);
    budgets("weirlog_budget_limit_bytes", "The size of a budget.", |(_, limit)| limit);
    let mut syncs =
        out.histogram("weirlog_sync_duration_seconds", "How long the disk takes to make a commit durable.");
    numbered().for_each(|(shard, sample)| syncs.put_times(&[("shard", &shard)], &sample.counts.syncs));
}

fn requests(out: &mut Exposition, samples: &[Sample]) {
    let mut family =
        out.histogram("weirlog_request_duration_seconds", "From reading a request to sending its answer.");
    for key in advertised_versions().filter_map(|api| ApiKey::try_from(api.api_key).ok()) {
        let mut times = Histogram::default();
        samples.iter().filter_map(|it| it.counts.requests.get(key as usize)).for_each(|own| times.add(own));
        if times.count() > 0 || matches!(key, ApiKey::Produce | ApiKey::Fetch) {
            family.put_times(&[("request", &format!("{key:?}"))], &times);
        }
    }
    let sum = |count: fn(&Sample) -> u64| samples.iter().map(count).sum::<u64>() as f64;
    out.counter("weirlog_authentication_failures_total", "Failed TLS handshakes and logins.")
        .put(&[], sum(|it| it.counts.failed_authentications));
    out.counter("weirlog_authorization_denials_total", "Accesses that the ACLs denied.")
        .put(&[], sum(|it| it.counts.denials));
}

fn transactions(out: &mut Exposition, samples: &[Sample]) {
    let mut ended =
        out.counter("weirlog_transactions_total", "Transactions that this coordinator has decided.");
    for (name, ending) in
        [("committed", Ending::Committed), ("aborted", Ending::Aborted), ("timed_out", Ending::TimedOut)]
    {
        let count: u64 = samples.iter().map(|it| it.counts.transactions[ending as usize]).sum();
        ended.put(&[("outcome", name)], count as f64);
    }
    out.gauge(
        "weirlog_transactions_open",
        "Transactions coordinated here that are ongoing, or wait for markers.",
    )
    .put(&[], samples.iter().map(|it| it.open_transactions).sum::<usize>() as f64);
    let oldest_ms = samples.iter().filter_map(|it| it.open_since_ms).min();
    out.gauge(
        "weirlog_oldest_open_transaction_seconds",
        "The age of the oldest open in a partition led here, or 0.",
    )
    .put(&[], oldest_ms.map_or(0, |since_ms| (Uring::wall_ms() - since_ms).max(0)) as f64 / 1000.0);
}

fn topics(out: &mut Exposition, image: &Image, samples: &[Sample], lags: &Lags<'_>) {
    let mut totals = BTreeMap::<TopicId, (Traffic, u64)>::new();
    for sample in samples {
        sample.traffic.iter().for_each(|(topic, traffic)| totals.entry(*topic).or_default().0 += *traffic);
        sample.sizes.iter().for_each(|(topic, bytes)| totals.entry(*topic).or_default().1 += bytes);
    }
    let name_of = |topic: &TopicId| image.topics.get(topic).map(|topic| &*topic.name);
    let named: Vec<_> = totals.iter().filter_map(|(topic, totals)| Some((name_of(topic)?, totals))).collect();
    let mut each = |name, help, value: fn(&Traffic) -> u64| {
        let mut family = out.counter(name, help);
        named.iter().for_each(|(topic, (traffic, _))| family.put(&[("topic", topic)], value(traffic) as f64));
    };
    each("weirlog_topic_produced_bytes_total", "Bytes of batches appended as the leader.", |it| {
        it.produced_bytes
    });
    each("weirlog_topic_produced_records_total", "Records appended as the leader.", |it| it.produced_records);
    each("weirlog_topic_fetched_bytes_total", "Bytes of batches read for consumers.", |it| it.fetched_bytes);
    let mut sizes = out.gauge("weirlog_topic_size_bytes", "The size of a topic's replicas on this broker.");
    named.iter().for_each(|(topic, (_, bytes))| sizes.put(&[("topic", topic)], *bytes as f64));

    let mut family = out.gauge("weirlog_group_lag_records", "Records after a group's committed offsets.");
    for ((group, topic), lag) in lags {
        name_of(topic)
            .into_iter()
            .for_each(|topic| family.put(&[("group", group), ("topic", topic)], *lag as f64));
    }
}

fn cluster(out: &mut Exposition, image: &Image, me: NodeId, samples: &[Sample]) {
    let mut partitions = |name, help, counts: &dyn Fn(&PartitionState) -> bool| {
        let all = image.topics.values().flat_map(|topic| &topic.partitions);
        out.gauge(name, help).put(&[], all.filter(|state| counts(state)).count() as f64);
    };
    let led = |state: &PartitionState| state.leader == Some(me);
    partitions("weirlog_partitions_led", "Partitions that this broker leads.", &led);
    partitions("weirlog_partitions_under_replicated", "Led here, with a replica out of sync.", &|it| {
        led(it) && it.isr.len() < it.replicas.len() - it.adding.len()
    });
    partitions("weirlog_partitions_under_min_isr", "Led here, with too few in sync for acks=all.", &|it| {
        led(it) && it.isr.len() < it.min_isr
    });
    partitions("weirlog_partitions_offline", "Partitions of the cluster that have no leader.", &|it| {
        it.leader.is_none()
    });
    let damaged: usize = samples.iter().map(|it| it.damaged).sum();
    out.gauge("weirlog_partitions_damaged", "Replicas here whose files are damaged.")
        .put(&[], damaged as f64);
    let active = image.brokers.values().filter(|broker| broker.standing == Standing::Active).count();
    out.gauge("weirlog_brokers_active", "Brokers of the cluster that run.").put(&[], active as f64);
    out.gauge("weirlog_brokers_fenced", "Registered brokers that are silent or stopped.")
        .put(&[], (image.brokers.len() - active) as f64);
}
