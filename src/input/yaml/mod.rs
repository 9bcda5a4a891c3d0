//! YAML in and out.

mod read;
#[cfg(test)]
mod tests;
mod write;

pub use read::{Cause, YamlError, parse};
pub use write::render;
