//! Where rank 0 listens, and how the others call on it.

use crate::error::{Doing, Error, Result};
use crate::transport::connection::Connection;
use crate::transport::listener::{self, AuthenticatedListener};
use crate::transport::token::{Token, secret};
use hangdog_model::words;
use serde::{Deserialize, Serialize};
use socket2::SockAddr;
use std::io::ErrorKind;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::time::{Duration, Instant};

const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
/// Rank 0 is there once it has been dialled, so a `limit` on waiting for it to start does not cut its answer short.
const SHORTEST_HANDSHAKE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Rendezvous {
    /// A name that only this user's processes on this host can meet at.
    Local(String),
    /// `HOST:PORT`
    Network(String),
}

impl Rendezvous {
    /// A local name that no other run has.
    pub fn unique() -> Self {
        Self::Local(format!("run-{:016x}", secret()))
    }

    pub(crate) fn loopback(port: u16) -> Self {
        Self::Network(SocketAddr::from((Ipv4Addr::LOCALHOST, port)).to_string())
    }

    fn address(&self) -> Result<SockAddr> {
        match self {
            Self::Local(name) => {
                let user = rustix::process::geteuid().as_raw();
                SockAddr::unix(format!("\0hangdog-stress-{user}-{name}")).doing("name the coordinator's socket")
            }
            Self::Network(address) => {
                let problem =
                    |cause| Error::Usage(format!("--coordinator {address} is no HOST:PORT that can be found: {cause}"));
                let found = address.to_socket_addrs().map_err(|cause| problem(cause.to_string()))?;
                // Every host must choose the same one.
                found.min().map(SockAddr::from).ok_or_else(|| problem("it has no address".to_owned()))
            }
        }
    }

    /// Many hosts give their own name a loopback address, which is not what that name means to the others.
    fn listening_address(&self) -> Result<SockAddr> {
        let (address, text) = (self.address()?, self.to_string());
        let is_own_name = text.parse::<SocketAddr>().is_err() && !text.contains("localhost");
        Ok(match address.as_socket().filter(|address| is_own_name && address.ip().is_loopback()) {
            Some(SocketAddr::V4(own)) => SocketAddr::from((Ipv4Addr::UNSPECIFIED, own.port())).into(),
            Some(SocketAddr::V6(own)) => SocketAddr::from((Ipv6Addr::UNSPECIFIED, own.port())).into(),
            None => address,
        })
    }

    pub(crate) fn open(&self) -> Result<AuthenticatedListener> {
        AuthenticatedListener::open(&self.listening_address()?, Token::from_environment()).map_err(|cause| {
            let remedy = match (self, cause.kind()) {
                (Self::Network(_), ErrorKind::AddrNotAvailable) => "; --coordinator has to name rank 0's own host",
                (Self::Network(_), _) => "; give every rank a --coordinator with another port",
                (Self::Local(_), _) => "",
            };
            Error::Usage(format!("rank 0 cannot listen at {self}: {cause}{remedy}"))
        })
    }

    pub(crate) fn call_once(&self, greeting: &impl Serialize, limit: Duration) -> Option<Connection> {
        listener::call(&self.address().ok()?, &Token::from_environment(), greeting, [limit; 2]).ok()
    }

    /// Rank 0 may start up to `limit` later than the caller.
    pub(crate) fn call(&self, greeting: &impl Serialize, limit: Duration) -> Result<Connection> {
        let (address, token, start) = (self.address()?, Token::from_environment(), Instant::now());
        loop {
            let left = limit.saturating_sub(start.elapsed());
            match listener::call(&address, &token, greeting, [left.max(LONGEST_PAUSE), left.max(SHORTEST_HANDSHAKE)]) {
                Ok(connection) => return Ok(connection),
                Err(cause) if listener::is_final(&cause) => {
                    return Err(Error::Usage(format!("cannot join rank 0 at {self}: {cause}")));
                }
                Err(_) if start.elapsed() < limit => {
                    std::thread::sleep((start.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE))
                }
                Err(cause) => {
                    let waited = words::duration(limit.as_secs_f64());
                    return Err(Error::Usage(format!("cannot reach rank 0 at {self} within {waited}: {cause}")));
                }
            }
        }
    }
}

impl std::fmt::Display for Rendezvous {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let (Self::Local(text) | Self::Network(text)) = self;
        f.pad(text)
    }
}
