//! Paces the copying of replicas that are being moved, over all of a broker's shards.

use std::sync::Mutex;
use std::time::{Duration, Instant};

/// Batches are copied whole, so a tiny rate would otherwise stop a replica for good.
const PAUSE_MAX: Duration = Duration::from_secs(60);

/// The rate, and when all that has been copied at it is paid for. Only throttled replicas take the lock.
#[derive(Default)]
pub struct Throttle(Mutex<Option<(u64, Instant)>>);

impl Throttle {
    /// A tenth of a second's worth, so that the rate holds over short times too.
    pub fn step_bytes(bytes_per_s: u64) -> usize {
        (bytes_per_s / 10).max(1024) as usize
    }

    /// Counts bytes that were copied, and returns how long their replica must now wait.
    pub fn pause_after(&self, bytes: usize, bytes_per_s: u64, now: Instant) -> Duration {
        let mut paid = self.0.lock().expect("a panic aborts");
        let at_this_rate = paid.filter(|(rate, _)| *rate == bytes_per_s);
        let owed = at_this_rate.map_or(Duration::ZERO, |(_, paid)| paid.saturating_duration_since(now));
        let pause = (owed + Duration::from_secs_f64(bytes as f64 / bytes_per_s as f64)).min(PAUSE_MAX);
        *paid = Some((bytes_per_s, now + pause));
        pause
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replicas_share_the_rate_and_idle_time_earns_nothing() {
        let (throttle, now, ms) = (Throttle::default(), Instant::now(), Duration::from_millis);
        assert_eq!(throttle.pause_after(500, 1000, now), ms(500));
        assert_eq!(throttle.pause_after(500, 1000, now + ms(250)), ms(750));
        assert_eq!(throttle.pause_after(250, 1000, now + ms(9000)), ms(250));
        assert_eq!(throttle.pause_after(500, 4000, now + ms(9000)), ms(125), "a new rate starts afresh");
    }
}
