//! Tells an executor's sockets when to try again, from one edge-triggered epoll set.
//!
//! glommio would arm an io_uring poll for each read, and each that fires interrupts the thread even while
//! it runs, at the sender's expense. With epoll a busy thread is not interrupted, and nothing is armed again.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixDatagram;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use futures_lite::AsyncRead;
use slab::Slab;

use super::turns;
use crate::platform::Signal;

const EVENTS_AT_ONCE: usize = 256;
const ENDED: u32 = (libc::EPOLLRDHUP | libc::EPOLLHUP | libc::EPOLLERR) as u32;

thread_local! {
    static CURRENT: RefCell<Option<Rc<Sockets>>> = const { RefCell::new(None) };
}

struct Sockets {
    epoll: OwnedFd,
    states: RefCell<Slab<State>>,
    /// Raised by each read and write.
    used: Signal,
}

#[derive(Default)]
struct State {
    /// Nothing is left to read until the next event.
    drained: bool,
    /// The end of the stream may wait behind the last bytes, with no further event.
    ended: bool,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

fn checked(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Gives this thread its set. The returned task must run on the thread's executor.
pub(super) fn start() -> io::Result<impl Future<Output = ()>> {
    // SAFETY: the call takes no pointer, and nothing else owns the descriptor that it returns.
    let epoll = unsafe { OwnedFd::from_raw_fd(checked(libc::epoll_create1(libc::EPOLL_CLOEXEC))?) };
    let sockets = Rc::new(Sockets { epoll, states: RefCell::default(), used: Signal::default() });
    CURRENT.set(Some(sockets.clone()));
    let silent = UnixDatagram::unbound()?;
    let stand_in = silent.try_clone()?;
    Ok(async move {
        // SAFETY: the descriptor is open, and its ownership passes to the stream.
        let mut stand_in = unsafe { glommio::net::TcpStream::from_raw_fd(stand_in.into_raw_fd()) };
        glommio::spawn_local(sockets.clone().look_while_busy()).detach();
        loop {
            until_readable(sockets.epoll.as_raw_fd(), &mut stand_in, silent.as_raw_fd()).await;
            sockets.deliver_events();
        }
    })
}

/// glommio polls only sockets, and only after a `recv` has found nothing. It submits that poll by descriptor
/// number once the task has yielded, so the number names a silent socket for the `recv` and `target` after it.
async fn until_readable(target: RawFd, stand_in: &mut glommio::net::TcpStream, silent: RawFd) {
    let number = stand_in.as_raw_fd();
    let point_at = |file| {
        // SAFETY: both descriptors are open, and `number` is owned by `stand_in`, which nothing else uses.
        checked(unsafe { libc::dup3(file, number, libc::O_CLOEXEC) }).expect("no new descriptor is needed");
    };
    let mut armed = false;
    poll_fn(|context| {
        if !armed {
            point_at(silent);
        }
        // Once the poll has fired, this reads `target`, which fails at once as it is no socket.
        let read = Pin::new(&mut *stand_in).poll_read(context, &mut [0]);
        if !std::mem::replace(&mut armed, true) {
            point_at(target);
        }
        read.map(drop)
    })
    .await;
}

impl Sockets {
    /// More has often arrived while the last events were served. Looking for it is cheaper than the executor's poll.
    async fn look_while_busy(self: Rc<Self>) {
        loop {
            self.used.next().await;
            if turns::may_take_more() {
                self.deliver_events();
            }
        }
    }

    fn deliver_events(&self) {
        let mut events = [libc::epoll_event { events: 0, u64: 0 }; EVENTS_AT_ONCE];
        // SAFETY: the kernel writes no more events than the array holds.
        let count = unsafe {
            libc::epoll_wait(self.epoll.as_raw_fd(), events.as_mut_ptr(), EVENTS_AT_ONCE as i32, 0)
        };
        let mut states = self.states.borrow_mut();
        for event in &events[..count.max(0) as usize] {
            // A forked child can keep a closed socket in the set for a moment. Its events cost one needless try.
            let Some(state) = states.get_mut(event.u64 as usize) else { continue };
            state.ended |= event.events & ENDED != 0;
            if event.events & (libc::EPOLLIN as u32 | ENDED) != 0 {
                state.drained = false;
                state.reader.take().into_iter().for_each(Waker::wake);
            }
            if event.events & (libc::EPOLLOUT as u32 | ENDED) != 0 {
                state.writer.take().into_iter().for_each(Waker::wake);
            }
        }
    }
}

/// One socket's place in its thread's set. Closing the socket takes it out.
pub(super) struct Watch {
    sockets: Rc<Sockets>,
    key: usize,
}

impl Watch {
    pub fn new(socket: RawFd) -> io::Result<Self> {
        let sockets = CURRENT.with_borrow(Clone::clone).expect("sockets are used on an executor");
        let key = sockets.states.borrow_mut().insert(State::default());
        let watch = Self { sockets, key };
        let events = (libc::EPOLLIN | libc::EPOLLOUT | libc::EPOLLET) as u32 | ENDED;
        let mut event = libc::epoll_event { events, u64: key as u64 };
        // SAFETY: the event is valid for the length of the call.
        checked(unsafe {
            libc::epoll_ctl(watch.sockets.epoll.as_raw_fd(), libc::EPOLL_CTL_ADD, socket, &mut event)
        })?;
        Ok(watch)
    }

    /// Calls `receive`, which has room for `room` bytes, unless the socket is known to have nothing.
    pub fn poll_read(
        &self,
        context: &Context<'_>,
        room: usize,
        receive: impl FnOnce() -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        let state = &mut self.sockets.states.borrow_mut()[self.key];
        if !state.drained {
            match receive() {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => state.drained = true,
                received => {
                    self.sockets.used.raise();
                    state.drained =
                        !state.ended && received.as_ref().is_ok_and(|bytes| (1..room).contains(bytes));
                    return Poll::Ready(received);
                }
            }
        }
        if !state.reader.as_ref().is_some_and(|waker| waker.will_wake(context.waker())) {
            state.reader = Some(context.waker().clone());
        }
        Poll::Pending
    }

    /// Passes on the outcome of a write, or waits for room if there was none.
    pub fn poll_written(&self, context: &Context<'_>, sent: io::Result<usize>) -> Poll<io::Result<usize>> {
        if sent.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock) {
            self.sockets.states.borrow_mut()[self.key].writer = Some(context.waker().clone());
            return Poll::Pending;
        }
        self.sockets.used.raise();
        Poll::Ready(sent)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        // The wakers are dropped after the borrow has ended, since one may own another socket.
        let _state = self.sockets.states.borrow_mut().remove(self.key);
    }
}
