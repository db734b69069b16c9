//! Sends and receives binary WebSocket messages.

use std::net::TcpStream;

use tokio_tungstenite::tungstenite::WebSocket;

pub type Socket = WebSocket<TcpStream>;

pub fn send(socket: &mut Socket, frames: impl IntoIterator<Item = Vec<u8>>) {
    for frame in frames {
        socket.send(frame.into()).unwrap();
    }
}

/// Returns the payload of the next message that is not a ping.
pub fn receive(socket: &mut Socket) -> Vec<u8> {
    loop {
        let message = socket.read().unwrap();
        if !message.is_ping() {
            return message.into_data().into();
        }
    }
}
