//! An ordered log in place of openraft, whose hash order and clock no seed controls.
//!
//! It sends no messages: members look at each other and at the routes between them. What a broker can see of
//! a real quorum is kept. A leader needs a majority, entries reach each node late, a proposal may commit though
//! its proposer never hears, a deposed leader lingers, and a node's image survives a restart but not a wipe.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;

use super::dice::{any_time, millis, one_in, within};
use crate::cluster::log::{MetadataLog, NotLeading, QuorumReport, Roster, Seat, SeatChange};
use crate::cluster::{Change, Identity, Image, Refusal, refuse};
use crate::config::BrokerConfig;
use crate::peer::{Hello, Me};
use crate::platform::sim::{Machine, Sim};
use crate::platform::{Platform, Signal, timeout};
use crate::types::NodeId;

const CLUSTER_ID: &str = "simulated";
const TICK: Duration = Duration::from_millis(50);
/// A member that has not run for this long answers nobody.
const SILENCE: Duration = Duration::from_millis(90);

/// The quorum as a whole. Members are numbered by node id.
pub struct Quorum {
    members: Vec<Member>,
    /// The image after each committed entry, and the empty one before the first.
    images: RefCell<Vec<Image>>,
    /// What the latest leader has proposed beyond those.
    proposed: RefCell<Vec<Change>>,
    /// The latest term, and who won it.
    term: Cell<(u64, Option<usize>)>,
    stirred: Signal,
}

struct Member {
    machine: Machine,
    seat: RefCell<Seat>,
    /// Its directory has a seat. Only then does its vote count.
    seated: Cell<bool>,
    applied: Cell<usize>,
    ran_at: Cell<Option<Duration>>,
}

/// One process's view of the quorum.
#[derive(Clone)]
pub struct SimLog(Rc<View>);

struct View {
    quorum: Rc<Quorum>,
    index: usize,
    identity: Identity,
    config: Arc<BrokerConfig>,
    me: Arc<Me>,
    roster: RefCell<Roster>,
    /// The term in which it believes that it leads.
    leads_in: Cell<Option<u64>>,
    /// When it gives up on the leader that it knows, itself included.
    patient_until: Cell<Duration>,
    changed: Signal,
}

impl Quorum {
    pub fn new(members: impl Iterator<Item = (Machine, Seat)>) -> Rc<Self> {
        let member = |(machine, seat)| Member {
            machine,
            seat: RefCell::new(seat),
            seated: Cell::new(false),
            applied: Cell::new(0),
            ran_at: Cell::new(None),
        };
        Rc::new(Self {
            members: members.map(member).collect(),
            images: RefCell::new(vec![Image::default()]),
            proposed: RefCell::default(),
            term: Cell::default(),
            stirred: Signal::default(),
        })
    }

    /// All that is committed, which no node need know yet.
    pub fn image(&self) -> Image {
        self.images.borrow()[self.committed()].clone()
    }

    pub fn committed(&self) -> usize {
        self.images.borrow().len() - 1
    }

    /// Raised when something is proposed or committed, and at each election.
    pub fn stirred(&self) -> &Signal {
        &self.stirred
    }

    pub fn leader(&self) -> Option<NodeId> {
        self.term.get().1.map(|index| NodeId(index as i32))
    }

    /// Ends the leader's term without telling it, as a vote that it did not hear of would.
    pub fn depose(&self) {
        self.term.update(|(term, _)| (term, None));
        self.stirred.raise();
    }

    pub fn is_seated(&self, node: NodeId) -> bool {
        self.members[node.0 as usize].seated.get()
    }

    pub fn wipe(&self, node: NodeId) {
        let member = &self.members[node.0 as usize];
        member.seated.set(false);
        member.applied.set(0);
    }

    fn answers(&self, from: usize, to: usize) -> bool {
        let [here, there] = [from, to].map(|index| self.members[index].machine);
        let runs = self.members[to].ran_at.get().is_some_and(|at| Sim::elapsed() < at + SILENCE);
        runs && Sim::has_route(here, there) && Sim::has_route(there, here)
    }

    fn voters(&self) -> impl Iterator<Item = usize> {
        (0..self.members.len()).filter(|&index| self.members[index].seat.borrow().voter)
    }

    fn has_majority(&self, index: usize, agrees: impl Fn(usize) -> bool) -> bool {
        let counts = |voter: &usize| {
            self.members[*voter].seated.get() && self.answers(index, *voter) && agrees(*voter)
        };
        2 * self.voters().filter(counts).count() > self.voters().count()
    }

    /// The latest leader, if this member hears from it.
    fn leader_heard_by(&self, index: usize) -> Option<usize> {
        self.term.get().1.filter(|&leader| self.answers(index, leader))
    }

    fn commit(&self, count: usize) {
        for change in self.proposed.borrow_mut().drain(..count) {
            let mut image = self.image();
            image.apply(self.committed() as u64 + 1, change);
            self.images.borrow_mut().push(image);
        }
        self.stirred.raise();
    }

    /// The winner may hold any prefix of what the last leader had proposed.
    fn elect(&self, index: usize) -> u64 {
        let proposed = self.proposed.borrow().len();
        self.commit(within(0..proposed + 1));
        self.proposed.take();
        self.term.update(|(term, _)| (term + 1, Some(index)));
        self.term.get().0
    }
}

impl SimLog {
    pub fn open(quorum: Rc<Quorum>, identity: Identity, config: Arc<BrokerConfig>, me: Arc<Me>) -> Self {
        let view = View {
            index: identity.node_id.0 as usize,
            quorum,
            identity,
            config,
            me,
            roster: RefCell::default(),
            leads_in: Cell::new(None),
            patient_until: Cell::new(Sim::elapsed() + millis(0..200)),
            changed: Signal::default(),
        };
        if view.member().seated.get() {
            view.catch_up(view.member().applied.get(), None);
        }
        Self(Rc::new(view))
    }
}

impl View {
    fn member(&self) -> &Member {
        &self.quorum.members[self.index]
    }

    /// The first cluster is founded once every voter is there. Later a node needs a leader with a majority.
    async fn join(&self) -> std::io::Result<()> {
        let quorum = &self.quorum;
        loop {
            self.member().ran_at.set(Some(Sim::elapsed()));
            let is_founding = quorum.term.get().0 == 0 && self.member().seat.borrow().voter;
            let leader = quorum.leader_heard_by(self.index);
            if (is_founding && quorum.voters().all(|voter| quorum.answers(self.index, voter)))
                || leader.is_some_and(|leader| quorum.has_majority(leader, |_| true))
            {
                break;
            }
            Sim::sleep(TICK).await;
        }
        self.identity.clone().join::<Sim>(&self.config.data_dir, CLUSTER_ID.into()).await?;
        self.me.cluster_id.get_or_init(|| CLUSTER_ID.into());
        self.member().seat.borrow_mut().directory = self.identity.directory;
        self.member().seated.set(true);
        Ok(())
    }

    fn catch_up(&self, applied: usize, leader: Option<usize>) {
        let seats = self.quorum.members.iter().map(|member| member.seat.borrow());
        let members = seats.filter(|seat| !seat.directory.is_nil()).map(|seat| seat.clone()).collect();
        let roster = Roster { leader: leader.map(|index| NodeId(index as i32)), members };
        let has_moved = self.member().applied.replace(applied) != applied;
        if self.roster.replace(roster.clone()) != roster || has_moved {
            self.changed.raise();
        }
    }

    fn be_patient(&self) {
        let most_ms = self.config.cluster.session_timeout.as_millis() as usize + 200;
        self.patient_until.set(Sim::elapsed() + millis(60..most_ms));
    }

    fn is_leader(&self) -> bool {
        self.leads_in.get().is_some_and(|term| self.quorum.term.get() == (term, Some(self.index)))
    }

    fn take_turn(&self) {
        let (quorum, index) = (&self.quorum, self.index);
        self.member().ran_at.set(Some(Sim::elapsed()));
        if self.is_leader() && quorum.has_majority(index, |_| true) {
            let proposed = quorum.proposed.borrow().len();
            if proposed > 0 {
                quorum.commit(proposed);
            }
            self.catch_up(quorum.committed(), Some(index));
            return self.be_patient();
        }
        let is_patient = Sim::elapsed() < self.patient_until.get();
        if self.leads_in.get().is_some() && is_patient {
            return;
        }
        // It has stepped down, or has restarted.
        if quorum.term.get().1 == Some(index) {
            quorum.depose();
        }
        if self.leads_in.take().is_some() {
            self.changed.raise();
        }
        if let Some(leader) = quorum.leader_heard_by(index) {
            // A leader may have committed entries that it has not passed on yet.
            let behind = quorum.committed() - self.member().applied.get();
            let late = if one_in(8) { within(0..behind + 1) } else { 0 };
            self.catch_up(quorum.committed() - late, Some(leader));
            self.be_patient();
        } else if !is_patient {
            let is_leaderless = |voter| quorum.leader_heard_by(voter).is_none();
            if self.member().seat.borrow().voter && quorum.has_majority(index, is_leaderless) {
                self.leads_in.set(Some(quorum.elect(index)));
                self.catch_up(quorum.committed(), Some(index));
                self.be_patient();
            } else {
                self.catch_up(self.member().applied.get(), None);
            }
        }
    }
}

impl MetadataLog for SimLog {
    fn image(&self) -> Image {
        self.0.quorum.images.borrow()[self.0.member().applied.get()].clone()
    }

    fn roster(&self) -> Roster {
        self.0.roster.borrow().clone()
    }

    fn changed(&self) -> &Signal {
        &self.0.changed
    }

    async fn run(&self) -> anyhow::Error {
        let view = &self.0;
        if !view.member().seated.get()
            && let Err(error) = view.join().await
        {
            return error.into();
        }
        loop {
            view.take_turn();
            if timeout::<Sim, _>(TICK, view.quorum.stirred.next()).await.is_some() {
                view.member().ran_at.set(Some(Sim::elapsed()));
                Sim::sleep(any_time(30)).await;
            }
        }
    }

    async fn answer(&self, _: &Hello, _: Bytes) -> Option<Bytes> {
        None
    }

    async fn close(&self) {
        self.0.member().ran_at.set(None);
    }

    async fn propose(&self, change: Change) -> Result<bool, NotLeading> {
        let (view, quorum) = (&self.0, &self.0.quorum);
        let term = view.leads_in.get().ok_or(NotLeading)?;
        let index = view.is_leader().then(|| {
            quorum.proposed.borrow_mut().push(change);
            quorum.stirred.raise();
            quorum.committed() + quorum.proposed.borrow().len()
        });
        loop {
            view.changed.next().await;
            if view.leads_in.get() != Some(term) {
                return Err(NotLeading);
            }
            if let Some(index) = index.filter(|&index| view.member().applied.get() >= index) {
                return Ok(quorum.images.borrow()[index].version == index as u64);
            }
        }
    }

    async fn change_seat(&self, _: SeatChange) -> Result<Result<(), Refusal>, NotLeading> {
        self.0.leads_in.get().ok_or(NotLeading)?;
        Ok(refuse(ResponseError::InvalidRequest, "The simulated quorum keeps its members."))
    }

    fn report(&self) -> Result<QuorumReport, NotLeading> {
        let (view, term) = (&self.0, self.0.leads_in.get().ok_or(NotLeading)?);
        let progress = |member: &Member| (member.seat.borrow().clone(), member.applied.get() as u64);
        let members = view.quorum.members.iter().map(progress).collect();
        Ok(QuorumReport {
            leader: view.me.node,
            term,
            committed: view.member().applied.get() as u64,
            members,
        })
    }
}
