//! Cursors, and the reads that fill them.
//!
//! A cursor remembers where a recent cold read ended, so a consumer that goes on from there needs no index and
//! finds the next bytes already on their way.

use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_channel::oneshot;

use super::Log;
use super::window::Window;
use crate::platform::{Budget, Charge, DirectFile, Platform, Priority, block_start, timeout};
use crate::record::BatchHeader;
use crate::types::{Offset, Position};

const CURSORS_MAX: usize = 8;
/// Read-ahead doubles up to this, and no one read takes more unless a single batch is larger.
const WINDOW_MAX_BYTES: usize = 4 << 20;
const IDLE_LIMIT: Duration = Duration::from_secs(2);
/// Fetches hold memory on one shard while they read on another, so an endless wait could deadlock.
const MEMORY_WAIT_LIMIT: Duration = Duration::from_millis(250);

pub struct Cursor {
    pub segment: Offset,
    pub position: Position,
    /// The first offset of the batch at `position`, or of the gap before it.
    pub next: Offset,
    /// The bytes from `position` on.
    pub window: Window,
    window_bytes: usize,
    used: Instant,
    /// Its pieces queue for the drive one at a time, so readers take turns however much each has asked for.
    line: Rc<Budget>,
}

impl Cursor {
    pub fn at_start_of(segment: Offset, now: Instant) -> Self {
        Self {
            segment,
            position: Position(0),
            next: segment,
            window: Window::default(),
            window_bytes: 0,
            used: now,
            line: Rc::new(Budget::new(1)),
        }
    }

    pub fn pass(&mut self, header: &BatchHeader) {
        self.position = self.position + header.size();
        self.next = header.next_offset();
        self.window.pass(header.size());
    }
}

impl<P: Platform> Log<P> {
    pub(super) fn take_cursor(&self, from: Offset) -> Option<Cursor> {
        let state = &mut *self.state.borrow_mut();
        let segment = state.layout.segment_at(from).base;
        let index =
            state.cursors.iter().position(|cursor| (cursor.segment, cursor.next) == (segment, from))?;
        Some(state.cursors.remove(index))
    }

    /// Doubles the window, and makes it hold `bytes` if that is allowed.
    pub(super) fn widen(&self, cursor: &mut Cursor, bytes: usize) {
        let most = WINDOW_MAX_BYTES.min(self.shared.cold_reads.limit() / 8);
        cursor.window_bytes = (2 * cursor.window_bytes).max(bytes).min(most);
    }

    /// How much of the cursor's segment is in its file, from the cursor on.
    pub(super) fn written_after(&self, cursor: &Cursor) -> usize {
        let state = self.state.borrow();
        let segment = state.layout.segment_at(cursor.segment);
        let end = if segment.base == state.frontier.segment { state.frontier.position } else { segment.size };
        let in_file = segment.base == cursor.segment && segment.base <= state.frontier.segment;
        if in_file { end.0.saturating_sub(cursor.position.0) as usize } else { 0 }
    }

    /// Asks for a window that holds at least `needed`, which is in the file. `false` if there is no memory for it.
    pub(super) async fn ask_for(self: &Rc<Self>, cursor: &mut Cursor, needed: usize, may_wait: bool) -> bool {
        let (budget, bytes) =
            (&self.shared.cold_reads, cursor.window_bytes.min(self.written_after(cursor)).max(needed));
        let mut charge = budget.try_charge(bytes - cursor.window.asked_bytes());
        if charge.is_none() && may_wait {
            // Readers that each kept half of a batch could wait for one another.
            cursor.window = Window::default();
            charge = timeout::<P, _>(MEMORY_WAIT_LIMIT, budget.charge(bytes)).await;
        }
        charge.map(|charge| self.start_reads(cursor, charge)).is_some()
    }

    /// Reads as much as `charge` covers, after what the cursor has asked for already.
    fn start_reads(self: &Rc<Self>, cursor: &mut Cursor, charge: Charge) {
        let (shared, segment) = (&self.shared, cursor.segment);
        let mut at = cursor.position + cursor.window.asked_bytes();
        let end = at + charge.amount();
        while at < end {
            let bytes = end.min(block_start(at + shared.pace.read_piece_bytes::<P>())) - at;
            let (log, line, (done, piece)) = (self.clone(), cursor.line.clone(), oneshot::channel());
            let (memory, files) = (shared.cold_reads.force(bytes), self.read_turns.force(1));
            cursor.window.expect(piece, bytes);
            P::spawn(Priority::ColdRead, async move {
                let (_files, first) = (files, line.charge(1).await);
                if !done.is_canceled() {
                    let _slot = log.shared.pace.read_slot::<P>(bytes).await;
                    drop(first);
                    let read = async { log.segment_file(segment).await?.read(at, bytes).await };
                    done.send(read.await.map(|piece| memory.attach(piece))).ok();
                }
            });
            at = at + bytes;
        }
    }

    /// Keeps the cursor for the next read, and tops its window up if it `moved`.
    pub(super) fn keep_cursor(self: &Rc<Self>, mut cursor: Cursor, moved: bool) {
        let segment = self.layout().segment_at(cursor.next).base;
        if segment != cursor.segment {
            cursor = Cursor { window_bytes: cursor.window_bytes, ..Cursor::at_start_of(segment, P::now()) };
        }
        cursor.used = P::now();
        // Read-ahead leaves half of the budget to reads that somebody is waiting for, and gives way near its end.
        let budget = &self.shared.cold_reads;
        let wanted = cursor.window_bytes.min(self.written_after(&cursor));
        let missing = wanted.saturating_sub(cursor.window.asked_bytes());
        if budget.has_waiters() || budget.used() > budget.limit() / 4 * 3 {
            cursor.window = Window::default();
        } else if moved && missing > wanted / 8 && budget.used() < budget.limit() / 2 {
            self.start_reads(&mut cursor, budget.force(missing));
        }
        let cursors = &mut self.state.borrow_mut().cursors;
        if cursors.len() == CURSORS_MAX {
            cursors.remove(0);
        }
        cursors.push(cursor);
    }

    pub(super) fn drop_idle_read_ahead(&self, now: Instant) {
        let cursors = &mut self.state.borrow_mut().cursors;
        for cursor in cursors.iter_mut().filter(|cursor| now - cursor.used > IDLE_LIMIT) {
            (cursor.window, cursor.window_bytes) = (Window::default(), 0);
        }
    }
}
