//! `berth check`: tests an installation, and says how to fix each failure.

mod deep;
mod finding;
mod fleet;
mod kubernetes;
mod rights;
mod teleport;

use self::finding::{Grade, render};

use super::{
    connection::Connection,
    error::Error,
    installation::{Installation, Overrides},
    output::{Output, count, note},
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Also try each assumption that berth makes of Teleport, with objects that it removes or lets expire
    #[arg(long)]
    deep: bool,

    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    installation: Overrides,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> Result<(), Error> {
    let client = args.connection.open().await?;
    let installation = Installation::find(&client, args.installation).await?;
    if args.deep {
        note(deep::NOTICE);
    }
    let (mut findings, of_fleet, of_teleport) = tokio::join!(
        kubernetes::check(&client, &installation),
        fleet::check(&client, &installation.options),
        teleport::check(&client, &installation)
    );
    findings.extend(of_fleet.into_iter().chain(of_teleport));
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
