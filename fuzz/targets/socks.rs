//! Only a whole SOCKS5 `CONNECT` gives a target, which is canonical, and nothing behind the request is read.

#![no_main]

use futures_util::FutureExt;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut client = tokio::io::join(input, tokio::io::sink());
    let Ok(Ok(target)) = airlock_proxy::negotiate_socks(&mut client).now_or_never().unwrap() else { return };
    let request = &input[2 + usize::from(input[1])..input.len() - client.reader().len()];
    assert!(request.starts_with(&[5, 1]) && request.ends_with(&target.port.to_be_bytes()));
    let address_size = match request[3] {
        1 => 4,
        4 => 16,
        _ => 1 + usize::from(request[4]),
    };
    assert_eq!(request.len(), 4 + address_size + 2);
    assert_eq!(target.to_string().parse(), Ok(target));
});
