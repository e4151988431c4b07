//! TCP with plain non-blocking calls, since glommio has no gathered write.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, ToSocketAddrs};
use std::os::fd::{AsRawFd, BorrowedFd};

use bytes::BytesMut;
use socket2::{Domain, Socket, Type};

use super::file::cause;
use super::readiness::Watch;
use super::turns;
use crate::platform::Stream;

/// For one call on a shard that takes produces, which would wait while the kernel copies megabytes.
const WRITE_MAX_BYTES: usize = 128 << 10;

pub struct UringStream {
    socket: Socket,
    watch: Watch,
}

impl UringStream {
    /// Binds a connection that any thread accepted to this executor.
    pub fn adopt(socket: impl Into<Socket>) -> io::Result<Self> {
        let socket = socket.into();
        // This fails only on a connection that has already ended, which the first read reports.
        socket.set_tcp_nodelay(true).ok();
        Ok(Self { watch: Watch::new(socket.as_raw_fd())?, socket })
    }

    pub(super) async fn connect(host: &str, port: u16) -> io::Result<Self> {
        let mut last_error = io::Error::other("the name has no address");
        for address in resolve(host, port).await? {
            match glommio::net::TcpStream::connect(address).await {
                Ok(stream) => {
                    // SAFETY: the stream owns the descriptor and outlives this borrow.
                    return Self::adopt(
                        unsafe { BorrowedFd::borrow_raw(stream.as_raw_fd()) }.try_clone_to_owned()?,
                    );
                }
                Err(error) => last_error = cause(error),
            }
        }
        Err(last_error)
    }
}

/// A lookup may take seconds, so it stays off the executor's helper thread, which also writes files.
async fn resolve(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    if let Ok(ip) = host.parse() {
        return Ok(vec![SocketAddr::new(ip, port)]);
    }
    let (name, (done, found)) = ((host.to_owned(), port), futures_channel::oneshot::channel());
    std::thread::Builder::new().name("resolve".into()).spawn(move || done.send(name.to_socket_addrs()))?;
    Ok(found.await.map_err(io::Error::other)??.collect())
}

impl Stream for UringStream {
    async fn read(&self, buffer: &mut BytesMut) -> io::Result<usize> {
        let spare = buffer.spare_capacity_mut();
        assert!(!spare.is_empty());
        let received = poll_fn(|context| {
            self.watch
                .poll_read(context, spare.len(), || self.socket.recv_with_flags(spare, libc::MSG_DONTWAIT))
        })
        .await?;
        // SAFETY: the kernel has just filled that many bytes of the spare capacity.
        unsafe { buffer.set_len(buffer.len() + received) };
        Ok(received)
    }

    async fn write(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        let capped = first_bytes(slices, WRITE_MAX_BYTES).filter(|_| turns::expects_writes());
        if capped.is_some() {
            turns::make_way().await;
        }
        let slices = capped.as_deref().unwrap_or(slices);
        let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
        let send = || match slices {
            // The kernel then has no header and no list of slices to copy in.
            [only] => self.socket.send_with_flags(only, flags),
            _ => self.socket.send_vectored_with_flags(slices, flags),
        };
        poll_fn(|context| self.watch.poll_written(context, send())).await
    }

    fn close(&self) {
        self.socket.shutdown(Shutdown::Both).ok();
    }
}

/// `None` if the slices hold no more than `bytes`.
fn first_bytes<'a>(slices: &'a [IoSlice<'_>], mut bytes: usize) -> Option<Vec<IoSlice<'a>>> {
    for (index, slice) in slices.iter().enumerate() {
        if slice.len() > bytes {
            return Some([&slices[..index], &[IoSlice::new(&slice[..bytes])]].concat());
        }
        bytes -= slice.len();
    }
    None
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_write_is_cut_at_exactly_its_limit() {
        let slices = [IoSlice::new(b"abc"), IoSlice::new(b"defg")];
        for bytes in 1..7 {
            let sent: Vec<u8> =
                first_bytes(&slices, bytes).unwrap().iter().flat_map(|it| it.to_vec()).collect();
            assert_eq!(sent, b"abcdefg"[..bytes]);
        }
        assert!(first_bytes(&slices, 7).is_none());
    }
}
