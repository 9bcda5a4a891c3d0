//! `berth check --deep`: tries what berth assumes of Teleport, one assumption a line.

mod agents;
mod bots;
mod dialing;
mod kubeconfigs;
mod signing_keys;
mod tokens;

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::finding::Finding;
use crate::{
    cli::{error::Error, installation::Installation},
    kubernetes,
    teleport::{self, Client, ProbeError},
};

pub const NOTICE: &str = "This creates in Teleport: three join tokens, which it deletes; up to \
    four locks that stop nothing but its own certificates, and that expire within 30 minutes; and \
    about 20 bot instances and kubeconfigs, whose keys it never stores. In a cluster it only reads \
    /api, asks what a viewer may do, and reads the public signing keys through Cluster API's \
    kubeconfig. The report on stdout has no secret, and can be attached to a bug.";
const REPORT: &str = "berth relies on this; attach this report to a bug";
/// Of the tokens, locks and kubeconfigs that are made here.
const LIFETIME: Duration = Duration::from_mins(5);
const PAUSE: Duration = Duration::from_millis(100);

/// What was seen, or why the assumption is not confirmed.
type Tried = Result<String, Doubt>;

enum Doubt {
    Broken(String),
    /// With what would let it be tried.
    Untried(&'static str),
    /// It does not hold, and berth works without it.
    Harmless {
        seen: String,
        fix: &'static str,
    },
}

struct Trial<'a> {
    kubernetes: &'a kubernetes::Client,
    installation: &'a Installation,
    teleport: Client,
}

pub async fn check(kubernetes: &kubernetes::Client, installation: &Installation) -> Vec<Finding> {
    let (mut findings, of_keys) = tokio::join!(
        try_teleport(kubernetes, installation),
        signing_keys::check(kubernetes, installation)
    );
    findings.extend(of_keys);
    findings
}

async fn try_teleport(
    kubernetes: &kubernetes::Client,
    installation: &Installation,
) -> Vec<Finding> {
    let connected = async {
        let teleport = installation.teleport(installation.identity(kubernetes).await?)?;
        teleport.ping().await?;
        Ok::<_, Error>(teleport)
    };
    let Ok(teleport) = connected.await else {
        return vec![Finding::failed(
            "deep",
            "nothing could be tried",
            "mend the failure above",
        )];
    };
    let trial = &Trial {
        kubernetes,
        installation,
        teleport,
    };
    let (dialing, tokens, agents, kubeconfigs, bots) = tokio::join!(
        dialing::run(trial),
        tokens::run(trial),
        agents::run(trial),
        kubeconfigs::run(trial),
        bots::run(trial)
    );
    let finding = |(check, tried): (&'static str, Tried)| match tried {
        Ok(seen) => Finding::ok(check, seen),
        Err(Doubt::Broken(seen)) => Finding::failed(check, seen, REPORT),
        Err(Doubt::Untried(needs)) => Finding::warning(check, "not tried", needs),
        Err(Doubt::Harmless { seen, fix }) => Finding::warning(check, seen, fix),
    };
    [dialing, tokens, agents, kubeconfigs, bots]
        .into_iter()
        .flatten()
        .map(finding)
        .collect()
}

impl Trial<'_> {
    fn settings(&self) -> &teleport::Settings {
        &self.installation.options.teleport
    }

    /// Whether `holds` becomes true in time. Teleport serves much from a cache, which lags.
    async fn comes_to(&self, holds: impl AsyncFn() -> Result<bool, Doubt>) -> Result<bool, Doubt> {
        let deadline = Instant::now() + self.settings().timeout;
        while !holds().await? {
            if Instant::now() > deadline {
                return Ok(false);
            }
            sleep(PAUSE).await;
        }
        Ok(true)
    }
}

/// `otherwise` says what was seen in its place.
fn expect(holds: bool, assumption: &str, otherwise: &str) -> Tried {
    if holds {
        Ok(assumption.into())
    } else {
        Err(Doubt::Broken(otherwise.into()))
    }
}

impl From<teleport::Error> for Doubt {
    fn from(error: teleport::Error) -> Self {
        Self::Broken(error.to_string())
    }
}

impl From<ProbeError> for Doubt {
    fn from(error: ProbeError) -> Self {
        Self::Broken(error.to_string())
    }
}

impl From<Error> for Doubt {
    fn from(error: Error) -> Self {
        Self::Broken(error.to_string())
    }
}
