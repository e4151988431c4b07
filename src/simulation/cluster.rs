//! The nodes of a run, their quorum and their clients, and what is known of the damage done to them.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use uuid::Uuid;

use super::host::Host;
use super::metadata::Quorum;
use super::scenario::{CLIENT_PORT, CONTROLLER_PORT, Scenario, host_name};
use super::workload::{Target, Workload};
use crate::cluster::log::Seat;
use crate::cluster::{Image, PartitionState};
use crate::config::Endpoint;
use crate::platform::sim::Machine;
use crate::types::{NodeId, PartitionId};

pub struct Cluster {
    pub scenario: Scenario,
    /// By node id.
    pub hosts: Vec<Rc<Host>>,
    pub quorum: Rc<Quorum>,
    pub workload: Rc<Workload>,
    /// Replicas whose files were tampered with, until they have started over.
    pub tainted: RefCell<BTreeSet<(NodeId, PartitionId)>>,
}

impl Cluster {
    pub fn new(scenario: Scenario) -> Rc<Self> {
        let ids = || (0..scenario.nodes as i32).map(NodeId);
        let machines: Vec<_> = ids().map(|id| Machine::add(&host_name(id))).collect();
        let seats = ids().map(|node| {
            let voter = (node.0 as usize) < scenario.voters;
            let address =
                Endpoint { host: host_name(node), port: if voter { CONTROLLER_PORT } else { CLIENT_PORT } };
            Seat { node, directory: Uuid::nil(), address: Some(address), voter }
        });
        let quorum = Quorum::new(machines.iter().copied().zip(seats));
        let host = |(id, machine)| Host::new(id, machine, scenario.config(id), quorum.clone());
        let brokers =
            scenario.brokers().into_iter().map(|id| Endpoint { host: host_name(id), port: CLIENT_PORT });
        Rc::new(Self {
            hosts: ids().zip(machines).map(host).collect(),
            workload: Workload::new(brokers.collect(), scenario.rest_max_ms),
            quorum,
            scenario,
            tainted: RefCell::default(),
        })
    }

    pub fn host(&self, node: NodeId) -> &Rc<Host> {
        &self.hosts[node.0 as usize]
    }

    /// Every partition as it is committed, internal ones included.
    pub fn partitions(&self) -> Vec<(Target, PartitionState)> {
        let image = self.quorum.image();
        let topics = image.topics.values();
        let states = topics.flat_map(|topic| topic.states().map(|(id, state)| (id, &topic.name, state)));
        states.map(|(id, name, state)| (self.workload.target(id, name), state.clone())).collect()
    }

    pub fn is_tainted(&self, node: NodeId, id: PartitionId) -> bool {
        self.tainted.borrow().contains(&(node, id))
    }

    pub fn is_forfeited(&self, id: PartitionId) -> bool {
        self.workload.history.borrow().logs.get(&id).is_some_and(|log| log.forfeited)
    }

    /// Whether a replica is as the controller believes it to be.
    pub fn is_intact(&self, image: &Image, node: NodeId, id: PartitionId) -> bool {
        let directory = image.brokers.get(&node).map(|broker| broker.registration.directory);
        directory == Some(self.host(node).directory.get()) && !self.is_tainted(node, id)
    }

    /// Whether some other replica has all that is committed, and is one that the controller would turn to.
    pub fn can_spare(&self, node: NodeId, id: PartitionId, state: &PartitionState) -> bool {
        let image = self.quorum.image();
        // A move may be cancelled, which drops the replicas that it added.
        let stays = |other: &&NodeId| **other != node && !state.adding.contains(other);
        let mut others = state.replicas.iter().filter(stays);
        // Two spoilt copies could make up a minimum between them, and the sound one would then be dropped.
        let is_other_tainted =
            state.replicas.iter().any(|&other| other != node && self.is_tainted(other, id));
        state.replicas.len() - state.removing.len() > 1
            && !is_other_tainted
            && others.any(|&other| state.relies_on(other) && self.is_intact(&image, other, id))
    }
}
