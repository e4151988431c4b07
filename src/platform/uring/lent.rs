//! Lends the result of a disk read to other threads without copying it.
//!
//! glommio reads only into buffers of its own, whose handles count references without atomics. Any thread
//! may look at the bytes, but the handle must go home to be dropped.

use std::cell::OnceCell;
use std::mem::ManuallyDrop;
use std::thread::{self, ThreadId};

use bytes::Bytes;
use futures_channel::mpsc::{UnboundedSender, unbounded};
use futures_lite::StreamExt;
use glommio::io::ReadResult;

thread_local! {
    static HOME: OnceCell<UnboundedSender<Handle>> = const { OnceCell::new() };
}

/// Leaks unless released on its home thread, which happens only if that executor has ended.
struct Handle(ManuallyDrop<ReadResult>);

// SAFETY: away from home the handle is only moved and dereferenced. Dereferencing reads a pointer and a
// length, touches no reference count, and gives bytes that nothing writes once the read has completed.
unsafe impl Send for Handle {}

impl Handle {
    fn release(self) {
        drop(ManuallyDrop::into_inner(self.0));
    }
}

struct Loan {
    handle: Option<Handle>,
    thread: ThreadId,
    home: UnboundedSender<Handle>,
}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        self.handle.as_ref().map_or(&[], |handle| &handle.0)
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let Some(handle) = self.handle.take() else { return };
        if thread::current().id() == self.thread {
            handle.release();
        } else {
            self.home.unbounded_send(handle).ok();
        }
    }
}

pub(super) fn lend(result: ReadResult) -> Bytes {
    let home = HOME.with(|home| home.get().cloned()).expect("reads are made on an executor");
    let handle = Some(Handle(ManuallyDrop::new(result)));
    Bytes::from_owner(Loan { handle, thread: thread::current().id(), home })
}

/// The task that releases this thread's loans. Their number is bounded by the budget they are charged to.
pub(super) fn take_back() -> impl Future<Output = ()> {
    let (home, returned) = unbounded();
    HOME.with(|cell| cell.set(home)).expect("a thread runs one executor");
    returned.for_each(Handle::release)
}
