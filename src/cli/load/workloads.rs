//! The named workloads. The help text is written from the same table that runs them.

use std::time::Duration;

use clap::builder::PossibleValue;

use crate::cli::output::counted;
use crate::load::{Settings, units};

const DURATION: Duration = Duration::from_secs(15);

#[derive(Clone, Copy)]
pub struct Workload {
    name: &'static str,
    /// `None` for one that only reads, and so takes its topic as it is.
    writes: Option<Writes>,
}

#[derive(Clone, Copy)]
struct Writes {
    partitions: usize,
    producers: usize,
    in_flight: usize,
    batches: usize,
    records: usize,
    record_bytes: usize,
    /// A paced workload has one consumer, and an unpaced one has none.
    rate: Option<u64>,
}

const fn writing(name: &'static str, shape: [usize; 6], rate: Option<u64>) -> Workload {
    let [partitions, producers, in_flight, batches, records, record_bytes] = shape;
    Workload {
        name,
        writes: Some(Writes { partitions, producers, in_flight, batches, records, record_bytes, rate }),
    }
}

#[rustfmt::skip]
const WORKLOADS: [Workload; 7] = [
    //          partitions  producers  in flight  batches  records  bytes
    writing("chatty", [100,        64,         1,       1,       1,  1024], None),
    writing("keyed",  [100,         4,         5,     100,      10,   100], None),
    writing("tiny",   [  8,         4,         5,       1,     160,   100], None),
    writing("bulk",   [  8,         4,         5,       1,     500,  1024], None),
    writing("light",  [ 16,         4,         5,       1,      10,  1024], Some(10_000)),
    writing("heavy",  [ 16,         4,         5,       1,      50,  1024], Some(100_000)),
    Workload { name: "cold", writes: None },
];

impl Workload {
    pub fn settings(&self) -> Settings {
        let named = Settings { workload: Some(self.name), ..Settings::default() };
        let Some(writes) = self.writes else { return Settings { producers: 0, consumers: 1, ..named } };
        Settings {
            partitions: Some(writes.partitions),
            producers: writes.producers,
            consumers: usize::from(writes.rate.is_some()),
            in_flight: writes.in_flight,
            batches_per_request: writes.batches,
            batch_records: writes.records,
            record_bytes: writes.record_bytes,
            rate: writes.rate,
            duration: Some(DURATION),
            ..named
        }
    }

    fn describe(&self) -> String {
        let Some(Writes { partitions, producers, in_flight, batches, records, record_bytes, rate }) =
            self.writes
        else {
            let mib = self.settings().fetch_bytes >> 20;
            return format!(
                "No producer; one consumer reads --topic from its start, {mib} MiB a partition a fetch"
            );
        };
        let pace = rate.map_or("unpaced, no consumer".to_owned(), |rate| {
            format!("{} records/s, one consumer", units::whole(rate as f64))
        });
        format!(
            "{partitions} partitions, {producers} producers with {in_flight} in flight, requests of {batches} x {} of \
             {record_bytes} bytes, {pace}, {DURATION:?}",
            counted(records, "record"),
        )
    }
}

impl clap::ValueEnum for Workload {
    fn value_variants<'a>() -> &'a [Self] {
        &WORKLOADS
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(self.name).help(self.describe()))
    }
}
