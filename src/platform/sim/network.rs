//! TCP between machines: ordered bytes that arrive late, over routes that can be cut and healed.
//!
//! A cut route holds its bytes back, as retransmission does, so a connection survives a cut that its ends
//! outwait. Connecting needs both directions.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::rc::{Rc, Weak};
use std::task::Poll;
use std::time::Duration;

use bytes::BytesMut;
use futures_channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures_util::StreamExt;

use super::pipe::{Packet, Pipe};
use super::{Machine, Sim, world};
use crate::platform::{Platform, Stream};

const CONNECT_RETRY: Duration = Duration::from_millis(250);
const RETRANSMIT_MAX_MICROS: u64 = 200_000;

#[derive(Default)]
pub(super) struct Wires {
    listeners: RefCell<BTreeMap<(Machine, u16), UnboundedSender<SimStream>>>,
    connections: RefCell<VecDeque<Weak<Connection>>>,
    cut: RefCell<BTreeSet<(Machine, Machine)>>,
    /// Each packet takes up to this much longer.
    lag: Cell<Duration>,
}

/// Each side writes to the pipe with its own index.
struct Connection {
    machines: [Machine; 2],
    states: [Cell<State>; 2],
    pipes: [Pipe; 2],
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Open,
    Closed,
    /// Its machine lost power, and the other side has not been told.
    Forgotten,
}

pub struct SimStream {
    connection: Rc<Connection>,
    side: usize,
}

/// A port that takes connections until this is dropped.
pub struct Listener(UnboundedReceiver<SimStream>);

impl Listener {
    pub async fn accept(&mut self) -> SimStream {
        self.0.next().await.expect("a port closes only with its process")
    }
}

impl Sim {
    pub fn listen(port: u16) -> Listener {
        let (sender, receiver) = unbounded();
        let earlier = world().network.listeners.borrow_mut().insert((Machine::current(), port), sender);
        assert!(earlier.is_none_or(|earlier| earlier.is_closed()), "port {port} is in use");
        Listener(receiver)
    }

    /// Stops what `from` sends to `to`. The other direction goes on.
    pub fn cut_route(from: Machine, to: Machine) {
        let network = &world().network;
        network.cut.borrow_mut().insert((from, to));
        for (connection, side) in network.sides_on(from) {
            if connection.machines[1 - side] == to {
                connection.pipes[side].hold();
            }
        }
    }

    pub fn heal_route(from: Machine, to: Machine) {
        let world = world();
        world.network.cut.borrow_mut().remove(&(from, to));
        for (connection, side) in world.network.sides_on(from) {
            if connection.machines[1 - side] == to {
                let micros = world.random.borrow_mut().u64(..RETRANSMIT_MAX_MICROS);
                connection.pipes[side].release(Duration::from_micros(micros));
                connection.bounce(side);
            }
        }
    }

    pub fn slow_network(lag: Duration) {
        world().network.lag.set(lag);
    }

    /// Whether a packet from `from` would reach `to` now.
    pub fn has_route(from: Machine, to: Machine) -> bool {
        !world().network.cut.borrow().contains(&(from, to)) && !to.hardware().off.get()
    }

    /// How long a packet takes. The coarse steps make many events fall on one instant, where they interleave.
    pub fn latency() -> Duration {
        let world = world();
        let mut random = world.random.borrow_mut();
        let steps = if random.u8(..50) == 0 { random.u64(1..200) } else { random.u64(1..6) };
        Duration::from_micros(100 * steps + random.u64(..=world.network.lag.get().as_micros() as u64))
    }
}

impl Wires {
    fn sides_on(&self, machine: Machine) -> Vec<(Rc<Connection>, usize)> {
        let mut connections = self.connections.borrow_mut();
        connections.retain(|connection| connection.strong_count() > 0);
        let sides = connections.iter().filter_map(Weak::upgrade).flat_map(|one| [(one.clone(), 0), (one, 1)]);
        sides.filter(|(connection, side)| connection.machines[*side] == machine).collect()
    }

    fn stop_listening(&self, machine: Machine) {
        self.listeners.borrow_mut().retain(|(owner, _), _| *owner != machine);
    }

    pub fn close_all(&self, machine: Machine) {
        self.stop_listening(machine);
        self.sides_on(machine).into_iter().for_each(|(connection, side)| connection.close(side));
    }

    pub fn power_off(&self, machine: Machine) {
        self.stop_listening(machine);
        for (connection, side) in self.sides_on(machine) {
            connection.states[side].set(State::Forgotten);
            connection.pipes[side].lose_what_travels();
        }
    }

    /// Bytes that waited for the machine now reach a kernel that does not know their connection.
    pub fn power_on(&self, machine: Machine) {
        self.sides_on(machine).into_iter().for_each(|(connection, side)| connection.bounce(1 - side));
    }

    pub async fn connect(&self, host: &str, port: u16) -> io::Result<SimStream> {
        let from = Machine::current();
        let to = Machine::named(host).ok_or_else(|| io::Error::other("the name has no address"))?;
        Sim::sleep(Sim::latency()).await;
        while !(Sim::has_route(from, to) && Sim::has_route(to, from)) {
            Sim::sleep(CONNECT_RETRY).await;
        }
        let connection = Rc::new(Connection {
            machines: [from, to],
            states: [State::Open; 2].map(Cell::new),
            pipes: [Pipe::new(), Pipe::new()],
        });
        self.connections.borrow_mut().push_back(Rc::downgrade(&connection));
        let [near, far] = [0, 1].map(|side| SimStream { connection: connection.clone(), side });
        let listener = self.listeners.borrow().get(&(to, port)).cloned();
        let accepted = listener.is_some_and(|listener| listener.unbounded_send(far).is_ok());
        Sim::sleep(Sim::latency()).await;
        if accepted { Ok(near) } else { Err(ErrorKind::ConnectionRefused.into()) }
    }
}

impl Connection {
    fn send(&self, side: usize, packet: Packet) {
        let is_cut = world().network.cut.borrow().contains(&(self.machines[side], self.machines[1 - side]));
        self.pipes[side].push(packet, (!is_cut).then(Sim::latency));
    }

    fn close(&self, side: usize) {
        if self.states[side].get() != State::Open {
            return;
        }
        if self.pipes[1 - side].is_empty() {
            self.states[side].set(State::Closed);
            self.send(side, Packet::End);
        } else {
            self.reset(side);
        }
        self.pipes.iter().for_each(Pipe::wake_both);
    }

    /// A kernel answers with a reset when it gets bytes that no process will read.
    fn bounce(&self, sender: usize) {
        let (from, to) = (self.machines[sender], self.machines[1 - sender]);
        let is_unwanted = self.states[1 - sender].get() != State::Open && !self.pipes[sender].is_empty();
        if is_unwanted && self.states[sender].get() == State::Open && Sim::has_route(from, to) {
            self.reset(1 - sender);
        }
    }

    fn reset(&self, side: usize) {
        self.states[side].set(State::Closed);
        self.pipes[1 - side].clear();
        self.send(side, Packet::Reset);
    }
}

impl Stream for SimStream {
    async fn read(&self, buffer: &mut BytesMut) -> io::Result<usize> {
        let Self { connection, side } = self;
        assert!(buffer.capacity() > buffer.len());
        poll_fn(|context| match connection.states[*side].get() {
            State::Open => connection.pipes[1 - side].poll_read(context, buffer),
            State::Closed | State::Forgotten => Poll::Ready(Ok(0)),
        })
        .await
    }

    async fn write(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let (connection, side, other) = (&self.connection, self.side, 1 - self.side);
        let room = poll_fn(|context| {
            if connection.states[side].get() != State::Open || connection.pipes[other].is_reset() {
                return Poll::Ready(Err(io::Error::from(ErrorKind::BrokenPipe)));
            }
            connection.pipes[side].poll_room(context).map(Ok)
        });
        let room = room.await?;
        let mut bytes = Vec::with_capacity(slices.iter().map(|slice| slice.len()).sum::<usize>().min(room));
        for slice in slices {
            bytes.extend_from_slice(&slice[..slice.len().min(room - bytes.len())]);
        }
        let written = bytes.len();
        world().note(u64::from(crc32c::crc32c(&bytes)));
        if written > 0 {
            connection.send(side, Packet::Data(bytes.into()));
        }
        connection.bounce(side);
        Ok(written)
    }

    fn close(&self) {
        self.connection.close(self.side);
    }
}

impl Drop for SimStream {
    fn drop(&mut self) {
        self.close();
    }
}
