//! Collects what the comparisons found, and decides whether the run passes.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use kafka_protocol::messages::ApiKey;

use crate::answer::Mismatch;
use crate::deliberate::Allowance;
use crate::probe::Step;

pub struct Verdict {
    allowances: Vec<Allowance>,
    compared: BTreeSet<(i16, i16)>,
    answers: usize,
    /// Each with the versions that show it.
    faults: BTreeMap<String, BTreeSet<i16>>,
}

impl Verdict {
    pub fn new(allowances: Vec<Allowance>) -> Self {
        Self { allowances, compared: BTreeSet::new(), answers: 0, faults: BTreeMap::new() }
    }

    /// Whether `compare` would find no fault. Nothing is recorded.
    pub fn would_pass(&self, script: &str, kafka: &[Step], subject: &[Step]) -> bool {
        let mut trial = Self::new(self.allowances.clone());
        trial.compare(script, 0, kafka, subject);
        trial.is_clean()
    }

    pub fn compare(&mut self, script: &str, version: i16, kafka: &[Step], subject: &[Step]) {
        let mut fault = |text| self.faults.entry(text).or_default().insert(version);
        for (theirs, ours) in kafka.iter().zip(subject) {
            let step = format!("{script}: {}", theirs.label);
            if theirs.label != ours.label {
                fault(format!("{step}: the subject's run goes on with \"{}\" instead", ours.label));
                return;
            }
            if !theirs.intent.is_met_by(&theirs.answer) {
                let (intent, answer) = (theirs.intent, theirs.answer.to_string());
                fault(format!("{step}: Kafka was meant to {intent:?}: {answer:.600}"));
            }
            self.compared.extend(theirs.api);
            self.answers += 1;
            for mismatch in theirs.answer.mismatches(&ours.answer, "answer") {
                match self.allowances.iter_mut().find(|allowance| allowance.covers(&step, &mismatch)) {
                    Some(allowance) => allowance.used = true,
                    None => {
                        let Mismatch { path, kafka, subject } = mismatch;
                        fault(format!("{step} | {path} | {kafka:.300} | {subject:.300}"));
                    }
                }
            }
        }
        if kafka.len() != subject.len() {
            fault(format!("{script}: Kafka's run has {} steps, the other {}", kafka.len(), subject.len()));
        }
    }

    /// After a run of every script: nothing advertised went uncompared, and nothing listed is out of date.
    pub fn require_complete(&mut self, advertised: &BTreeSet<(i16, i16)>) {
        for &(key, version) in advertised.difference(&self.compared) {
            let fault = format!("{:?} is advertised and was never compared", ApiKey::try_from(key).unwrap());
            self.faults.entry(fault).or_default().insert(version);
        }
        for Allowance { line, .. } in self.allowances.iter().filter(|allowance| !allowance.used) {
            self.faults.entry(format!("listed as deliberate, and no longer occurs: {line}")).or_default();
        }
    }

    pub fn is_clean(&self) -> bool {
        self.faults.is_empty()
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.is_clean() {
            writeln!(out, "script: step | field | Kafka | subject   {{versions}}")?;
        }
        for (fault, versions) in &self.faults {
            writeln!(out, "{fault}   {versions:?}")?;
        }
        let (answers, versions, faults) = (self.answers, self.compared.len(), self.faults.len());
        write!(out, "compared {answers} answers over {versions} request versions: {faults} faults")
    }
}

#[test]
fn a_run_fails_on_an_unlisted_difference_a_stale_listing_a_missed_path_or_an_uncompared_version() {
    let passes = |kafka: i16, subject: i16, listed: &[&str], advertised: &[(i16, i16)]| {
        let run = |code| {
            let answer = crate::answer::Answer::parse(&format!("R {{ error_code: {code} }}"));
            [Step { label: "step".into(), api: Some((0, 3)), intent: crate::probe::Intent::Refuse, answer }]
        };
        let allow = |line: &&str| Allowance { case: String::new(), line: line.to_string(), used: false };
        let mut verdict = Verdict::new(listed.iter().map(allow).collect());
        let foreseen = verdict.would_pass("script", &run(kafka), &run(subject));
        assert!(verdict.is_clean());
        verdict.compare("script", 3, &run(kafka), &run(subject));
        assert_eq!(verdict.is_clean(), foreseen);
        verdict.require_complete(&advertised.iter().copied().collect());
        verdict.is_clean()
    };
    let listed = ["script: * | *.error_code | 2 | 87"];
    assert!(passes(2, 2, &[], &[(0, 3)]) && passes(2, 87, &listed, &[]));
    assert!(!passes(2, 87, &[], &[]) && !passes(2, 8, &listed, &[]));
    assert!(!passes(2, 2, &listed, &[]));
    assert!(!passes(0, 0, &[], &[]));
    assert!(!passes(2, 2, &[], &[(0, 3), (0, 4)]));
}
