//! Whatever the packet, the answer is well-formed, and an address in it is this machine's or an allowed name's.

#![no_main]

use airlock_proxy::{HostPattern, NameServer, Rules};
use hickory_proto::op::Message;
use hickory_proto::rr::RData;

libfuzzer_sys::fuzz_target!(|packet: &[u8]| {
    let (mut names, allowed) = (NameServer::default(), HostPattern::Subdomains("a".to_owned()));
    let Some(reply) = names.answer(packet, &Rules { allowed: vec![allowed.clone()], ..Rules::default() })
    else {
        return;
    };
    assert!(reply.packet.len() <= 512);
    for answer in Message::from_vec(&reply.packet).unwrap().answers {
        let top = answer.name.iter().next_back().unwrap().to_ascii_lowercase();
        match answer.data {
            RData::A(address) if top == b"a" => assert!(allowed.covers(names.host_at(address.0).unwrap())),
            data => assert!(top == b"localhost" && data.ip_addr().unwrap().is_loopback()),
        }
        assert!(reply.refused.is_none());
    }
});
