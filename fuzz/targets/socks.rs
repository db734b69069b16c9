//! Fuzzes SOCKS5 negotiation. Only a complete `CONNECT` request may produce a target, the target must be canonical, and
//! no byte after the request may be read.

#![no_main]

use futures_util::FutureExt;

const SOCKS_VERSION: u8 = 5;
const COMMAND_CONNECT: u8 = 1;
const ADDRESS_TYPE_IPV4: u8 = 1;
const ADDRESS_TYPE_IPV6: u8 = 4;
/// The version, the command, a reserved byte and the address type.
const REQUEST_HEADER_BYTES: usize = 4;
const PORT_BYTES: usize = 2;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut client = tokio::io::join(input, tokio::io::sink());
    let Ok(Ok(target)) = airlock_proxy::negotiate_socks(&mut client).now_or_never().unwrap() else { return };

    // The greeting is the version, the number of authentication methods, and one byte for each method.
    let greeting_bytes = 2 + usize::from(input[1]);
    let consumed_bytes = input.len() - client.reader().len();
    let request = &input[greeting_bytes..consumed_bytes];
    assert!(request.starts_with(&[SOCKS_VERSION, COMMAND_CONNECT]));
    assert!(request.ends_with(&target.port.to_be_bytes()));

    let address_bytes = match request[3] {
        ADDRESS_TYPE_IPV4 => 4,
        ADDRESS_TYPE_IPV6 => 16,
        // A domain name follows a byte that holds its length.
        _ => 1 + usize::from(request[REQUEST_HEADER_BYTES]),
    };
    assert_eq!(request.len(), REQUEST_HEADER_BYTES + address_bytes + PORT_BYTES);
    assert_eq!(target.to_string().parse(), Ok(target));
});
