//! `berth bootstrap`: the Teleport roles, bots and join tokens that berth needs.

mod format;
mod issuer;
mod resources;
mod trust;

use self::{format::Format, resources::Bots, trust::JoinType};
use super::{
    connection::Connection,
    error::Error,
    installation::Installation,
    instance::DEFAULT_NAME,
    output::{note, print},
    value,
};
use crate::{
    api::{MANAGEMENT_CLUSTER_LABEL, Source},
    input::yaml,
};

/// The ServiceAccount that the chart makes for its tbot.
const TBOT_ACCOUNT: &str = "berth-tbot";

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The name of the management cluster. For `hub`, berth's bot is called berth-hub
    /// [default: that of the installed Deployment]
    #[arg(long, value_parser = value::name, value_name = "NAME")]
    management_cluster: Option<String>,

    /// The namespace that berth is installed in [default: berth]
    #[arg(short, long, value_parser = value::namespace)]
    namespace: Option<String>,

    /// Who joins Teleport [default: join]
    #[arg(long, value_enum, value_name = "KIND")]
    identity: Option<Identity>,

    /// Another name for berth's own bot and its join token. It implies --identity join
    #[arg(long, value_parser = value::any_name, value_name = "NAME", conflicts_with = "name")]
    join_token: Option<String>,

    /// Another name for tbot's bot and its join token. It implies --identity tbot
    #[arg(long, value_parser = value::any_name)]
    name: Option<String>,

    /// The ServiceAccount that joins [default: berth, or berth-tbot with --identity tbot]
    #[arg(long, value_parser = value::any_name, value_name = "NAME")]
    service_account: Option<String>,

    /// Where the Clusters' own kubeconfigs come from. With `tbot`, no bot gets --kubernetes-groups
    /// [default: direct]
    #[arg(long, value_enum, value_name = "SOURCE")]
    credentials: Option<Source>,

    /// The groups that the holder of a Cluster's own kubeconfig has in that cluster
    #[arg(long, default_value = "system:masters")]
    #[arg(value_delimiter = ',', value_name = "GROUPS")]
    kubernetes_groups: Vec<String>,

    /// Let the bots enter only clusters whose agent has this Teleport label. May be repeated
    /// [default: berth.dev/management-cluster=<the management cluster>]
    #[arg(long, value_parser = label, value_name = "KEY=VALUE")]
    kubernetes_label: Vec<(String, String)>,

    /// How Teleport verifies the ServiceAccount's token
    #[arg(long, value_enum, default_value_t, value_name = "TYPE")]
    join_type: JoinType,

    /// Which program will read the output
    #[arg(long, value_enum, default_value_t, value_name = "READER")]
    format: Format,

    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Identity {
    /// berth itself, with one bot of its own and one for each of the levels default and viewer
    Join,
    /// The chart's tbot, with one bot
    Tbot,
}

pub async fn run(mut args: Args) -> Result<(), Error> {
    let identity = args.identity()?;
    let management_cluster = match args.management_cluster.take() {
        Some(name) => name,
        None => {
            let installation = installed(&args).await?;
            args.fill_in_from(&installation, identity);
            installation.options.settings.layout.management_cluster
        }
    };
    let trust = trust::choose(args.join_type, &args.connection).await?;
    let format = args.format;
    let resources = args.bots(identity, &management_cluster).resources(&trust);
    if format == Format::Operator {
        note("apply these resources in the namespace of Teleport's operator, which reads no other");
    }
    let documents: Vec<String> = resources
        .iter()
        .map(|resource| yaml::render(&format.document(resource)))
        .collect();
    print(documents.join("---\n"))
}

async fn installed(args: &Args) -> Result<Installation, Error> {
    let client = args.connection.open().await?;
    let found = Installation::installed(&client, args.namespace.as_deref()).await?;
    let installation = found.ok_or_else(|| {
        Error::Usage(format!(
            "give the name of this management cluster with --management-cluster; there is no \
             Deployment {DEFAULT_NAME} to take it from"
        ))
    })?;
    let layout = &installation.options.settings.layout;
    note(format_args!(
        "using the settings of Deployment {}/{DEFAULT_NAME}, whose management cluster is {}",
        layout.namespace, layout.management_cluster
    ));
    Ok(installation)
}

impl Args {
    fn identity(&self) -> Result<Identity, Error> {
        match (self.identity, &self.name, &self.join_token) {
            (Some(Identity::Join), Some(_), _) => Err(Error::Usage(
                "--name is for --identity tbot; name berth's own bot with --join-token".into(),
            )),
            (Some(Identity::Tbot), _, Some(_)) => Err(Error::Usage(
                "--join-token is for --identity join; name tbot's bot with --name".into(),
            )),
            (Some(identity), _, _) => Ok(identity),
            (None, Some(_), _) => Ok(Identity::Tbot),
            (None, None, _) => Ok(Identity::Join),
        }
    }

    /// Gives the flags that the user left out the values that the installed berth needs.
    fn fill_in_from(&mut self, installation: &Installation, identity: Identity) {
        let options = &installation.options;
        self.namespace
            .get_or_insert_with(|| options.settings.layout.namespace.to_string());
        self.credentials.get_or_insert(options.settings.source);
        if identity == Identity::Tbot {
            return;
        }
        if let Some(token) = installation.join_token() {
            self.join_token.get_or_insert_with(|| token.into());
        }
        if let Some(account) = installation.service_account() {
            self.service_account
                .get_or_insert_with(|| account.name.to_string());
        }
    }

    fn bots(self, identity: Identity, management_cluster: &str) -> Bots {
        let usual_account = match identity {
            Identity::Join => DEFAULT_NAME,
            Identity::Tbot => TBOT_ACCOUNT,
        };
        let account = self.service_account.as_deref().unwrap_or(usual_account);
        let namespace = self.namespace.as_deref().unwrap_or(DEFAULT_NAME);
        let given_name = self.join_token.or(self.name);
        let mut labels = self.kubernetes_label;
        if labels.is_empty() {
            labels.push((MANAGEMENT_CLUSTER_LABEL.into(), management_cluster.into()));
        }
        Bots {
            identity,
            name: given_name.unwrap_or_else(|| format!("{DEFAULT_NAME}-{management_cluster}")),
            service_account: format!("{namespace}:{account}"),
            admin_groups: match self.credentials.unwrap_or(Source::Direct) {
                Source::Direct => Some(self.kubernetes_groups),
                Source::Tbot => None,
            },
            labels,
        }
    }
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((key, value)) if !key.is_empty() => Ok((key.into(), value.into())),
        _ => Err("a label is written KEY=VALUE"),
    }
}
