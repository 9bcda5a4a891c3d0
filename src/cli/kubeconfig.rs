//! `berth kubeconfig`: prints the kubeconfig of a Cluster or a grant, if it has a usable one now.

use chrono::Utc;

use super::{
    connection::Connection,
    credential::kubeconfig_with_plugin,
    error::Error,
    fleet::no_cluster,
    output::print,
    target::{self, Target},
    wait::{
        grant,
        progress::{self, Progress},
        reading::Reading,
    },
};
use crate::{
    api::ConditionType,
    kubernetes::{Client, Query},
};

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: target::Args,

    /// Print a kubeconfig that holds no credential, and calls `berth credential` for the current one
    #[arg(long)]
    exec: bool,

    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> Result<(), Error> {
    let (client, usual) = args.connection.open_in_namespace().await?;
    let mut target = args.target.target(&usual);
    let progress = loop {
        match look(&client, &target).await {
            Ok(progress) => break progress,
            Err(error) => target = target.instead(&client, error).await?,
        }
    };
    match progress {
        Progress::Done { secret, kubeconfig } if args.exec => print(kubeconfig_with_plugin(
            &kubeconfig,
            &secret,
            &args.connection,
        )?),
        Progress::Done { kubeconfig, .. } => print(kubeconfig.bytes()),
        Progress::Failed(why) => Err(Error::Permanent(format!("{target}: {why}"))),
        Progress::Waiting(what) => Err(Error::Failed(format!(
            "{target} has no usable kubeconfig; it is waiting for {what}"
        ))),
    }
}

async fn look(client: &Client, target: &Target) -> Result<Progress, Error> {
    let Target::Cluster(key) = target else {
        return grant::look(client, target.key()).await;
    };
    let reading = Reading::take(client, key).await?;
    let seen = reading.seen();
    let now = Utc::now();
    let Some(cluster) = seen.cluster else {
        return Err(Error::Failed(no_cluster(Query::only(key))));
    };
    // `Ready` is not required, since a working kubeconfig is needed most during some other fault.
    let usable = seen.secret.and_then(|secret| {
        let kubeconfig = progress::kubeconfig(secret, cluster)
            .filter(|kubeconfig| kubeconfig.not_after() > now)?;
        Some(Progress::Done {
            secret: secret.at.clone(),
            kubeconfig,
        })
    });
    Ok(usable.unwrap_or_else(|| progress::judge(seen, &[ConditionType::Ready], now)))
}
