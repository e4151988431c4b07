//! openraft's calls to other members, as our messages.

use std::io;
use std::iter::successors;
use std::rc::Rc;
use std::time::Duration;

use futures_lite::future::or;
use openraft::error::{
    Fatal, PayloadTooLarge, RPCError, RaftError, ReplicationClosed, StreamingError, Unreachable,
};
use openraft::network::{Backoff, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, VoteRequest, VoteResponse,
};
use openraft::{RaftNetwork, RaftNetworkFactory, Snapshot, Vote};

use super::Types;
use super::messages::{Appended, Question, Voted};
use super::peers::Peers;
use super::stored::{Ballot, Member};
use crate::peer::from_json;
use crate::platform::Platform;
use crate::platform::uring::Uring;

/// A call with several entries is split when it is larger than this.
const APPEND_MAX_BYTES: usize = 4 << 20;
const RETRY_DELAY_MIN: Duration = Duration::from_millis(10);
const RETRY_DELAY_MAX: Duration = Duration::from_millis(100);

pub struct Network(pub Rc<Peers>);

pub struct Line {
    peers: Rc<Peers>,
    to: u64,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Line;

    async fn new_client(&mut self, to: u64, member: &Member) -> Line {
        self.0.record(to, member);
        Line { peers: self.0.clone(), to }
    }
}

type CallError = RPCError<u64, Member, RaftError<u64>>;

fn unreachable(why: String) -> Unreachable {
    Unreachable::new(&io::Error::other(why))
}

impl RaftNetwork<Types> for Line {
    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<u64>, CallError> {
        let count = request.entries.len() as u64;
        if count > 0 {
            // Encoding entries again and again for a member that is down would keep this thread busy.
            self.peers.reach(self.to).await.map_err(unreachable)?;
        }
        let question = Question::Append {
            vote: request.vote.into(),
            previous: request.prev_log_id.map(Into::into),
            entries: request.entries.into_iter().map(Into::into).collect(),
            committed: request.leader_commit.map(Into::into),
        };
        let call = self.peers.encode(Some(self.to), question);
        if call.len() > APPEND_MAX_BYTES && count > 1 {
            let fitting = count * APPEND_MAX_BYTES as u64 / call.len() as u64;
            return Err(PayloadTooLarge::new_entries_hint(fitting.max(1)).into());
        }
        Ok(match self.peers.send(self.to, call).await.map_err(unreachable)? {
            Appended::All => AppendEntriesResponse::Success,
            Appended::Through(id) => AppendEntriesResponse::PartialSuccess(id.map(Into::into)),
            Appended::Conflict => AppendEntriesResponse::Conflict,
            Appended::HigherVote(vote) => AppendEntriesResponse::HigherVote(vote.into()),
        })
    }

    async fn vote(
        &mut self,
        request: VoteRequest<u64>,
        _: RPCOption,
    ) -> Result<VoteResponse<u64>, CallError> {
        let question =
            Question::Vote { vote: request.vote.into(), last: request.last_log_id.map(Into::into) };
        let answer = self.peers.ask(self.to, question).await;
        self.peers.note_canvassed(self.to, request.vote.leader_id.term);
        let Voted { vote, granted, last } = answer.map_err(unreachable)?;
        Ok(VoteResponse { vote: vote.into(), vote_granted: granted, last_log_id: last.map(Into::into) })
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote<u64>,
        snapshot: Snapshot<Types>,
        cancelled: impl Future<Output = ReplicationClosed> + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<u64>, StreamingError<Types, Fatal<u64>>> {
        let sending = async {
            // openraft reads the snapshot from disk for each attempt, so wait here for a member that is down.
            while self.peers.reach(self.to).await.is_err() {
                Uring::sleep(RETRY_DELAY_MAX).await;
            }
            let snapshot = from_json(&snapshot.snapshot).expect("the state machine has decoded it");
            let answer = self.peers.ask(self.to, Question::Snapshot { vote: vote.into(), snapshot }).await;
            let vote: Ballot = answer.map_err(unreachable)?;
            Ok(SnapshotResponse::new(vote.into()))
        };
        or(sending, async { Err(cancelled.await.into()) }).await
    }

    fn backoff(&self) -> Backoff {
        Backoff::new(successors(Some(RETRY_DELAY_MIN), |delay| Some(RETRY_DELAY_MAX.min(*delay * 2))))
    }
}
