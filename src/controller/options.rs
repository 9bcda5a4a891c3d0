//! What the controller is started with.

use std::{path::PathBuf, time::Duration};

use crate::{plan::Settings, teleport};

pub struct Options {
    pub settings: Settings,
    pub teleport: teleport::Settings,
    pub identity: IdentitySource,
    /// The most joins in a minute. Without it, the route of joining sets the pace.
    pub join_rate: Option<u32>,
    pub namespace_selector: Option<String>,
    /// Set for leader election.
    pub lease_duration: Option<Duration>,
    pub resync: Duration,
    pub watch_timeout: Duration,
    pub request_timeout: Duration,
}

#[derive(Clone, Debug)]
pub enum IdentitySource {
    Secret(String),
    File(PathBuf),
    /// berth joins as a bot by itself.
    Join {
        token: String,
        jwt_file: PathBuf,
    },
}
