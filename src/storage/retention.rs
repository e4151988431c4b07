//! Deletes old segments in two steps: the log's start moves at once, and the files go only when a durable
//! checkpoint no longer lists them.

use std::io;
use std::rc::Rc;

use super::Log;

use super::layout::Layout;
use crate::config::TopicConfig;
use crate::platform::Platform;
use crate::types::Offset;

impl<P: Platform> Log<P> {
    /// Applies the topic's retention to the segments that lie wholly below `committed`.
    pub fn expire(&self, committed: Offset, now_ms: i64) {
        let start = {
            let state = self.state.borrow();
            retained_from(&state.layout, &state.config, committed, now_ms)
        };
        self.advance_start(start);
    }

    /// Makes everything below `start` unreadable. That survives a crash once a checkpoint has been made.
    pub fn advance_start(&self, start: Offset) {
        let layout = &mut self.state.borrow_mut().layout;
        let start = start.min(layout.end);
        if start > layout.start && !self.is_damaged() {
            layout.start = start;
            if start == layout.end && layout.active().base < start {
                layout.roll();
            }
            self.dirty.set(true);
        }
    }

    pub(super) async fn remove_segments_below(self: &Rc<Self>, start: Offset) -> io::Result<()> {
        self.with_writer(async |_| {
            let dead = self.state.borrow_mut().layout.forget_below(start);
            for &base in &dead {
                self.folder.remove_segment::<P>(base).await?;
                // Only now, since reads are not held back, and one could open it until then.
                self.shared.files.forget((self.id, base));
            }
            tracing::info!(
                "deleted {} segments of {} below offset {start}",
                dead.len(),
                self.folder.0.display()
            );
            P::sync(&self.folder.0).await
        })
        .await
    }
}

/// As in Kafka, a segment goes when its newest record is too old, or when the rest still fill the quota.
fn retained_from(layout: &Layout, config: &TopicConfig, committed: Offset, now_ms: i64) -> Offset {
    let live = layout.live();
    let mut rest_bytes: u64 = live.iter().map(|segment| segment.size.0).sum();
    let mut start = layout.start;
    for segment in live.iter().take_while(|_| config.delete) {
        rest_bytes -= segment.size.0;
        let too_old =
            config.retention_ms.is_some_and(|limit| now_ms.saturating_sub(segment.latest_ms()) > limit);
        let too_much = config.retention_bytes.is_some_and(|limit| rest_bytes >= limit);
        let end = layout.end_of_segment(segment.base);
        if end > committed || !(too_old || too_much) {
            break;
        }
        start = end;
    }
    start
}
