//! Gives every Cluster API cluster a Teleport kubeconfig Secret, the moment it can have one.
//!
//! This is the program `berth`, and [`main`] is all that it exports.
//!
//! ```text
//! kubernetes ─┐                  ┌─ observe ─► plan ─┐
//!             ├─► controller ────┤                   │ steps, status
//! teleport ───┘   cache, queue   └─ execute ◄────────┘
//! ```

// Values and decisions: no I/O.
mod api;
mod credential;
mod input;
mod model;
mod plan;
mod sweep;

// I/O.
mod cli;
mod controller;
mod kubernetes;
mod random;
mod telemetry;
mod teleport;

pub use cli::main;
