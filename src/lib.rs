//! Gives every Cluster API cluster a Teleport kubeconfig Secret, the moment it can have one.

pub mod api;
pub mod credential;
pub mod input;
pub mod teleport;
