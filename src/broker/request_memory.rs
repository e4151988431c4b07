//! The budgets that a shard's requests are charged to.

use crate::platform::Budget;

/// What each element of a request costs once decoded and answered.
pub const ELEMENT_OVERHEAD_BYTES: usize = 256;
/// A request with more elements than this waits for their memory before it is decoded.
const NARROW_ELEMENTS_MAX: usize = 256;

/// Fetches are kept apart where they can be, because they hold their memory while they wait.
pub struct RequestMemory {
    /// By size, so stalled large frames cannot block small ones. The first is for small fetches.
    frames: [Budget; 4],
    /// What requests with many elements take once decoded. The second is for fetches.
    wide: [Budget; 2],
}

impl RequestMemory {
    pub fn new(bytes: usize) -> Self {
        Self {
            frames: [1, 2, 3, 2].map(|eighths| Budget::new(bytes / 8 * eighths)),
            wide: [(); 2].map(|()| Budget::new(bytes / 2)),
        }
    }

    pub fn for_frame(&self, is_fetch: bool, frame_bytes: usize) -> &Budget {
        let by_size = usize::from(frame_bytes > 64 << 10) + usize::from(frame_bytes > 2 << 20);
        &self.frames[if is_fetch && by_size == 0 { 0 } else { 1 + by_size }]
    }

    /// `None` if they are so few that the frame's budget takes them.
    pub fn for_elements(&self, is_fetch: bool, elements: usize) -> Option<&Budget> {
        (elements > NARROW_ELEMENTS_MAX).then(|| &self.wide[usize::from(is_fetch)])
    }

    pub fn budgets(&self) -> impl Iterator<Item = &Budget> {
        self.frames.iter().chain(&self.wide)
    }
}
