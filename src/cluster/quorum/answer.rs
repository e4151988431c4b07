//! Answers the calls of other nodes.

use bytes::Bytes;
use openraft::raft::{AppendEntriesRequest, AppendEntriesResponse, VoteRequest};
use openraft::{LogIdOptionExt, Snapshot, Vote};
use serde::Serialize;

use super::Types;
use super::messages::{Appended, Application, Call, Question, Voted};
use super::node::Node;
use super::stored::{Ballot, encode};
use crate::peer::{Hello, from_json, to_json};

fn reply<T: Serialize>(answer: Result<T, impl ToString>) -> Bytes {
    to_json(&answer.map_err(|why| why.to_string()))
}

fn give(answer: impl Serialize) -> Bytes {
    reply(Ok::<_, String>(answer))
}

fn decline(why: String) -> Bytes {
    reply(Err::<(), _>(why))
}

/// openraft takes these for granted.
fn is_sound(request: &AppendEntriesRequest<Types>) -> bool {
    let mut previous = request.prev_log_id;
    request.vote.committed
        && previous.is_none_or(|id| id.index < u64::MAX - request.entries.len() as u64)
        && request.entries.iter().all(|entry| {
            let before = previous.replace(entry.log_id);
            entry.log_id.index == before.next_index() && Some(entry.log_id) > before
        })
}

impl Node {
    /// `None` if the call is malformed.
    pub async fn answer(&self, caller: &Hello, call: &[u8]) -> Option<Bytes> {
        let Call { from, address, to, question } = from_json(call)?;
        let node = self.member.node;
        if to.is_some_and(|id| id != self.id) {
            return Some(decline(format!("node {node} has another data directory now")));
        }
        self.peers.heard_at(from, address.as_ref());
        // The handshake lets in anyone if either side has no cluster yet, so it is checked again.
        let is_ours = to.is_some()
            && caller.cluster_id.is_some()
            && caller.cluster_id.as_ref() == self.me.cluster_id.get();
        Some(match question {
            Question::Introduce { founding } => give(self.introduce(from, founding)),
            Question::Join(applicant) => {
                self.is_plausible(caller, &applicant).then_some(())?;
                reply(
                    self.admit(from, &applicant)
                        .await
                        .map_err(|_| format!("node {node} is not the controller")),
                )
            }
            _ if !is_ours => decline(format!("node {node} has not joined the caller's cluster")),
            Question::Probe { vote, applied } => give(self.answer_probe(from, vote.into(), applied)),
            Question::Vote { vote, last } => {
                let request = VoteRequest::new(vote.into(), last.map(Into::into));
                reply(self.raft.vote(request).await.map(|voted| Voted {
                    vote: voted.vote.into(),
                    granted: voted.vote_granted,
                    last: voted.last_log_id.map(Into::into),
                }))
            }
            Question::Append { vote, previous, entries, committed } => {
                let request = AppendEntriesRequest {
                    vote: vote.into(),
                    prev_log_id: previous.map(Into::into),
                    entries: entries.into_iter().map(Into::into).collect(),
                    leader_commit: committed.map(Into::into),
                };
                is_sound(&request).then_some(())?;
                reply(self.raft.append_entries(request).await.map(appended))
            }
            Question::Snapshot { vote, snapshot } => {
                let vote = Some(Vote::from(vote)).filter(|vote| vote.committed)?;
                let snapshot = Snapshot { meta: snapshot.meta(), snapshot: Box::new(encode(&snapshot)) };
                reply(self.raft.install_full_snapshot(vote, snapshot).await.map(|it| Ballot::from(it.vote)))
            }
        })
    }

    /// The application ends up in the log, so it must say nothing that a node's settings could not.
    fn is_plausible(&self, caller: &Hello, applicant: &Application) -> bool {
        let Application { member, cluster_id, .. } = applicant;
        member.node == caller.from
            && member.node.0 >= 0
            && member
                .address
                .as_ref()
                .is_some_and(|address| address.to_string().parse().as_ref() == Ok(address))
            && (cluster_id.is_none() || cluster_id.as_ref() == self.me.cluster_id.get())
    }
}

fn appended(response: AppendEntriesResponse<u64>) -> Appended {
    match response {
        AppendEntriesResponse::Success => Appended::All,
        AppendEntriesResponse::PartialSuccess(id) => Appended::Through(id.map(Into::into)),
        AppendEntriesResponse::Conflict => Appended::Conflict,
        AppendEntriesResponse::HigherVote(vote) => Appended::HigherVote(vote.into()),
    }
}
