//! Hands out loopback ports that no other sandbox on this machine will take.
//!
//! A port is reserved by holding the UDP port of the same number. The reservation therefore outlasts a restart of
//! the TCP server, and the kernel releases it when its holder dies.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::ops::Range;

use anyhow::{Context, Result};

/// Below the ports that Linux and macOS give to outgoing connections.
const RANGE: Range<u16> = 20_000..30_000;

/// Displays as `127.0.0.1:PORT`.
#[derive(Debug)]
pub struct Port {
    address: SocketAddr,
    _reservation: UdpSocket,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        let start = RandomState::new().hash_one(()) as usize % RANGE.len();
        let claim = |number| {
            let address = SocketAddr::from((Ipv4Addr::LOCALHOST, number));
            let reservation = UdpSocket::bind(address).ok()?;
            TcpListener::bind(address).ok()?;
            Some(Self { address, _reservation: reservation })
        };
        let port = RANGE.cycle().skip(start).take(RANGE.len()).find_map(claim);
        port.with_context(|| format!("no loopback port from {} to {} is free", RANGE.start, RANGE.end))
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}
