//! Stored objects as compact summaries, decoded and encoded in one place for the controller and
//! the command line. No I/O.

mod change;
mod cluster;
mod conditions;
mod decode;
mod edits;
pub mod encode;
mod fields;
mod files;
mod grant;
mod installation;
mod intern;
mod listed;
mod metadata;
mod release;
mod role_request;
mod signing_key;
mod stored;
mod user_values;
pub mod values;

pub use self::signing_key::SigningKeyObject;
pub use self::{
    change::*, cluster::*, conditions::ReleaseState, decode::OwnObject, edits::*, fields::*,
    grant::*, installation::*, listed::*, metadata::*, release::*, role_request::*, stored::*,
    user_values::*,
};
