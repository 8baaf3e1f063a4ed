//! Kubernetes' IP and CIDR libraries. No name is ever resolved.

use std::net::{IpAddr, Ipv4Addr};

use crate::value::Value::{self, Bool, Cidr as Range, Int, Ip, Str};
use crate::value::{Cidr, address};

functions! { budget =>
    "ip string IP", [Str(text)] => Ip(address(text)?);
    "isIP string bool", [Str(text)] => Bool(address(text).is_ok());
    "ip.isCanonical string bool", [Str(text)] => Bool(address(text)?.to_string() == **text);
    "string IP string", [Ip(ip)] => Value::text(ip.to_string());
    ".family IP int", [Ip(ip)] => Int(if ip.is_ipv4() { 4 } else { 6 });
    ".isUnspecified IP bool", [Ip(ip)] => Bool(ip.is_unspecified());
    ".isLoopback IP bool", [Ip(ip)] => Bool(ip.is_loopback());
    ".isLinkLocalUnicast IP bool", [Ip(ip)] => Bool(is_link_local(ip));
    ".isLinkLocalMulticast IP bool", [Ip(ip)] => Bool(match ip {
        IpAddr::V4(ip) => matches!(ip.octets(), [224, 0, 0, _]),
        IpAddr::V6(ip) => ip.segments()[0] & 0xff0f == 0xff02,
    });
    ".isGlobalUnicast IP bool", [Ip(ip)] => {
        let special = ip.is_unspecified() || ip.is_loopback() || ip.is_multicast() || *ip == Ipv4Addr::BROADCAST;
        Bool(!special && !is_link_local(ip))
    };

    "cidr string CIDR", [Str(text)] => Range(Cidr::parse(text)?);
    "isCIDR string bool", [Str(text)] => Bool(Cidr::parse(text).is_ok());
    "string CIDR string", [Range(range)] => Value::text(format!("{}/{}", range.ip, range.prefix));
    ".containsIP CIDR IP bool", [Range(range), Ip(ip)] => Bool(range.contains_ip(*ip));
    ".containsIP CIDR string bool", [Range(range), Str(text)] => Bool(range.contains_ip(address(text)?));
    ".containsCIDR CIDR CIDR bool", [Range(range), Range(other)] => Bool(range.contains_cidr(*other));
    ".containsCIDR CIDR string bool", [Range(range), Str(text)] => Bool(range.contains_cidr(Cidr::parse(text)?));
    ".ip CIDR IP", [Range(range)] => Ip(range.ip);
    ".masked CIDR CIDR", [Range(range)] => Range(range.masked());
    ".prefixLength CIDR int", [Range(range)] => Int(range.prefix.into());
}

fn is_link_local(ip: &IpAddr) -> bool {
    match ip {
        IpAddr::V4(ip) => ip.is_link_local(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    }
}
