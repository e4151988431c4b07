//! The differences that weirlog means to have, read from `deliberate.txt`.

use std::fs;

use crate::answer::Mismatch;

#[derive(Clone)]
pub struct Allowance {
    /// The row of docs/compatibility.md that tells users of it.
    pub case: String,
    pub line: String,
    pub used: bool,
}

impl Allowance {
    pub fn covers(&self, step: &str, mismatch: &Mismatch) -> bool {
        let found = [step, &mismatch.path, &mismatch.kafka, &mismatch.subject];
        self.line.split(" | ").zip(found).all(|(pattern, text)| fits(pattern, text))
    }
}

pub fn listed() -> Vec<Allowance> {
    let (mut case, mut all) = ("", Vec::new());
    let text = fs::read_to_string("tests/differential/deliberate.txt").unwrap();
    for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        match line.strip_prefix("  ") {
            None => case = line,
            Some(line) => {
                assert_eq!(line.split(" | ").count(), 4, "{line}");
                all.push(Allowance { case: case.into(), line: line.into(), used: false });
            }
        }
    }
    all
}

/// `*` stands for any text.
fn fits(pattern: &str, text: &str) -> bool {
    let Some((start, pattern)) = pattern.split_once('*') else { return pattern == text };
    let Some(rest) = text.strip_prefix(start) else { return false };
    (0..=rest.len()).filter_map(|at| rest.get(at..)).any(|rest| fits(pattern, rest))
}

#[test]
fn every_deliberate_difference_is_a_row_of_the_manual() {
    let manual = fs::read_to_string("docs/compatibility.md").unwrap();
    assert!(!listed().is_empty());
    for Allowance { case, .. } in listed() {
        assert!(manual.contains(&format!("\n| {case} |")), "docs/compatibility.md has no row for: {case}");
    }
}
