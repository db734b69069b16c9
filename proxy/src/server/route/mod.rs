//! Serves routes. The proxy acts as the server towards the client, checks each request, adds the route's credentials,
//! sends the request on a pooled connection, and redacts the response.

mod login;
mod pool;
mod push;
mod request;
mod serve;
#[cfg(test)]
mod tests;
mod websocket;

pub use self::serve::RouteServer;
