//! Turns a fuzzer's bytes into choices. Once they have run out, each choice is the first.

pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or_default()
    }

    /// Up to so many.
    pub fn bytes(&mut self, count: usize) -> &'a [u8] {
        self.0.split_off(..count.min(self.0.len())).unwrap_or_default()
    }

    pub fn below(&mut self, limit: usize) -> usize {
        let bytes = self.bytes(if limit > 256 { 3 } else { 1 });
        bytes.iter().fold(0, |sum, byte| sum << 8 | usize::from(*byte)) % limit.max(1)
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }
}

/// So many random inputs, the same each time.
pub fn noise(count: u64, most_bytes: usize) -> Vec<Vec<u8>> {
    let one = |mut random: fastrand::Rng| (0..random.usize(1..=most_bytes)).map(|_| random.u8(..)).collect();
    (0..count).map(fastrand::Rng::with_seed).map(one).collect()
}
