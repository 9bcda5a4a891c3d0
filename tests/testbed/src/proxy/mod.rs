//! Proxies on loopback that record traffic and inject faults.

mod api;
mod request;
mod rule;
mod tcp;

pub use api::{ApiProxy, Injected};
pub use request::{Match, Request, Verb};
pub use rule::Rule;
pub use tcp::{Link, TcpProxy};
