//! Gives every Cluster API cluster a Teleport kubeconfig Secret, the moment it can have one.

pub mod api;
mod cli;
mod controller;
pub mod credential;
pub mod input;
pub mod kubernetes;
mod plan;
pub mod random;
pub mod telemetry;
pub mod teleport;

pub use cli::main;
