//! Passes over a Cluster in a world made of values.

mod agent;
mod agent_values;
mod argocd;
mod cadence;
mod doubt;
mod eviction;
mod exports;
mod fights;
mod grant_scene;
mod grants;
mod installing;
mod keeping;
mod kubeconfig;
mod lifecycle;
mod lives;
mod presence;
mod properties;
mod revocation;
mod rollout;
mod scene;
mod tokens;
mod world;

pub use std::{collections::BTreeMap, sync::Arc, time::Duration};

pub use chrono::TimeDelta;

pub use self::scene::*;
pub use crate::{
    api::*,
    controller::{
        memory::{Failure, Feedback, Memory, Outcome},
        pass::{Request, Step},
    },
    credential::{AgentRoles, BotInstance, Kubeconfig, Registration, Token, fixtures},
    model::{Cluster, Fields, ReleaseState, Revision, Time, UserValues},
    plan::*,
};
