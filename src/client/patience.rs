//! How long to keep trying. It follows one spell of trouble, from its first error until a success or the limit.

use std::time::{Duration, Instant};

use super::Error;
use crate::platform::Platform;

const PAUSE_MIN: Duration = Duration::from_millis(20);
const PAUSE_MAX: Duration = Duration::from_millis(500);
/// Shorter trouble is routine, such as a coordinator that is loading, and goes unmentioned.
const QUIET: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub struct Patience {
    limit: Duration,
    /// Tells the user of something that does not end the work.
    pub(super) warn: fn(&str),
    since: Option<Instant>,
    has_warned: bool,
}

impl Patience {
    pub fn new(limit: Duration, warn: fn(&str)) -> Self {
        Self { limit, warn, since: None, has_warned: false }
    }

    /// Ends the spell.
    pub(super) fn restore(&mut self) {
        *self = Self::new(self.limit, self.warn);
    }

    /// Pauses before another attempt, or hands the error back if there should be none.
    pub(super) async fn bear<P: Platform>(&mut self, error: Error) -> Result<(), Error> {
        P::sleep(self.pause(error, P::now())?).await;
        Ok(())
    }

    fn pause(&mut self, error: Error, now: Instant) -> Result<Duration, Error> {
        let lasted = now - *self.since.get_or_insert(now);
        if !error.is_passing() || lasted >= self.limit {
            return Err(error);
        }
        if !self.has_warned && (lasted >= QUIET || matches!(error, Error::TimedOut { .. })) {
            self.has_warned = true;
            (self.warn)(&format!(
                "{error}. Trying again for up to {}",
                humantime::format_duration(self.limit)
            ));
        }
        Ok((lasted / 8).clamp(PAUSE_MIN, PAUSE_MAX))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_passing_trouble_is_borne_and_only_until_the_limit() {
        let leaderless = || Error::NoLeader { topic: "t".into(), partition: 0 };
        let (start, limit) = (Instant::now(), Duration::from_secs(10));
        let mut patience = Patience::new(limit, |_| {});
        assert!(patience.pause(Error::NoTopic("t".into()), start).is_err());
        assert_eq!(patience.pause(leaderless(), start).unwrap(), PAUSE_MIN);
        assert!(!patience.has_warned);
        assert_eq!(patience.pause(leaderless(), start + 2 * QUIET).unwrap(), PAUSE_MAX);
        assert!(patience.has_warned);
        assert!(patience.pause(leaderless(), start + limit).is_err());
        patience.restore();
        assert_eq!(patience.pause(leaderless(), start + limit).unwrap(), PAUSE_MIN);
    }
}
