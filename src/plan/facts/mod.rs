//! All that a plan may know.

mod credential;
mod grants;
mod identities;
mod input;
mod observed;
mod ownership;
mod remembered;
mod small_map;
mod teleport;

pub use self::{
    credential::*, grants::*, identities::*, input::*, observed::*, ownership::*, remembered::*,
    small_map::SmallMap, teleport::*,
};
