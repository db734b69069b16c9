//! The name server of a sandbox. It assigns each allowed name an unused address, and never queries a real resolver.

use std::collections::{BTreeMap, VecDeque};
use std::net::{Ipv4Addr, Ipv6Addr};

use hickory_proto::op::{Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::{DNSClass, RData, Record, RecordType};
use ipnet::Ipv4Net;

use crate::hosts::{DNS_RANGE, Host};
use crate::rules::{Refusal, Rules};

/// The most names that are remembered, which is far fewer than the range has addresses. An evicted address is
/// therefore refused for a long time before it is assigned to another name.
const MAX_NAMES: usize = 4096;
const TTL_SECONDS: u32 = 60;

/// Answers DNS queries, and remembers which address it assigned to which name.
pub struct NameServer {
    /// The addresses to assign. The prefix has 16 bits.
    range: Ipv4Net,
    addresses: BTreeMap<Host, Ipv4Addr>,
    /// The entries of `addresses`, oldest first.
    assignments: VecDeque<(Ipv4Addr, Host)>,
    /// The offset in `range` of the most recently assigned address.
    last_offset: u16,
}

/// The result of one DNS query.
pub struct DnsReply {
    /// The encoded response.
    pub packet: Vec<u8>,
    /// Set if the rules refused the name. The refusal must be logged before the response is sent.
    pub refused: Option<(Host, Refusal)>,
}

enum Lookup {
    Found(RData),
    /// The name exists, but has no record of the requested type.
    NoRecord,
    /// The query is a reverse lookup, or not for a valid host name. It is not logged as a refusal.
    NoSuchName,
    Refused(Host, Refusal),
}

impl Default for NameServer {
    fn default() -> Self {
        Self::with_range(DNS_RANGE)
    }
}

impl NameServer {
    pub(crate) fn with_range(range: Ipv4Net) -> Self {
        Self { range, addresses: BTreeMap::new(), assignments: VecDeque::new(), last_offset: 0 }
    }

    /// The host that a client means by `address`. `None` for an address in the range that has no name assigned.
    #[cfg(target_os = "linux")]
    pub(crate) fn host_for(&self, address: Ipv4Addr) -> Option<Host> {
        match self.range.contains(&address) {
            true => self.host_at(address).cloned(),
            false => Some(Host::Address(address.into())),
        }
    }

    /// The name to which `address` was assigned.
    pub fn host_at(&self, address: Ipv4Addr) -> Option<&Host> {
        self.assignments.iter().rfind(|(assigned, _)| *assigned == address).map(|(_, host)| host)
    }

    /// Builds the response to `packet`. Returns `None` if the packet is not a DNS query.
    pub fn answer(&mut self, packet: &[u8], rules: &Rules) -> Option<DnsReply> {
        let request = Message::from_vec(packet).ok()?;
        if request.metadata.message_type != MessageType::Query {
            return None;
        }
        let mut response = Message::response(request.metadata.id, request.metadata.op_code);
        response.metadata.recursion_desired = request.metadata.recursion_desired;
        response.metadata.recursion_available = true;

        let Some(query) = supported_query(&request) else {
            response.metadata.response_code = ResponseCode::NotImp;
            return Some(DnsReply { packet: response.to_vec().ok()?, refused: None });
        };
        response.add_query(query.clone());
        let mut refused = None;
        response.metadata.response_code = match self.look_up(query, rules) {
            Lookup::Found(data) => {
                response.add_answer(Record::from_rdata(query.name().clone(), TTL_SECONDS, data));
                ResponseCode::NoError
            }
            Lookup::NoRecord => ResponseCode::NoError,
            Lookup::NoSuchName => ResponseCode::NXDomain,
            Lookup::Refused(host, refusal) => {
                refused = Some((host, refusal));
                ResponseCode::NXDomain
            }
        };
        Some(DnsReply { packet: response.to_vec().ok()?, refused })
    }

    fn look_up(&mut self, query: &Query, rules: &Rules) -> Lookup {
        // A DNS label can contain a dot. The text form escapes such a dot, and then fails to parse as a host.
        let Ok(Host::Name(name)) = query.name().to_ascii().parse() else { return Lookup::NoSuchName };
        let top_level_domain = name.rsplit('.').next();
        match (top_level_domain, query.query_type()) {
            (Some("arpa"), RecordType::PTR) => return Lookup::NoSuchName,
            (Some("localhost"), RecordType::A) => return Lookup::Found(RData::A(Ipv4Addr::LOCALHOST.into())),
            (Some("localhost"), RecordType::AAAA) => {
                return Lookup::Found(RData::AAAA(Ipv6Addr::LOCALHOST.into()));
            }
            (Some("localhost"), _) => return Lookup::NoRecord,
            _ => {}
        }
        let host = Host::Name(name);
        match rules.check_name(&host) {
            Ok(()) if query.query_type() == RecordType::A => {
                Lookup::Found(RData::A(self.address_for(host).into()))
            }
            Ok(()) => Lookup::NoRecord,
            Err(refusal) => Lookup::Refused(host, refusal),
        }
    }

    /// The address of `host`, which is assigned on first use.
    fn address_for(&mut self, host: Host) -> Ipv4Addr {
        if let Some(address) = self.addresses.get(&host) {
            return *address;
        }
        if self.assignments.len() == MAX_NAMES
            && let Some((_, oldest)) = self.assignments.pop_front()
        {
            self.addresses.remove(&oldest);
        }
        self.last_offset = self.last_offset.checked_add(1).unwrap_or(1);
        let address = Ipv4Addr::from_bits(self.range.addr().to_bits() | u32::from(self.last_offset));
        self.assignments.push_back((address, host.clone()));
        self.addresses.insert(host, address);
        address
    }
}

/// The query in `request`, if the request is a standard query with exactly one question of class `IN`.
fn supported_query(request: &Message) -> Option<&Query> {
    match &request.queries[..] {
        [query] if request.metadata.op_code == OpCode::Query && query.query_class() == DNSClass::IN => {
            Some(query)
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use hickory_proto::rr::Name;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn query_packet<'a>(labels: impl IntoIterator<Item = &'a str>, kind: RecordType) -> Vec<u8> {
        let mut message = Message::query();
        message
            .add_query(Query::query(Name::from_labels(labels.into_iter().map(str::as_bytes)).unwrap(), kind));
        message.to_vec().unwrap()
    }

    fn address_in(reply: &DnsReply) -> Option<Ipv4Addr> {
        match &Message::from_vec(&reply.packet).unwrap().answers.first()?.data {
            RData::A(address) => Some(address.0),
            other => panic!("{other:?}"),
        }
    }

    fn allowing(pattern: &str) -> Rules {
        Rules { allowed: vec![pattern.parse().unwrap()], ..Rules::default() }
    }

    #[test]
    fn a_name_keeps_its_address_until_it_is_evicted() {
        let (mut server, rules) = (NameServer::default(), allowing("*"));
        let mut resolve = |name: &str| {
            address_in(&server.answer(&query_packet([name], RecordType::A), &rules).unwrap()).unwrap()
        };
        let first = resolve("first");
        assert_eq!(resolve("FIRST"), first);
        assert!((0..MAX_NAMES).all(|number| resolve(&format!("n{number}")) != first));
        assert_eq!((server.host_at(first), server.addresses.len()), (None, MAX_NAMES));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            ..ProptestConfig::with_cases(2000)
        })]

        #[test]
        fn only_an_allowed_name_gets_an_address_and_the_address_maps_back_to_the_name(
            labels in prop::collection::vec("[abB]|[ab.\\\\ ]{2,3}", 1..4), is_ipv4: bool,
        ) {
            let mut server = NameServer::default();
            let kind = if is_ipv4 { RecordType::A } else { RecordType::AAAA };
            let packet = query_packet(labels.iter().map(String::as_str), kind);
            let reply = server.answer(&packet, &allowing("*.b")).unwrap();
            let is_host = labels.iter().all(|label| label.chars().all(char::is_alphabetic));
            let is_subdomain = labels.len() > 1 && labels[labels.len() - 1].eq_ignore_ascii_case("b");
            let is_allowed = is_host && is_subdomain;
            let reached = address_in(&reply).map(|address| server.host_at(address).unwrap().to_string());
            prop_assert_eq!(reached, (is_allowed && is_ipv4).then(|| labels.join(".").to_lowercase()));
            prop_assert_eq!(reply.refused.is_some(), is_host && !is_allowed);
        }

        #[test]
        fn a_corrupted_query_never_gets_an_address_for_a_refused_name(
            corruptions in prop::collection::vec((0usize..24, any::<u8>()), 1..4),
        ) {
            let mut server = NameServer::default();
            let mut packet = query_packet(["a", "test"], RecordType::A);
            for (index, byte) in corruptions {
                packet[index] = byte;
            }
            server.answer(&packet, &allowing("b.example"));
            prop_assert!(server.assignments.is_empty());
        }
    }
}
