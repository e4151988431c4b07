//! Where the other members are, and a connection to each.
//!
//! A member is called at the address in the log, unless it has since been heard from at another. Otherwise
//! voters that all moved could never elect the leader that records their moves.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use serde::de::DeserializeOwned;

use super::Membership;
use super::messages::{Call, Question};
use super::stored::Member;
use crate::config::Endpoint;
use crate::peer::{Dialer, Me, Purpose, from_json, printable, to_json};
use crate::platform::Signal;
use crate::platform::uring::Uring;
use crate::types::NodeId;

struct Peer {
    node: NodeId,
    recorded: Option<Endpoint>,
    dialer: Option<Rc<Dialer>>,
    /// Why the last call failed, if it did.
    failure: Option<String>,
    /// The last term in which a request for its vote came to an end.
    canvassed: u64,
}

pub struct Peers {
    id: u64,
    address: Option<Endpoint>,
    me: Arc<Me>,
    known: RefCell<BTreeMap<u64, Peer>>,
    pub canvassed: Signal,
}

impl Peers {
    pub fn new(id: u64, address: Option<Endpoint>, me: Arc<Me>) -> Self {
        Self { id, address, me, known: RefCell::default(), canvassed: Signal::default() }
    }

    fn dial(&self, node: NodeId, address: Endpoint) -> Rc<Dialer> {
        Rc::new(Dialer::new(self.me.clone(), Some(node), address, Purpose::Quorum))
    }

    /// A dialer that names no cluster, and so is let in by a node of any.
    pub fn dial_as_stranger(&self, node: Option<NodeId>, address: Endpoint) -> Dialer {
        let me = Me { node: self.me.node, cluster_id: OnceLock::new(), security: self.me.security.clone() };
        Dialer::new(Arc::new(me), node, address, Purpose::Quorum)
    }

    /// Takes note of what the log says about a member.
    pub fn record(&self, id: u64, member: &Member) {
        let mut known = self.known.borrow_mut();
        let unknown = Peer { node: member.node, recorded: None, dialer: None, failure: None, canvassed: 0 };
        let peer = known.entry(id).or_insert(unknown);
        if peer.recorded != member.address {
            peer.recorded = member.address.clone();
            if peer.dialer.as_ref().map(|dialer| &dialer.address) != member.address.as_ref() {
                peer.dialer = member.address.clone().map(|address| self.dial(peer.node, address));
            }
        }
    }

    pub fn record_all(&self, membership: &Membership) {
        self.known.borrow_mut().retain(|id, _| membership.get_node(id).is_some());
        membership.nodes().for_each(|(id, member)| self.record(*id, member));
    }

    /// Takes note of where a member says it is. A copy of its directory cannot take over a live connection.
    pub fn heard_at(&self, id: u64, address: Option<&Endpoint>) {
        if let (Some(peer), Some(address)) = (self.known.borrow_mut().get_mut(&id), address)
            && peer.dialer.as_ref().is_none_or(|dialer| dialer.address != *address && !dialer.is_open())
        {
            peer.dialer = Some(self.dial(peer.node, address.clone()));
        }
    }

    pub fn dialer(&self, id: u64) -> Option<Rc<Dialer>> {
        self.known.borrow().get(&id)?.dialer.clone()
    }

    pub fn failure(&self, id: u64) -> Option<String> {
        self.known.borrow().get(&id)?.failure.clone()
    }

    pub fn note_canvassed(&self, id: u64, term: u64) {
        if let Some(peer) = self.known.borrow_mut().get_mut(&id) {
            peer.canvassed = peer.canvassed.max(term);
        }
        self.canvassed.raise();
    }

    pub fn is_canvassed(&self, id: u64, term: u64) -> bool {
        self.known.borrow().get(&id).is_none_or(|peer| peer.canvassed >= term)
    }

    pub fn encode(&self, to: Option<u64>, question: Question) -> Bytes {
        to_json(&Call { from: self.id, address: self.address.clone(), to, question })
    }

    pub async fn ask<T: DeserializeOwned>(&self, id: u64, question: Question) -> Result<T, String> {
        self.send(id, self.encode(Some(id), question)).await
    }

    pub async fn send<T: DeserializeOwned>(&self, id: u64, call: Bytes) -> Result<T, String> {
        let dialer = self.reach(id).await?;
        let answer = exchange(&dialer, call).await;
        self.note_failure(id, answer.as_ref().err());
        answer
    }

    /// The member's dialer, once it is connected.
    pub async fn reach(&self, id: u64) -> Result<Rc<Dialer>, String> {
        let reaching = async {
            let dialer = self.dialer(id).ok_or("it has no listener for its peers")?;
            dialer.link::<Uring>().await.map_err(|error| error.to_string())?;
            Ok(dialer)
        };
        reaching.await.inspect_err(|why| self.note_failure(id, Some(why)))
    }

    fn note_failure(&self, id: u64, why: Option<&String>) {
        if let Some(peer) = self.known.borrow_mut().get_mut(&id) {
            peer.failure = why.cloned();
        }
    }
}

pub async fn exchange<T: DeserializeOwned>(dialer: &Dialer, call: Bytes) -> Result<T, String> {
    let answer = dialer.call::<Uring>(call).await.map_err(|error| error.to_string())?;
    let answer: Result<T, String> = from_json(&answer).ok_or("its answer is malformed")?;
    answer.map_err(|why| printable(&why))
}
