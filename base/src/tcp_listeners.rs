//! Reads Linux's table of TCP listeners, so that no server sees a connection.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind};

/// A listening TCP socket.
pub struct TcpListenerEntry {
    /// The local port.
    pub port: u16,
    /// Identifies the socket, as `fstat` does.
    pub inode: u64,
}

/// All the TCP listeners in this process's network namespace.
pub fn tcp_listeners() -> io::Result<Vec<TcpListenerEntry>> {
    const STATE_LISTEN: &str = "0A";
    let mut listeners = Vec::new();
    for path in ["/proc/self/net/tcp", "/proc/self/net/tcp6"] {
        let table = match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            result => result?,
        };
        for line in BufReader::new(table).lines().skip(1) {
            let line = line?;
            let columns: Vec<&str> = line.split_whitespace().collect();
            // The kernel lists the listeners before all other sockets.
            let [_, local_address, _, STATE_LISTEN, _, _, _, _, _, inode, ..] = columns[..] else { break };
            let port = local_address.rsplit(':').next().and_then(|port| u16::from_str_radix(port, 16).ok());
            let (Some(port), Ok(inode)) = (port, inode.parse()) else {
                return Err(ErrorKind::InvalidData.into());
            };
            listeners.push(TcpListenerEntry { port, inode });
        }
    }
    Ok(listeners)
}
