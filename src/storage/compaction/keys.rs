//! The latest offset of each key, in bounded memory.
//!
//! A key is known by 128 bits of a hash whose secret is drawn for each pass, so no producer can aim at a collision.

use std::collections::BTreeMap;

use siphasher::sip128::SipHasher13;

use crate::platform::Platform;
use crate::types::Offset;

/// An entry is 24 bytes, and the tree's nodes are over half full.
const ENTRY_BYTES: usize = 48;

pub struct Keys {
    hasher: SipHasher13,
    /// A tree, because growing a hash table would stall the shard and double the memory for a moment.
    latest: BTreeMap<(u64, u64), Offset>,
    capacity: usize,
}

impl Keys {
    pub fn new(limit_bytes: usize, secret: [u64; 2]) -> Self {
        let hasher = SipHasher13::new_with_keys(secret[0], secret[1]);
        Self { hasher, latest: BTreeMap::new(), capacity: (limit_bytes / ENTRY_BYTES).max(1) }
    }

    /// Offsets must ascend. `false` if the key is new and there is no room.
    pub fn note(&mut self, key: &[u8], offset: Offset) -> bool {
        let hash = self.hasher.hash(key).as_u64();
        let fits = self.latest.len() < self.capacity || self.latest.contains_key(&hash);
        if fits {
            self.latest.insert(hash, offset);
        }
        fits
    }

    pub fn has_later(&self, key: &[u8], offset: Offset) -> bool {
        self.latest.get(&self.hasher.hash(key).as_u64()).is_some_and(|latest| *latest > offset)
    }

    /// Frees the memory a little at a time.
    pub async fn release<P: Platform>(self) {
        for _ in self.latest.into_iter().step_by(4096) {
            P::share_core().await;
        }
    }
}
