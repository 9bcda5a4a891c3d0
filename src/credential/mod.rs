//! Tokens, keys, certificates and kubeconfigs as values. No I/O.

mod digest;
#[cfg(test)]
pub mod fixtures;
mod identity;
mod jwks;
mod kubeconfig;
mod roles;
mod token;
pub mod x509;

pub use self::{
    digest::digest, identity::*, jwks::*, kubeconfig::*, roles::*, token::*, x509::BotInstance,
};
