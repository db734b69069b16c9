//! Classifies IP addresses: the public internet, or this machine, its local networks and its cloud's services.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{Ipv4Net, Ipv6Net};

/// The IPv4 and IPv6 loopback addresses. A local port listens on both in the sandbox, and connects to both on the host.
pub const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// The range from which the sandbox's name server assigns addresses to allowed names.
pub const DNS_RANGE: Ipv4Net = net([127, 77, 0, 0], 16);

const fn net(octets: [u8; 4], prefix: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::from_bits(u32::from_be_bytes(octets)), prefix)
}

const NOT_PUBLIC: [Ipv4Net; 10] = [
    net([0, 0, 0, 0], 8),        // Linux treats 0.0.0.0 as loopback
    net([10, 0, 0, 0], 8),       // RFC 1918
    net([100, 64, 0, 0], 10),    // carrier-grade NAT, and mesh VPNs
    net([127, 0, 0, 0], 8),      // loopback
    net([168, 63, 129, 16], 32), // Azure's host agent
    net([169, 254, 0, 0], 16),   // link-local, and cloud metadata
    net([172, 16, 0, 0], 12),    // RFC 1918
    net([192, 0, 0, 0], 24),     // protocol assignments
    net([192, 168, 0, 0], 16),   // RFC 1918
    net([224, 0, 0, 0], 3),      // multicast, reserved, broadcast
];

/// Every IPv6 address that is assigned for use on the internet is in this range.
const GLOBAL_UNICAST: Ipv6Net = Ipv6Net::new_assert(Ipv6Addr::new(0x2000, 0, 0, 0, 0, 0, 0, 0), 3);

/// Whether `address` is on the public internet. An allowed name may resolve to a private address only if the rules
/// list that address too.
pub fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => !NOT_PUBLIC.iter().any(|range| range.contains(&address)),
        IpAddr::V6(address) => match embedded_ipv4(address) {
            Some(inner) => is_public(inner.into()),
            None => GLOBAL_UNICAST.contains(&address),
        },
    }
}

/// The IPv4 address inside a NAT64 or 6to4 address, which is where its packets are delivered.
fn embedded_ipv4(address: Ipv6Addr) -> Option<Ipv4Addr> {
    match address.segments() {
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
            Some(Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_at_the_edges_of_private_ranges_are_classified_correctly() {
        let private = "0.0.0.0 10.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255 127.0.0.1 127.255.0.1 \
            169.254.169.254 172.16.0.0 172.31.255.255 192.168.0.1 224.0.0.1 255.255.255.255 :: ::1 fe80::1 \
            fc00::1 fd00:ec2::254 ff02::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a9fe:a9fe 2002:7f00:1::";
        let public = "1.1.1.1 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 \
            192.169.0.0 223.255.255.255 2606:4700::1 ::ffff:1.1.1.1 64:ff9b::101:101";
        for (addresses, expected) in [(private, false), (public, true)] {
            for address in addresses.split_whitespace() {
                assert_eq!(is_public(address.parse().unwrap()), expected, "{address}");
            }
        }
    }
}
