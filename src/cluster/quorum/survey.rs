//! What the nodes in this one's settings have said about themselves, and what follows from it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use openraft::Membership;
use uuid::Uuid;

use super::messages::Introduction;
use super::stored::Members;
use crate::config::Endpoint;
use crate::peer::printable;
use crate::types::{NodeId, uuid_text};

pub struct Finding {
    pub node: Option<NodeId>,
    pub address: Endpoint,
    /// It is among the listed voters, or among the bootstrap servers if no voters are listed.
    pub counts: bool,
    /// Its uptime is the least that it can have been when the survey began.
    pub answer: Result<Introduction, String>,
}

impl fmt::Display for Finding {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.node.or(self.answer.as_ref().ok().map(|answer| answer.member.node)) {
            Some(node) => write!(out, "node {node} at {}", self.address),
            None => write!(out, "{}", self.address),
        }
    }
}

pub struct Survey {
    /// This node, as it was before it asked.
    pub own: Introduction,
    pub findings: Vec<Finding>,
}

/// It follows from the log's first entry, so a crash between storing the two loses nothing.
pub fn cluster_id_of(charter: &Members) -> String {
    let founders = Membership::from(charter.clone());
    let bits = founders.nodes().fold(0, |bits, (_, founder)| bits ^ founder.directory.as_u128());
    // With its first bit clear, the text cannot start with a dash, which tools would take for a flag.
    uuid_text(Uuid::from_u128(bits.reverse_bits() >> 1))
}

impl Survey {
    pub fn answers(&self) -> impl Iterator<Item = (&Finding, &Introduction)> {
        self.findings.iter().filter_map(|finding| Some((finding, finding.answer.as_ref().ok()?)))
    }

    pub fn of_cluster(&self, cluster_id: &str) -> impl Iterator<Item = &Introduction> {
        self.answers()
            .map(|(_, answer)| answer)
            .filter(move |it| it.cluster_id.as_deref() == Some(cluster_id))
    }

    pub fn all_are_empty(&self) -> bool {
        self.answers().all(|(_, answer)| answer.empty)
    }

    /// Only the listed voter with the lowest id founds, so no two do at once.
    pub fn is_founder(&self) -> bool {
        self.own.listed.first().is_none_or(|first| *first == self.own.member.node)
    }

    /// The first members, if every listed voter is empty and lists the same voters.
    pub fn charter(&self) -> Option<Members> {
        let mut founders = BTreeMap::from([(self.own.id, self.own.member.clone())]);
        for finding in self.findings.iter().filter(|finding| finding.counts) {
            let agrees =
                |answer: &&Introduction| !answer.listed.is_empty() && answer.listed == self.own.listed;
            let answer = finding.answer.as_ref().ok().filter(agrees)?;
            founders.insert(answer.id, answer.member.clone());
        }
        (self.is_founder() && self.all_are_empty()).then(|| (&Membership::from(founders)).into())
    }

    fn clusters(&self) -> BTreeSet<&str> {
        self.answers().filter_map(|(_, answer)| answer.cluster_id.as_deref()).collect()
    }

    /// The cluster that most of the listed nodes belong to.
    fn prevailing(&self) -> Option<&str> {
        let counted = self.findings.iter().filter(|finding| finding.counts).count();
        let listed = counted + usize::from(self.own.listed.contains(&self.own.member.node));
        self.clusters().into_iter().find(|cluster| {
            let belongs = |answer: &Introduction| answer.cluster_id.as_deref() == Some(cluster);
            self.answers().filter(|(finding, answer)| finding.counts && belongs(answer)).count() * 2 > listed
        })
    }

    /// The cluster for an empty node, unless there is none or it would be a guess.
    pub fn cluster_to_join(&self) -> Option<&str> {
        let expecting = self.answers().find(|(_, answer)| answer.knows_caller);
        let clusters = self.clusters();
        let only = clusters.first().copied().filter(|_| clusters.len() == 1);
        expecting.and_then(|(_, answer)| answer.cluster_id.as_deref()).or(self.prevailing()).or(only)
    }

    fn foreigners(&self) -> impl Iterator<Item = (&Finding, &Introduction, String)> {
        self.answers().filter_map(|(finding, answer)| {
            let theirs = answer.cluster_id.as_ref().filter(|_| answer.cluster_id != self.own.cluster_id)?;
            finding.counts.then(|| (finding, answer, printable(theirs)))
        })
    }

    /// What to say about listed nodes of other clusters: warnings, or the reason why this node must stop.
    pub fn strangers(&self) -> Result<Vec<String>, String> {
        let (node, ours) = (self.own.member.node, self.own.cluster_id.as_deref().unwrap_or_default());
        let mut warnings = Vec::new();
        for (finding, answer, theirs) in self.foreigners() {
            let fact = format!("node {node} belongs to cluster {ours}, and {finding} to cluster {theirs}");
            if self.prevailing() == Some(&theirs) {
                let fix = "correct the controller.quorum settings, or join with an empty data directory";
                return Err(format!("{fact}; {fix}"));
            }
            if !(self.own.lone && answer.lone) {
                warnings.push(format!("{fact}, so it takes no part in this one"));
                continue;
            }
            let fix =
                "each has run alone, and two clusters cannot be merged: empty the data directory of one";
            if self.own.uptime < answer.uptime {
                return Err(format!("{fact}; {fix}"));
            }
            warnings.push(format!("{fact}; {fix}"));
        }
        Ok(warnings)
    }

    /// Why this node has no cluster or no leader yet, node by node.
    pub fn obstacles(&self) -> String {
        let obstacle = |finding: &Finding| match &finding.answer {
            Err(why) => format!("{finding} does not answer ({why})"),
            Ok(Introduction { cluster_id: Some(cluster), leader, .. }) => {
                let controller =
                    leader.as_ref().map_or("no controller".into(), |it| format!("a controller at {}", it.1));
                printable(&format!("{finding} is in cluster {cluster} and knows of {controller}"))
            }
            Ok(_) if self.own.listed.is_empty() && self.own.empty => {
                format!("{finding} has no cluster either, and founding one takes controller.quorum.voters")
            }
            Ok(answer) if answer.listed != self.own.listed => {
                format!("{finding} is empty, and has other controller.quorum.voters")
            }
            Ok(_) => format!("{finding} is empty"),
        };
        self.findings.iter().map(obstacle).collect::<Vec<_>>().join("; ")
    }
}
