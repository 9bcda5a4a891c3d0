//! What the watches have reported, from Kubernetes and from Teleport.

mod agents;
mod grants;
mod index;
mod kubernetes;
mod level;
mod locks;
mod store;
mod teleport;

pub use self::{
    agents::*, grants::missing_grant_crd, kubernetes::*, level::*, locks::*, store::*, teleport::*,
};
