//! `berth credential`: client-go's exec plugin, and the kubeconfig that names it.

use std::{
    env,
    path::{self, Path, PathBuf},
};

use chrono::{DateTime, SecondsFormat, TimeDelta, Utc};
use serde_json::json;

use super::{
    connection::{self, Connection},
    error::Error,
    fleet::ready_kubeconfig,
    output::print,
    value,
};
use crate::{
    api::{Field, Key, Kind, State},
    credential::{Kubeconfig, KubeconfigError},
    kubernetes::config,
    model::{OwnObject, Stored},
};

const API_VERSION: &str = "client.authentication.k8s.io/v1";
/// client-go does not ask again when Teleport refuses a revoked certificate, so it must ask often.
const LONGEST_USE: TimeDelta = TimeDelta::minutes(1);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The Secret that holds the kubeconfig of a Cluster or a grant
    #[arg(long, value_parser = value::any_name, value_name = "NAME")]
    secret: String,
    /// The Secret's namespace
    #[arg(short, long, value_parser = value::namespace)]
    namespace: String,
    /// The cluster's name in Teleport. A certificate for any other cluster is refused
    #[arg(long, value_name = "NAME")]
    teleport_name: String,

    /// A kubeconfig file of the management cluster. May be repeated. KUBECONFIG is never read
    /// [default: the pod's ServiceAccount]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Vec<PathBuf>,
    /// The context to use from those files
    #[arg(long, value_name = "NAME", requires = "kubeconfig")]
    context: Option<String>,
}

pub async fn run(args: Args) -> Result<(), Error> {
    let config = match config::load_from(&args.kubeconfig, args.context.as_deref()).await {
        Err(config::Error::Nowhere) => {
            return Err(Error::Usage("outside a pod, give --kubeconfig".into()));
        }
        loaded => loaded?,
    };
    refuse_to_call_itself(&config)?;
    let at = Key::new(args.namespace, args.secret);
    let client = connection::client(&config)?;
    let secret: Option<OwnObject> = client.get(&Kind::Secret.resource(), &at).await?;
    let secret = secret.ok_or_else(|| Error::Failed(format!("there is no Secret {at}")))?;
    let secret = secret.summary(Kind::Secret);

    let now = Utc::now();
    let kubeconfig = usable(&secret, &args.teleport_name, now)?;
    let connection = kubeconfig.connection().map_err(unreadable)?;
    let expiry = ask_again_at(kubeconfig.not_after(), now);
    let credential = json!({
        "apiVersion": API_VERSION,
        "kind": "ExecCredential",
        "status": {
            "clientCertificateData": connection.certificate_pem,
            "clientKeyData": connection.key_pem,
            "expirationTimestamp": expiry.to_rfc3339_opts(SecondsFormat::Secs, true),
        },
    });
    print(format!("{credential}\n"))
}

/// A kubeconfig that has replaced the file that it names would start processes without end.
fn refuse_to_call_itself(config: &kube::Config) -> Result<(), Error> {
    let plugin = config.auth_info.exec.as_ref();
    let Some(plugin_args) = plugin.and_then(|plugin| plugin.args.as_ref()) else {
        return Ok(());
    };
    if env::args_os()
        .skip(1)
        .eq(plugin_args.iter().map(String::as_str))
    {
        return Err(Error::Failed(
            "this kubeconfig has replaced the one that it needs to reach the management cluster; \
             keep the two in separate files"
                .into(),
        ));
    }
    Ok(())
}

fn usable<'a>(
    secret: &'a Stored,
    teleport_name: &str,
    now: DateTime<Utc>,
) -> Result<&'a Kubeconfig, Error> {
    let at = &secret.at;
    let Some(kubeconfig) = ready_kubeconfig(secret) else {
        let cause = secret
            .fields
            .text(Field::Reason)
            .map(|reason| format!(": {reason}"));
        let message = format!("Secret {at} has no kubeconfig{}", cause.unwrap_or_default());
        if secret.is_in_state(State::Failed) {
            return Err(Error::Permanent(message));
        }
        return Err(Error::Failed(message));
    };
    // A Secret's name outlasts its Cluster, and a kubeconfig must never lead to another cluster.
    if kubeconfig.pinned_to() != teleport_name {
        return Err(Error::Permanent(format!(
            "Secret {at} is now for the cluster {}, and not for {teleport_name}; get a new \
             kubeconfig with `berth kubeconfig --exec`",
            kubeconfig.pinned_to()
        )));
    }
    if kubeconfig.not_after() <= now {
        return Err(Error::Failed(format!(
            "the kubeconfig in Secret {at} has expired; is berth running?"
        )));
    }
    Ok(kubeconfig)
}

/// A client that asks long before the certificate ends is safe even if its clock is somewhat slow.
fn ask_again_at(not_after: DateTime<Utc>, now: DateTime<Utc>) -> DateTime<Utc> {
    now + LONGEST_USE.min((not_after - now) / 4)
}

/// Returns a kubeconfig that calls `berth credential` for whatever is in the Secret at that time.
pub fn kubeconfig_with_plugin(
    kubeconfig: &Kubeconfig,
    secret: &Key,
    connection: &Connection,
) -> Result<String, Error> {
    let mut args = vec![
        "credential".to_owned(),
        format!("--secret={}", secret.name),
        format!("--namespace={}", secret.namespace),
        format!("--teleport-name={}", kubeconfig.pinned_to()),
    ];
    // The plugin runs with another KUBECONFIG and in another folder, and the user may have switched
    // contexts by then. So the way to the management cluster is written out in full.
    let (files, context) = connection.files_and_context()?;
    for file in &files {
        args.push(format!("--kubeconfig={}", lasting_path(file)?));
    }
    args.extend(context.map(|name| format!("--context={name}")));
    let exec = json!({
        "apiVersion": API_VERSION,
        "command": own_command()?,
        "args": args,
        "interactiveMode": "Never",
    });
    kubeconfig.with_plugin(exec).map_err(unreadable)
}

/// Goes by how berth was called, because a package manager's link outlasts the file behind it.
fn own_command() -> Result<String, Error> {
    let called = PathBuf::from(env::args_os().next().unwrap_or_default());
    match called.to_str() {
        Some(name) if !name.contains(path::MAIN_SEPARATOR) => Ok(name.to_owned()),
        _ => lasting_path(&called),
    }
}

fn lasting_path(file: &Path) -> Result<String, Error> {
    let absolute = path::absolute(file).ok().filter(|path| path.is_file());
    let text = absolute.and_then(|path| path.into_os_string().into_string().ok());
    text.ok_or_else(|| {
        Error::Usage(format!(
            "--exec needs {} to be a regular file whose path is UTF-8",
            file.display()
        ))
    })
}

fn unreadable(error: KubeconfigError) -> Error {
    Error::Failed(error.to_string())
}
