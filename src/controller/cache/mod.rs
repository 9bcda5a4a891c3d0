//! What the watches have reported, from Kubernetes and from Teleport.

mod agents;
mod grants;
mod kubernetes;
mod spares;
mod store;
mod teleport;

pub use self::{
    agents::*, grants::missing_grant_crd, kubernetes::*, spares::*, store::*, teleport::*,
};
