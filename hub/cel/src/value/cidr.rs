//! IP addresses and ranges, as Kubernetes accepts them: without a zone, and never IPv4 mapped into IPv6.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::EvalError::{self, Invalid};
use crate::digits::plain_number;

pub fn address(text: &str) -> Result<IpAddr, EvalError> {
    text.parse().ok().filter(|ip: &IpAddr| ip.to_canonical() == *ip).ok_or(Invalid("IP address"))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cidr {
    pub ip: IpAddr,
    pub prefix: u8,
}

impl Cidr {
    pub fn parse(text: &str) -> Result<Self, EvalError> {
        let (ip, prefix) = text.split_once('/').ok_or(Invalid("CIDR"))?;
        match (address(ip), plain_number(prefix)) {
            (Ok(ip @ IpAddr::V4(_)), Some(prefix @ ..=32)) | (Ok(ip @ IpAddr::V6(_)), Some(prefix @ ..=128)) => {
                Ok(Self { ip, prefix })
            }
            _ => Err(Invalid("CIDR")),
        }
    }

    pub fn masked(self) -> Self {
        let prefix = self.prefix.into();
        let ip = match self.ip {
            IpAddr::V4(ip) => Ipv4Addr::from(ip.to_bits() & !u32::MAX.unbounded_shr(prefix)).into(),
            IpAddr::V6(ip) => Ipv6Addr::from(ip.to_bits() & !u128::MAX.unbounded_shr(prefix)).into(),
        };
        Self { ip, ..self }
    }

    pub fn contains_ip(self, ip: IpAddr) -> bool {
        Self { ip, ..self }.masked() == self.masked()
    }

    pub fn contains_cidr(self, other: Self) -> bool {
        self.prefix <= other.prefix && self.contains_ip(other.ip)
    }
}
