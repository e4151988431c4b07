//! Carries replication between brokers. The rules are the partition's; here are its tasks and connections.

mod follow;
mod lead;
mod report;
mod throttle;
mod watermarks;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::{Rc, Weak};
use std::time::Duration;

pub use follow::follow;
pub use lead::serve_peer;
pub use report::keep_reporting;
pub use throttle::Throttle;
pub use watermarks::watermarks_of;

use crate::peer::Dialer;
use crate::platform::{Budget, Seldom, Signal};
use crate::types::{NodeId, PartitionId};

const WARNING_INTERVAL: Duration = Duration::from_secs(10);

/// One shard's share of it.
pub struct Replication {
    /// To each leader, for replicas in sync and for the others, whose large deliveries must not delay those.
    dialers: RefCell<BTreeMap<(NodeId, bool), Weak<Dialer>>>,
    /// Deliveries that are not yet durable. Produce requests wait for other brokers' deliveries, so a budget
    /// shared with them could deadlock.
    pub memory: Rc<Budget>,
    /// The files of damaged logs, kept until the replica is in sync again.
    pub set_aside: RefCell<BTreeMap<PartitionId, PathBuf>>,
    /// Raised when a replica may have something for the controller.
    pub news: Signal,
    pub warning: Seldom,
}

impl Replication {
    pub fn new(memory_bytes: usize) -> Self {
        Self {
            dialers: RefCell::default(),
            memory: Rc::new(Budget::new(memory_bytes)),
            set_aside: RefCell::default(),
            news: Signal::default(),
            warning: Seldom::every(WARNING_INTERVAL),
        }
    }
}
