//! Founding a cluster or joining one, and keeping this node's seat in it.
//!
//! The founder writes a charter: a first entry that makes every listed voter a voter. The others copy it from
//! any node that has it, so from then on a cluster needs only a majority, like any other.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail};
use futures_util::future::join_all;
use openraft::raft::AppendEntriesRequest;
use openraft::{Membership, Vote};

use super::messages::{Application, Introduction, Question};
use super::node::{Node, Stance};
use super::peers::exchange;
use super::seats;
use super::stored::{Entry, Members};
use super::survey::{Finding, Survey, cluster_id_of};
use crate::config::Endpoint;
use crate::peer::{Dialer, is_cluster_id, printable};
use crate::platform::uring::Uring;
use crate::platform::{Platform, timeout};
use crate::types::NodeId;

const INTRODUCTION_LIMIT: Duration = Duration::from_millis(1500);
const ADMISSION_LIMIT: Duration = Duration::from_secs(30);
/// Between surveys, the delay doubles from the first of these to the second.
const SURVEY_DELAY_MIN: Duration = Duration::from_millis(20);
const SURVEY_DELAY_MAX: Duration = Duration::from_millis(200);
const REMINDER_INTERVAL: Duration = Duration::from_secs(3);

/// A run of surveys, whose connections stay open between them.
struct Inquiry {
    dialers: BTreeMap<(Option<NodeId>, Endpoint), Dialer>,
    delay: Duration,
    reminded: Instant,
}

impl Inquiry {
    fn new() -> Self {
        Self { dialers: BTreeMap::new(), delay: SURVEY_DELAY_MIN, reminded: Uring::now() }
    }

    fn remind(&mut self, aim: &str, survey: &Survey) {
        if Uring::now() >= self.reminded + REMINDER_INTERVAL {
            self.reminded = Uring::now();
            tracing::warn!("waiting {aim}: {}", survey.obstacles());
        }
    }

    async fn pause(&mut self) {
        Uring::sleep(self.delay).await;
        self.delay = SURVEY_DELAY_MAX.min(self.delay * 2);
    }
}

impl Node {
    fn listed(&self) -> Vec<NodeId> {
        let listed: BTreeSet<_> = self.config.cluster.voters.iter().map(|(node, _)| *node).collect();
        listed.into_iter().collect()
    }

    fn introduction(&self) -> Introduction {
        let cluster_id = self.me.cluster_id.get().cloned();
        let address = |id| match id == self.id {
            true => self.member.address.clone(),
            false => self.peers.dialer(id).map(|dialer| dialer.address.clone()),
        };
        Introduction {
            id: self.id,
            member: self.member.clone(),
            empty: cluster_id.is_none() && self.log.last().is_none() && !self.state.entering.get(),
            cluster_id,
            lone: self.is_lone(),
            uptime: Uring::now() - self.started,
            listed: self.listed(),
            leader: self.leader().and_then(|leader| Some((leader.id, address(leader.id)?))),
            knows_caller: false,
            charter: None,
        }
    }

    pub fn introduce(&self, caller: u64, founding: bool) -> Introduction {
        let own = self.introduction();
        if founding && own.empty && caller != self.id {
            self.state.promises.update(|count| count + 1);
        }
        let charter =
            self.log.charter().filter(|it| Membership::from(it.clone()).get_node(&caller).is_some());
        let is_member = self.applied.membership.borrow().membership().get_node(&caller).is_some();
        Introduction { knows_caller: is_member || charter.is_some(), charter, ..own }
    }

    pub async fn ask_introduction(&self, dialer: &Dialer, founding: bool) -> Result<Introduction, String> {
        let asking = exchange(dialer, self.peers.encode(None, Question::Introduce { founding }));
        let answer: Introduction =
            timeout::<Uring, _>(INTRODUCTION_LIMIT, asking).await.ok_or("it is silent")??;
        if !answer.cluster_id.as_deref().is_none_or(is_cluster_id) {
            return Err("its cluster id is malformed".to_owned());
        }
        Ok(answer)
    }

    /// The nodes in the settings and the voters in the log, each with whether it counts as listed.
    fn nodes_to_ask(&self) -> BTreeMap<(Option<NodeId>, Endpoint), bool> {
        let (cluster, membership) = (&self.config.cluster, self.membership());
        let voters = membership.voter_ids().filter_map(|id| membership.membership().get_node(&id));
        let recorded = voters.filter_map(|voter| Some(((Some(voter.node), voter.address.clone()?), false)));
        let servers =
            cluster.bootstrap_servers.iter().map(|it| ((None, it.clone()), cluster.voters.is_empty()));
        let listed = cluster.voters.iter().map(|(node, address)| ((Some(*node), address.clone()), true));
        recorded
            .chain(servers)
            .chain(listed)
            .filter(|((node, _), _)| *node != Some(self.member.node))
            .collect()
    }

    async fn survey(&self, inquiry: &mut Inquiry, founding: bool) -> Survey {
        let (began, own, nodes) = (Uring::now(), self.introduction(), self.nodes_to_ask());
        inquiry.dialers.retain(|key, _| nodes.contains_key(key));
        for key in nodes.keys() {
            inquiry
                .dialers
                .entry(key.clone())
                .or_insert_with(|| self.peers.dial_as_stranger(key.0, key.1.clone()));
        }
        let asking = nodes.into_iter().zip(inquiry.dialers.values()).map(
            async |(((node, address), counts), dialer)| {
                let answer = self.ask_introduction(dialer, founding).await;
                let waited = Uring::now() - began;
                let answer = answer.map(|it| Introduction { uptime: it.uptime.saturating_sub(waited), ..it });
                answer
                    .iter()
                    .for_each(|answer| self.peers.heard_at(answer.id, answer.member.address.as_ref()));
                Finding { node, address, counts, answer }
            },
        );
        let mut findings = join_all(asking).await;
        // A bootstrap server may be this node under another name.
        findings.retain(|finding| {
            !finding.answer.as_ref().is_ok_and(|it| it.id == own.id && it.member == own.member)
        });
        Survey { own, findings }
    }

    /// Returns once this node's cluster is on disk.
    pub async fn enter(&self) -> anyhow::Result<()> {
        if self.me.cluster_id.get().is_some() {
            return Ok(());
        }
        if let Some(charter) = self.log.charter() {
            return self.store_cluster(cluster_id_of(&charter), None).await;
        }
        if self.listed() == [self.member.node] {
            let alone = Survey { own: self.introduction(), findings: Vec::new() };
            return self.found(alone.charter().expect("the only voter agrees with itself")).await;
        }
        let (mut inquiry, mut founding) = (Inquiry::new(), self.listed().first() == Some(&self.member.node));
        loop {
            let promises = self.state.promises.get();
            let survey = self.survey(&mut inquiry, founding).await;
            if let Some(charter) = survey.charter().filter(|_| founding || survey.findings.is_empty()) {
                return self.found(charter).await;
            }
            founding = !survey.own.listed.is_empty() && survey.is_founder() && survey.all_are_empty();
            // After a promise to a founder, an older answer may be the last word of that founder's wiped self.
            if let Some(cluster_id) =
                survey.cluster_to_join().filter(|_| promises == self.state.promises.get())
            {
                if let Some(host) = survey.of_cluster(cluster_id).find(|answer| answer.knows_caller) {
                    return self.store_cluster(cluster_id.to_owned(), host.charter.clone()).await;
                }
                if self.apply_for_seat(&survey, cluster_id).await? {
                    return self.store_cluster(cluster_id.to_owned(), None).await;
                }
            }
            inquiry.remind("to found or join a cluster", &survey);
            inquiry.pause().await;
        }
    }

    async fn found(&self, charter: Members) -> anyhow::Result<()> {
        self.store_cluster(cluster_id_of(&charter), Some(charter)).await
    }

    async fn store_cluster(&self, cluster_id: String, charter: Option<Members>) -> anyhow::Result<()> {
        self.state.entering.set(true);
        if let Some(charter) = charter {
            // As if from a leader before all others, because openraft's `initialize` also starts an election.
            let request = AppendEntriesRequest {
                vote: Vote::new_committed(0, 0),
                prev_log_id: None,
                entries: vec![Entry::charter(charter).into()],
                leader_commit: None,
            };
            self.raft.append_entries(request).await.context("cannot write to the metadata log")?;
            self.state.stirred.until(|| self.membership().log_id().is_some()).await;
        }
        self.identity.clone().join::<Uring>(&self.config.data_dir, cluster_id.clone()).await?;
        if self.config.cluster.has_peers() {
            tracing::info!("node {} now belongs to cluster {cluster_id}", self.member.node);
        }
        self.me.cluster_id.get_or_init(|| cluster_id);
        self.refresh();
        Ok(())
    }

    /// Whether a leader that the survey names has seated this node. An error is its refusal.
    async fn apply_for_seat(&self, survey: &Survey, cluster_id: &str) -> anyhow::Result<bool> {
        let leaders: BTreeSet<_> = survey.of_cluster(cluster_id).filter_map(|it| it.leader.clone()).collect();
        for (leader, address) in leaders.into_iter().filter(|(leader, _)| *leader != self.id) {
            let application = Application {
                member: self.member.clone(),
                listed: survey.own.listed.contains(&self.member.node),
                cluster_id: survey.own.cluster_id.clone(),
            };
            let dialer = self.peers.dial_as_stranger(None, address);
            let applying = exchange(&dialer, self.peers.encode(Some(leader), Question::Join(application)));
            if let Some(Ok(outcome)) = timeout::<Uring, _>(ADMISSION_LIMIT, applying).await {
                return Result::<(), String>::map(outcome, |()| true).map_err(|why| anyhow!(printable(&why)));
            }
        }
        Ok(false)
    }

    /// Whether there is a leader, and its log has this node as it is.
    fn is_seated(&self) -> bool {
        let membership = self.membership();
        self.is_controller()
            || matches!(self.stance(), Stance::Following { seated: true, .. })
                && seats::holder(membership.membership(), self.member.node)
                    .is_some_and(|(id, _)| id == self.id)
                && seats::update(membership.membership(), self.id, &self.member).is_none()
    }

    fn check_reachable(&self, cluster_id: &str) -> anyhow::Result<()> {
        let (node, membership) = (self.member.node, self.membership());
        let is_cut_off = self.member.address.is_none() || self.nodes_to_ask().is_empty();
        if is_cut_off && !membership.voter_ids().eq([self.id]) {
            bail!(
                "node {node} belongs to cluster {cluster_id}, and cannot run alone: \
                 restore its listeners and its controller.quorum settings"
            );
        }
        Ok(())
    }

    /// Asks around at the start, and whenever this node has no leader or no proper seat. It ends only with the
    /// reason why this node must stop.
    pub async fn keep_seat(&self) -> anyhow::Result<std::convert::Infallible> {
        let cluster_id = self.me.cluster_id.get().expect("the node has entered its cluster");
        self.check_reachable(cluster_id)?;
        let (mut inquiry, mut warned) = (Inquiry::new(), Vec::new());
        loop {
            let survey = self.survey(&mut inquiry, false).await;
            let warnings = survey.strangers().map_err(|why| anyhow!(why))?;
            warnings
                .iter()
                .filter(|it| !warned.contains(*it))
                .for_each(|warning| tracing::warn!("{warning}"));
            warned = warnings;
            if !self.is_seated() {
                self.apply_for_seat(&survey, cluster_id).await?;
            }
            if self.leader().is_none() && !survey.findings.is_empty() {
                inquiry.remind("for a majority of the voters to elect a controller", &survey);
            }
            // A lone node leads whatever the listed nodes are, so only asking shows what they are.
            if self.is_seated() && (!self.is_lone() || survey.findings.is_empty()) {
                inquiry.dialers.clear();
                self.state.stirred.until(|| !self.is_seated()).await;
                inquiry = Inquiry::new();
            }
            inquiry.pause().await;
        }
    }
}
