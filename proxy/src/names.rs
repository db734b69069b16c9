//! The name server inside a sandbox. It gives each allowed name an address on loopback, and looks nothing up.

use std::collections::{BTreeMap, VecDeque};
use std::net::{Ipv4Addr, Ipv6Addr};

use hickory_proto::op::{Message, MessageType, OpCode, ResponseCode};
use hickory_proto::rr::{DNSClass, Name, RData, Record, RecordType};
use ipnet::Ipv4Net;

use crate::{Host, Refusal, Rules};

/// Where the addresses come from.
pub const RANGE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(127, 77, 0, 0), 16);
/// Far fewer than the range holds, so that a forgotten address is refused for long before it means another name.
const REMEMBERED: usize = 4096;
const SECONDS_TO_LIVE: u32 = 60;

/// The names that have been given an address.
#[derive(Default)]
pub struct Names {
    addresses: BTreeMap<Host, Ipv4Addr>,
    /// The same, the oldest first.
    given: VecDeque<(Ipv4Addr, Host)>,
    last: u16,
}

/// What to send back, and the name if it was refused.
pub struct Reply {
    /// The answer as it is sent.
    pub packet: Vec<u8>,
    /// What to log first.
    pub refused: Option<(Host, Refusal)>,
}

impl Names {
    /// The name that `address` stands for.
    pub fn host_at(&self, address: Ipv4Addr) -> Option<&Host> {
        self.given.iter().rfind(|(given, _)| *given == address).map(|(_, host)| host)
    }

    /// Answers one packet, unless it is no question.
    pub fn answer(&mut self, packet: &[u8], rules: &Rules) -> Option<Reply> {
        let request = Message::from_vec(packet)
            .ok()
            .filter(|request| request.metadata.message_type == MessageType::Query)?;
        let (mut reply, mut refused) =
            (Message::response(request.metadata.id, request.metadata.op_code), None);
        (reply.metadata.recursion_desired, reply.metadata.recursion_available) =
            (request.metadata.recursion_desired, true);
        reply.metadata.response_code = match &request.queries[..] {
            [query] if request.metadata.op_code == OpCode::Query && query.query_class() == DNSClass::IN => {
                reply.add_query(query.clone());
                match self.look_up(query.name(), query.query_type(), rules) {
                    Ok(data) => {
                        reply.add_answers(
                            data.map(|data| Record::from_rdata(query.name().clone(), SECONDS_TO_LIVE, data)),
                        );
                        ResponseCode::NoError
                    }
                    Err(why) => {
                        refused = why;
                        ResponseCode::NXDomain
                    }
                }
            }
            _ => ResponseCode::NotImp,
        };
        Some(Reply { packet: reply.to_vec().ok()?, refused })
    }

    /// What is no host's name is absent, rather than refused.
    fn look_up(
        &mut self,
        name: &Name,
        kind: RecordType,
        rules: &Rules,
    ) -> Result<Option<RData>, Option<(Host, Refusal)>> {
        // A label can hold a dot. The text form escapes that, and is then no host.
        let Ok(Host::Name(text)) = name.to_ascii().parse() else { return Err(None) };
        let (top, host) = (text.rsplit('.').next(), Host::Name(text.clone()));
        match (top, kind) {
            (Some("arpa"), RecordType::PTR) => Err(None),
            (Some("localhost"), RecordType::A) => Ok(Some(RData::A(Ipv4Addr::LOCALHOST.into()))),
            (Some("localhost"), RecordType::AAAA) => Ok(Some(RData::AAAA(Ipv6Addr::LOCALHOST.into()))),
            (Some("localhost"), _) => Ok(None),
            _ => match rules.admit_name(&host) {
                Ok(()) => Ok((kind == RecordType::A).then(|| RData::A(self.address_of(host).into()))),
                Err(refusal) => Err(Some((host, refusal))),
            },
        }
    }

    fn address_of(&mut self, host: Host) -> Ipv4Addr {
        if let Some(address) = self.addresses.get(&host) {
            return *address;
        }
        if self.given.len() == REMEMBERED {
            self.given.pop_front().map(|(_, oldest)| self.addresses.remove(&oldest));
        }
        self.last = self.last.checked_add(1).unwrap_or(1);
        let address = Ipv4Addr::from_bits(RANGE.addr().to_bits() | u32::from(self.last));
        self.given.push_back((address, host.clone()));
        *self.addresses.entry(host).or_insert(address)
    }
}

#[cfg(test)]
mod tests {
    use hickory_proto::op::Query;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn question<'a>(labels: impl IntoIterator<Item = &'a str>, kind: RecordType) -> Vec<u8> {
        let mut message = Message::query();
        message
            .add_query(Query::query(Name::from_labels(labels.into_iter().map(str::as_bytes)).unwrap(), kind));
        message.to_vec().unwrap()
    }

    fn address_in(reply: &Reply) -> Option<Ipv4Addr> {
        match &Message::from_vec(&reply.packet).unwrap().answers.first()?.data {
            RData::A(address) => Some(address.0),
            other => panic!("{other:?}"),
        }
    }

    fn allowing(pattern: &str) -> Rules {
        Rules { allowed: vec![pattern.parse().unwrap()], ..Rules::default() }
    }

    #[test]
    fn a_name_keeps_its_address_until_thousands_came_after_it() {
        let (mut names, rules) = (Names::default(), allowing("*"));
        let mut ask = |name: &str| {
            address_in(&names.answer(&question([name], RecordType::A), &rules).unwrap()).unwrap()
        };
        let first = ask("first");
        assert_eq!(ask("FIRST"), first);
        assert!((0..REMEMBERED).all(|number| ask(&format!("n{number}")) != first));
        assert_eq!((names.host_at(first), names.addresses.len()), (None, REMEMBERED));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(2000) })]

        #[test]
        fn only_an_allowed_name_gets_an_address_and_that_leads_back_to_it(
            labels in prop::collection::vec("[abB]|[ab.\\\\ ]{2,3}", 1..4), is_ipv4: bool,
        ) {
            let (mut names, kind) = (Names::default(), if is_ipv4 { RecordType::A } else { RecordType::AAAA });
            let reply = names.answer(&question(labels.iter().map(String::as_str), kind), &allowing("*.b")).unwrap();
            let is_host = labels.iter().all(|label| label.chars().all(char::is_alphabetic));
            let is_allowed = is_host && labels.len() > 1 && labels[labels.len() - 1].eq_ignore_ascii_case("b");
            let reached = address_in(&reply).map(|address| names.host_at(address).unwrap().to_string());
            prop_assert_eq!(reached, (is_allowed && is_ipv4).then(|| labels.join(".").to_lowercase()));
            prop_assert_eq!(reply.refused.is_some(), is_host && !is_allowed);
        }

        #[test]
        fn no_damage_to_a_question_gets_a_refused_name_an_address(damage in prop::collection::vec((0usize..24, any::<u8>()), 1..4)) {
            let (mut names, mut packet) = (Names::default(), question(["a", "test"], RecordType::A));
            damage.into_iter().for_each(|(place, byte)| packet[place] = byte);
            names.answer(&packet, &allowing("b.example"));
            prop_assert!(names.given.is_empty());
        }
    }
}
