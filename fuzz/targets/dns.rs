//! Fuzzes a session's DNS server. Every response must be well-formed, and each address in a response must be either
//! loopback or the address assigned to an allowed name.

#![no_main]

use airlock_proxy::{HostPattern, NameServer, Rules};
use hickory_proto::op::Message;
use hickory_proto::rr::RData;

const MAX_UDP_RESPONSE_BYTES: usize = 512;

libfuzzer_sys::fuzz_target!(|query: &[u8]| {
    let allowed = HostPattern::Subdomains("a".to_owned());
    let rules = Rules { allowed: vec![allowed.clone()], ..Rules::default() };
    let mut server = NameServer::default();
    let Some(response) = server.answer(query, &rules) else { return };

    assert!(response.packet.len() <= MAX_UDP_RESPONSE_BYTES);
    for record in Message::from_vec(&response.packet).unwrap().answers {
        let top_level_domain = record.name.iter().next_back().unwrap().to_ascii_lowercase();
        match record.data {
            RData::A(address) if top_level_domain == b"a" => {
                assert!(allowed.covers(server.host_at(address.0).unwrap()));
            }
            data => {
                assert_eq!(top_level_domain, b"localhost");
                assert!(data.ip_addr().unwrap().is_loopback());
            }
        }
        assert!(response.refused.is_none());
    }
});
