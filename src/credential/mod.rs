//! Tokens, keys, certificates and kubeconfigs as values. No I/O.

pub mod token;
