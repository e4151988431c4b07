//! Bugs that the simulation plants, to show that it would catch them. Outside tests none can be.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    /// Writes to the journal are never synced.
    #[cfg(test)]
    SkipSync,
    /// `acks=all` waits only for the leader's disk.
    AcknowledgeEarly,
    /// A follower cuts its log to its own high watermark when it loses its leader.
    TruncateToWatermark,
    FollowerForgetsProducers,
    /// The controller takes a follower in sync on what an earlier life of its broker fetched.
    AdmitStaleBroker,
    /// A leader does not wait for a follower that it has proposed.
    IgnoreProposed,
    /// A leader does not compare a follower's last epoch with its own log.
    OverlookDivergence,
    /// Every topic allows unclean elections.
    ElectAnyone,
    /// The last stable offset is one too high.
    StableOffByOne,
}

#[cfg(not(test))]
impl Bug {
    #[inline(always)]
    pub const fn is_planted(self) -> bool {
        false
    }
}

#[cfg(test)]
thread_local! {
    static PLANTED: std::cell::Cell<Option<Bug>> = const { std::cell::Cell::new(None) };
}

#[cfg(test)]
impl Bug {
    /// For this thread.
    pub fn plant(bug: Option<Self>) {
        PLANTED.set(bug);
    }

    pub fn is_planted(self) -> bool {
        PLANTED.get() == Some(self)
    }
}
