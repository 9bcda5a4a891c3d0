//! YAML in and out.

mod read;
#[cfg(test)]
mod tests;
mod write;

#[cfg(test)]
pub use read::Cause;
pub use read::{YamlError, parse};
pub use write::render;
