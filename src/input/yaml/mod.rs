//! YAML in and out.

mod read;
#[cfg(test)]
mod tests;
mod write;

pub use read::{Cause, MAX_ALIAS_EXPANSION, MAX_BYTES, MAX_DEPTH, MAX_NODES, YamlError, parse};
pub use write::render;
