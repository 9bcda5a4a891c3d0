//! `berth check`: tests an installation, and says how to fix each failure.

mod billing;
mod commands;
mod crds;
mod deep;
mod deployments;
mod finding;
mod fleet;
mod kubeconfigs;
mod kubernetes;
mod proxy;
mod rights;
mod teleport;

use self::{
    deployments::Neighbours,
    finding::{Grade, render},
};
use super::{
    connection::Connection,
    error::Error,
    installation::{Installation, Overrides},
    output::{Output, count, note},
};
use crate::kubernetes::Client;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Also try each assumption that berth makes of Teleport. What this creates there is removed
    /// again, or expires
    #[arg(long)]
    deep: bool,

    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    installation: Overrides,
    #[command(flatten)]
    connection: Connection,
}

/// The installation that is being checked, and the way to it.
struct Site<'a> {
    client: &'a Client,
    connection: &'a Connection,
    installation: &'a Installation,
    neighbours: Neighbours,
}

pub async fn run(args: Args) -> Result<(), Error> {
    let client = args.connection.open().await?;
    let installation = Installation::find(&client, args.installation).await?;
    if args.deep {
        note(deep::NOTICE);
    }
    let site = Site {
        client: &client,
        connection: &args.connection,
        installation: &installation,
        neighbours: Neighbours::find(&client, &installation).await?,
    };
    let (mut findings, of_fleet, of_teleport) = tokio::join!(
        kubernetes::check(&site),
        fleet::check(&site),
        teleport::check(&site)
    );
    findings.extend(of_fleet);
    findings.extend(of_teleport);
    if args.deep {
        findings.extend(deep::check(&client, &installation).await);
    }
    args.output.print(&*findings, render)?;
    match findings
        .iter()
        .filter(|finding| finding.result == Grade::Failed)
        .count()
    {
        0 => Ok(()),
        failed => Err(Error::Failed(format!("{} failed", count(failed, "check")))),
    }
}
