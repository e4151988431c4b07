//! A connection that may have TLS on it.

use std::cell::{Cell, RefCell};
use std::io::{self, BufRead, ErrorKind, IoSlice, Write};

use bytes::{Buf, Bytes, BytesMut};
use futures_util::FutureExt;
use rustls::{CertificateError, Connection};

use crate::platform::Stream;

/// The most that is read or encrypted at once, which bounds what a connection holds outside every budget.
const PIECE_MAX_BYTES: usize = 64 << 10;
const READ_MIN_BYTES: usize = 2048;

pub enum Channel<S> {
    Plain(S),
    Tls(Box<Tls<S>>),
}

pub struct Tls<S> {
    stream: S,
    session: RefCell<Connection>,
    /// Received, and not yet given to the session.
    incoming: RefCell<Bytes>,
    /// Encrypted, and not yet sent.
    outgoing: RefCell<Bytes>,
    /// How many of the caller's bytes those hold. A write that was dropped reports them when it is made again.
    unreported_bytes: Cell<usize>,
}

/// Whether one side refused the other, as opposed to the connection breaking.
pub fn is_tls_failure(error: &io::Error) -> bool {
    error.kind() == ErrorKind::InvalidData
}

pub(super) fn failure(error: rustls::Error) -> io::Error {
    let text = error.to_string();
    let hint = match error {
        rustls::Error::InvalidMessage(_) => " (is the other side speaking TLS?)",
        rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer) => {
            " (no trusted authority has signed it)"
        }
        _ if text.contains("UnsupportedCertVersion") => {
            " (it must be X.509 version 3: sign it with an extension)"
        }
        _ if text.contains("CaUsedAsEndEntity") => {
            " (an authority's certificate cannot be a host's or a user's too)"
        }
        _ => "",
    };
    io::Error::new(ErrorKind::InvalidData, format!("TLS: {text}{hint}"))
}

impl<S: Stream> Tls<S> {
    pub(super) fn new(stream: S, session: impl Into<Connection>) -> Box<Self> {
        let mut session = session.into();
        session.set_buffer_limit(Some(PIECE_MAX_BYTES));
        let (incoming, outgoing) = Default::default();
        Box::new(Self {
            stream,
            session: RefCell::new(session),
            incoming,
            outgoing,
            unreported_bytes: Cell::new(0),
        })
    }

    /// Returns the other side's certificate, if it showed one.
    pub(super) async fn shake_hands(&self) -> io::Result<Option<Vec<u8>>> {
        loop {
            self.flush().await?;
            if !self.session.borrow().is_handshaking() {
                let session = self.session.borrow();
                return Ok(session.peer_certificates().and_then(<[_]>::first).map(|own| own.to_vec()));
            }
            match self.take_in(READ_MIN_BYTES).await {
                Ok(true) => {}
                Ok(false) => {
                    return Err(io::Error::new(
                        ErrorKind::UnexpectedEof,
                        "it closed the connection during TLS's handshake",
                    ));
                }
                Err(error) => {
                    // The alert tells the other side why.
                    self.flush().await.ok();
                    return Err(error);
                }
            }
        }
    }

    /// Gives the session more input. `false` if the other side has closed.
    async fn take_in(&self, wanted_bytes: usize) -> io::Result<bool> {
        if self.incoming.borrow().is_empty() {
            self.incoming.take();
            let mut fresh = BytesMut::with_capacity(wanted_bytes.clamp(READ_MIN_BYTES, PIECE_MAX_BYTES));
            if self.stream.read(&mut fresh).await? == 0 {
                return Ok(false);
            }
            self.incoming.replace(fresh.freeze());
        }
        let mut session = self.session.borrow_mut();
        let taken = session.read_tls(&mut (&mut *self.incoming.borrow_mut()).reader())?;
        session.process_new_packets().map_err(failure)?;
        Ok(taken > 0)
    }

    async fn flush(&self) -> io::Result<()> {
        loop {
            if self.outgoing.borrow().is_empty() {
                let (mut session, mut records) = (self.session.borrow_mut(), Vec::new());
                while session.wants_write() {
                    session.write_tls(&mut records)?;
                }
                self.outgoing.replace(records.into());
            }
            let records = self.outgoing.borrow().clone();
            if records.is_empty() {
                return Ok(());
            }
            let sent = self.stream.write(&[IoSlice::new(&records)]).await?;
            self.outgoing.borrow_mut().advance(sent);
        }
    }

    /// `None` if the session needs more input.
    fn take_plaintext(&self, buffer: &mut BytesMut) -> Option<io::Result<usize>> {
        let mut session = self.session.borrow_mut();
        let mut reader = session.reader();
        match reader.fill_buf() {
            Ok(plain) => {
                let count = plain.len().min(buffer.capacity() - buffer.len());
                buffer.extend_from_slice(&plain[..count]);
                reader.consume(count);
                Some(Ok(count))
            }
            Err(error) => (error.kind() != ErrorKind::WouldBlock).then_some(Err(error)),
        }
    }

    async fn read(&self, buffer: &mut BytesMut) -> io::Result<usize> {
        loop {
            if let Some(read) = self.take_plaintext(buffer) {
                return read;
            }
            // Frames carry their sizes, so an end without TLS's own notice hides nothing.
            if !self.take_in(buffer.capacity() - buffer.len()).await? {
                return Ok(0);
            }
        }
    }

    async fn write(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        if self.unreported_bytes.get() == 0 {
            self.flush().await?;
            self.unreported_bytes.set(self.session.borrow_mut().writer().write_vectored(slices)?);
        }
        self.flush().await?;
        Ok(self.unreported_bytes.take())
    }
}

impl<S: Stream> Stream for Channel<S> {
    async fn read(&self, buffer: &mut BytesMut) -> io::Result<usize> {
        match self {
            Self::Plain(stream) => stream.read(buffer).await,
            Self::Tls(tls) => tls.read(buffer).await,
        }
    }

    async fn write(&self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        match self {
            Self::Plain(stream) => stream.write(slices).await,
            Self::Tls(tls) => tls.write(slices).await,
        }
    }

    fn close(&self) {
        match self {
            Self::Plain(stream) => stream.close(),
            Self::Tls(tls) => {
                if tls.outgoing.borrow().is_empty() {
                    tls.session.borrow_mut().send_close_notify();
                    tls.flush().now_or_never();
                }
                tls.stream.close();
            }
        }
    }
}
