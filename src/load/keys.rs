//! A run's keys, each on the partition where Kafka's Java producer would put it.

use crate::client::partition_of;

pub const KEYS_MAX: usize = 10_000_000;
pub const KEY_BYTES: usize = 8;

/// The letter k and a number of seven digits.
pub type Key = [u8; KEY_BYTES];

/// By partition. With few keys, some partitions have none.
pub fn place(count: usize, partitions: usize) -> Vec<Vec<Key>> {
    let mut placed = vec![Vec::new(); partitions];
    for mut number in 0..count {
        let mut key = [b'k'; KEY_BYTES];
        for digit in key[1..].iter_mut().rev() {
            (*digit, number) = (b'0' + (number % 10) as u8, number / 10);
        }
        placed[partition_of(&key, partitions)].push(key);
    }
    placed
}
