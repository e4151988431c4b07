//! TCP on glommio, with the gathered write that it lacks.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, ToSocketAddrs};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd};
use std::pin::Pin;
use std::task::{Poll, ready};

use bytes::BytesMut;
use futures_lite::{AsyncRead, AsyncWrite};
use glommio::net::TcpStream;
use socket2::{Domain, SockRef, Socket, Type};

use super::file::cause;
use crate::platform::Stream;

pub struct UringStream(RefCell<TcpStream>);

impl UringStream {
    /// Binds a connection that any thread accepted to this executor.
    pub fn adopt(socket: std::net::TcpStream) -> Self {
        // SAFETY: the descriptor is open, and its ownership passes to the new stream.
        Self::new(unsafe { TcpStream::from_raw_fd(socket.into_raw_fd()) })
    }

    fn new(stream: TcpStream) -> Self {
        // This fails only on a connection that has already ended, which the first read reports.
        stream.set_nodelay(true).ok();
        Self(RefCell::new(stream))
    }

    pub(super) async fn connect(host: &str, port: u16) -> io::Result<Self> {
        let name = (host.to_owned(), port);
        let addresses = glommio::executor().spawn_blocking(move || name.to_socket_addrs()).await?;
        let mut last_error = io::Error::other("the name has no address");
        for address in addresses {
            match TcpStream::connect(address).await {
                Ok(stream) => return Ok(Self::new(stream)),
                Err(error) => last_error = cause(error),
            }
        }
        Err(last_error)
    }

    fn with_socket<T>(&self, call: impl FnOnce(SockRef<'_>) -> T) -> T {
        // SAFETY: the stream owns the descriptor and outlives this call.
        let descriptor = unsafe { BorrowedFd::borrow_raw(self.0.borrow().as_raw_fd()) };
        call(SockRef::from(&descriptor))
    }
}

impl Stream for UringStream {
    async fn read(&self, buffer: &mut BytesMut) -> io::Result<usize> {
        assert!(buffer.capacity() > buffer.len());
        poll_fn(|context| {
            let spare = buffer.spare_capacity_mut();
            // SAFETY: glommio passes the slice straight to `recv`, so nothing reads its uninitialised bytes.
            let spare = unsafe { std::slice::from_raw_parts_mut(spare.as_mut_ptr().cast(), spare.len()) };
            let received = ready!(Pin::new(&mut *self.0.borrow_mut()).poll_read(context, spare))?;
            // SAFETY: the kernel has just filled that many bytes of the spare capacity.
            unsafe { buffer.set_len(buffer.len() + received) };
            Poll::Ready(Ok(received))
        })
        .await
    }

    async fn write(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        poll_fn(|context| {
            let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
            match self.with_socket(|socket| socket.send_vectored_with_flags(slices, flags)) {
                // An ordinary write is the only way to have glommio watch the socket for room.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    Pin::new(&mut *self.0.borrow_mut()).poll_write(context, &slices[0])
                }
                sent => Poll::Ready(sent),
            }
        })
        .await
    }

    fn close(&self) {
        self.with_socket(|socket| socket.shutdown(Shutdown::Both)).ok();
    }
}

/// Listens on `host`, or on every interface if it is empty.
///
/// glommio's listener sets `SO_REUSEPORT`, which would let two brokers share a port unnoticed.
pub fn listen(host: &str, port: u16, backlog: i32) -> io::Result<TcpListener> {
    let bind = |address: SocketAddr| {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        socket.bind(&address.into())?;
        socket.listen(backlog)?;
        Ok::<_, io::Error>(socket.into())
    };
    if host.is_empty() {
        return bind((Ipv6Addr::UNSPECIFIED, port).into()).or_else(|error| match error.kind() {
            io::ErrorKind::AddrInUse => Err(error),
            _ => bind((Ipv4Addr::UNSPECIFIED, port).into()),
        });
    }
    // IPv4 first, as the JVM chooses, so that `localhost` serves the clients it served under Kafka.
    let address = (host, port).to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
    bind(address.ok_or_else(|| io::Error::other("the name has no address"))?)
}
