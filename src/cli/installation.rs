//! The settings of an installed operator: its Deployment's flags, overridden by the user's.

use std::{sync::Arc, time::Duration};

use chrono::Utc;
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches, builder::Resettable};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Container, PodSpec, Secret},
};
use kube::{ResourceExt, core::ApiResource};

use super::{
    account_token,
    error::{Error, one_line},
    fleet::key_of,
    infer::{self, Flags},
    instance::DEFAULT_NAME,
    objects,
    output::note,
    run, value,
};
use crate::{
    api::Key,
    controller::{IdentitySource, Options, identity},
    credential::Identity,
    kubernetes::{Client, Query},
    teleport::{self, Bot, JoinRequest, jwt},
};

const JOIN_LIFETIME: Duration = Duration::from_mins(30);
const DEPLOYMENT: &str = "deployment";
const NAMESPACE: &str = "namespace";
const IDENTITY_FLAGS: [&str; 3] = ["identity-secret", "identity-file", "join-token"];
/// These mean nothing without `--join-token`.
const JOIN_FLAGS: [&str; 2] = ["join-jwt-file", "access-level"];
const REQUIRED_FLAGS: [&str; 2] = ["management-cluster", "proxy-addr"];
/// The flags of `berth run` that bear on what is checked or collected.
const SHARED_FLAGS: [&str; 27] = [
    NAMESPACE,
    "output-namespace",
    "management-cluster",
    "management-cluster-namespace",
    "watch-filter",
    "shard",
    "namespace-selector",
    "adopt",
    "proxy-addr",
    "auth-addr",
    "teleport-sni",
    "teleport-timeout",
    IDENTITY_FLAGS[0],
    IDENTITY_FLAGS[1],
    IDENTITY_FLAGS[2],
    JOIN_FLAGS[0],
    JOIN_FLAGS[1],
    "cluster-names",
    "agent-app",
    "install-agent",
    "agent-join",
    "manage-references",
    "credentials",
    "kubeconfig-ttl",
    "export",
    "argocd-namespace",
    "leader-elect",
];

#[derive(Debug)]
pub struct Overrides {
    deployment: String,
    flags: Flags,
}

pub struct Installation {
    pub options: Options,
    pub deployment: Option<Deployment>,
    /// The flags that make another command find the same settings.
    pub given_flags: Vec<String>,
}

impl Installation {
    pub async fn find(client: &Client, overrides: Overrides) -> Result<Self, Error> {
        let deployment = find_deployment(client, &overrides).await?;
        Self::of(deployment, overrides)
    }

    /// Returns the settings of the Deployment `berth` as they are, or `None` if there is none.
    pub async fn installed(
        client: &Client,
        namespace: Option<&str>,
    ) -> Result<Option<Self>, Error> {
        let mut overrides = Overrides {
            deployment: DEFAULT_NAME.into(),
            flags: Flags::new(),
        };
        if let Some(namespace) = namespace {
            overrides.flags.insert(NAMESPACE, vec![namespace.into()]);
        }
        match find_deployment(client, &overrides).await? {
            Some(deployment) => Self::of(Some(deployment), overrides).map(Some),
            None => Ok(None),
        }
    }

    /// After an uninstall there is no Deployment, so missing flags are inferred from the objects.
    pub async fn find_or_recover(client: &Client, mut overrides: Overrides) -> Result<Self, Error> {
        let deployment = find_deployment(client, &overrides).await?;
        let is_complete = REQUIRED_FLAGS.iter().all(|flag| overrides.has(flag));
        if deployment.is_none() && !is_complete {
            let managed = objects::managed(client, Query::default()).await?;
            let mut flags = infer::flags(
                &managed,
                overrides.last(NAMESPACE),
                overrides.last("shard").or(overrides.last("watch-filter")),
            )?;
            flags.retain(|flag, _| !overrides.has(flag));
            if !flags.is_empty() {
                let line = Vec::from_iter(line(&flags)).join(" ");
                note(format_args!(
                    "found no Deployment; berth's objects show {line}"
                ));
            }
            overrides.flags.extend(flags);
        }
        Self::of(deployment, overrides)
    }

    fn of(deployment: Option<Deployment>, overrides: Overrides) -> Result<Self, Error> {
        let mut given_flags = Vec::from_iter(line(&overrides.flags));
        if overrides.deployment != DEFAULT_NAME {
            given_flags.push(format!("--{DEPLOYMENT}={}", overrides.deployment));
        }
        let namespace = deployment.as_ref().and_then(Deployment::namespace);
        let mut flags = Flags::from([(NAMESPACE, vec![namespace.unwrap_or(DEFAULT_NAME.into())])]);
        let containers = deployment
            .iter()
            .filter_map(pod)
            .flat_map(|pod| &pod.containers);
        flags.extend(containers.filter_map(flags_of).flatten());
        if IDENTITY_FLAGS.iter().any(|flag| overrides.has(flag)) {
            let joins = overrides.has("join-token");
            flags.retain(|flag, _| {
                !IDENTITY_FLAGS.contains(flag) && (joins || !JOIN_FLAGS.contains(flag))
            });
        }
        flags.extend(overrides.flags);

        let matches = run_command()
            .no_binary_name(true)
            .try_get_matches_from(line(&flags));
        let options = matches.and_then(|matches| run::Args::from_arg_matches(&matches)?.options());
        let options = options.map_err(|usage| {
            let cause = one_line(&usage);
            let cause = cause.trim_start_matches("error: ");
            Error::Usage(match &deployment {
                Some(deployment) => {
                    format!("in Deployment {}, {cause}", key_of(&deployment.metadata))
                }
                None => format!(
                    "found no Deployment {} to take settings from, and {cause}",
                    overrides.deployment
                ),
            })
        })?;
        Ok(Self {
            options,
            deployment,
            given_flags,
        })
    }

    pub fn service_account(&self) -> Option<Key> {
        service_account(self.deployment.as_ref()?)
    }

    /// `None` unless berth joins by itself.
    pub fn join_token(&self) -> Option<&str> {
        match &self.options.identity {
            IdentitySource::Join { token, .. } => Some(token),
            IdentitySource::File(_) | IdentitySource::Secret(_) => None,
        }
    }

    pub fn joins(&self) -> bool {
        self.join_token().is_some()
    }

    /// Fails if the identity is missing, invalid or expired.
    pub async fn identity(&self, client: &Client) -> Result<Identity, Error> {
        let (place, bytes) = match &self.options.identity {
            IdentitySource::Join { token, .. } => {
                let bot = self.join(token, &self.jwt(client).await?).await?;
                return Ok(bot.identity(JOIN_LIFETIME).await?);
            }
            IdentitySource::File(path) => {
                let read = identity::read(path).await;
                (
                    path.display().to_string(),
                    read.map_err(|error| error.to_string()),
                )
            }
            IdentitySource::Secret(name) => {
                let at = Key::new(self.options.settings.layout.namespace.clone(), &**name);
                let secret: Option<Secret> =
                    client.get(&ApiResource::erase::<Secret>(&()), &at).await?;
                let bytes =
                    secret.and_then(|secret| Some(secret.data?.remove(identity::SECRET_KEY)?.0));
                (format!("Secret {at}"), bytes.ok_or("there is none".into()))
            }
        };
        let parsed =
            bytes.and_then(|bytes| Identity::parse(&bytes).map_err(|error| error.to_string()));
        let living = parsed.and_then(|identity| match identity.not_after() {
            expiry if expiry <= Utc::now() => Err(format!("it expired at {expiry}")),
            _ => Ok(identity),
        });
        living
            .map_err(|cause| Error::Failed(format!("cannot use the identity in {place}: {cause}")))
    }

    pub async fn join(&self, token: &str, jwt: &str) -> Result<Bot, teleport::Error> {
        let request = JoinRequest {
            token,
            jwt,
            lifetime: JOIN_LIFETIME,
        };
        Bot::join(&self.options.teleport, Arc::new(|_, _, _| ()), request).await
    }

    /// Outside berth's pod there is no such file, so the API server is asked for a token like it.
    pub async fn jwt(&self, client: &Client) -> Result<String, Error> {
        let IdentitySource::Join { jwt_file, .. } = &self.options.identity else {
            return Err(Error::Usage("berth runs without --join-token".into()));
        };
        match (
            jwt::read(jwt_file).await,
            self.deployment.as_ref().zip(self.service_account()),
        ) {
            (Ok(jwt), _) => Ok(jwt),
            (Err(_), Some((deployment, account))) if !jwt_file.exists() => {
                account_token::request(client, deployment, &account).await
            }
            (Err(error), _) => Err(Error::Failed(error.to_string())),
        }
    }

    pub fn teleport(&self, identity: Identity) -> Result<teleport::Client, teleport::Error> {
        teleport::Client::new(
            &self.options.teleport,
            identity.into(),
            Arc::new(|_, _, _| ()),
        )
    }
}

impl Overrides {
    fn has(&self, flag: &str) -> bool {
        self.flags.contains_key(flag)
    }

    fn last(&self, flag: &str) -> Option<&str> {
        Some(self.flags.get(flag)?.last()?.trim())
    }
}

fn line(flags: &Flags) -> impl Iterator<Item = String> {
    flags
        .iter()
        .flat_map(|(flag, values)| values.iter().map(move |value| format!("--{flag}={value}")))
}

/// The `--shard`, or else the `--watch-filter`, of each berth container in the Deployment.
pub fn watch_filters(deployment: &Deployment) -> impl Iterator<Item = Option<String>> {
    let containers = pod(deployment).into_iter().flat_map(|pod| &pod.containers);
    let berths = containers
        .filter_map(flags_of)
        .filter(|flags| flags.contains_key(REQUIRED_FLAGS[0]));
    berths.map(|mut flags| {
        flags
            .remove("shard")
            .or(flags.remove("watch-filter"))?
            .pop()
    })
}

async fn find_deployment(
    client: &Client,
    overrides: &Overrides,
) -> Result<Option<Deployment>, Error> {
    let query = Query {
        namespace: overrides.last(NAMESPACE),
        name: Some(&overrides.deployment),
        ..Query::default()
    };
    let deployments = ApiResource::erase::<Deployment>(&());
    let mut found: Vec<Deployment> = match client.list(&deployments, query).await {
        // The operator's own ServiceAccount may not list Deployments, so the flags must do.
        Err(error) if error.is_denied() && overrides.has("management-cluster") => {
            return Ok(None);
        }
        listed => listed?,
    };
    if found.len() > 1 {
        let namespaces: Vec<_> = found.iter().filter_map(Deployment::namespace).collect();
        let name = &overrides.deployment;
        let namespaces = namespaces.join(", ");
        return Err(Error::Usage(format!(
            "there is a Deployment {name} in each of {namespaces}; choose with -n"
        )));
    }
    Ok(found.pop())
}

pub fn service_account(deployment: &Deployment) -> Option<Key> {
    let name = pod(deployment)?.service_account_name.as_deref();
    Some(Key::new(deployment.namespace()?, name.unwrap_or("default")))
}

pub fn pod(deployment: &Deployment) -> Option<&PodSpec> {
    deployment.spec.as_ref()?.template.spec.as_ref()
}

/// `None` for a container that does not run the operator.
fn flags_of(container: &Container) -> Option<Flags> {
    let words = container.command.iter().chain(&container.args).flatten();
    let mut words = words.skip_while(|word| *word != "run").peekable();
    words.next()?;
    let mut flags = Flags::new();
    while let Some(word) = words.next() {
        let (name, value) = match word.split_once('=') {
            Some(attached) => attached,
            None => {
                let value = words.next_if(|next| !next.starts_with("--"));
                (&**word, value.map_or("true", |value| value))
            }
        };
        if let Some(flag) = SHARED_FLAGS
            .into_iter()
            .find(|&flag| name.strip_prefix("--") == Some(flag))
        {
            flags.entry(flag).or_default().push(value.into());
        }
    }
    for flag in SHARED_FLAGS {
        let name = format!("BERTH_{}", flag.to_uppercase().replace('-', "_"));
        let variable = container
            .env
            .iter()
            .flatten()
            .find(|variable| variable.name == name);
        if let Some(value) = variable.and_then(|variable| variable.value.clone()) {
            flags.entry(flag).or_insert(vec![value]);
        }
    }
    Some(flags)
}

/// Names the flags that `--help` leaves out because the Deployment usually has them.
pub fn overrides_help() -> String {
    let mut text = "These flags of `berth run` override the Deployment's settings:".to_owned();
    for line in SHARED_FLAGS.chunks(4) {
        text += &format!("\n  --{}", line.join(", --"));
    }
    text
}

fn run_command() -> Command {
    run::Args::augment_args(Command::new("run"))
}

impl Args for Overrides {
    fn augment_args(command: Command) -> Command {
        let deployment = Arg::new(DEPLOYMENT)
            .long(DEPLOYMENT)
            .value_name("NAME")
            .default_value(DEFAULT_NAME)
            .value_parser(value::any_name)
            .help("The operator's Deployment, which the settings are taken from");
        let run = run_command();
        let shared = SHARED_FLAGS.into_iter().filter_map(|name| {
            let flag = run
                .get_arguments()
                .find(|flag| flag.get_long() == Some(name))?;
            let optional = flag
                .clone()
                .required(false)
                .default_value(Resettable::Reset);
            let flag = optional.help_heading(Resettable::Reset);
            Some(match name {
                NAMESPACE => flag.short('n').help("berth's own namespace"),
                _ => flag.hide(true),
            })
        });
        command.arg(deployment).args(shared)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Overrides {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |flag: &'static str| {
            let values = matches.get_raw(&flag.replace('-', "_"))?;
            let values = values.map(|value| value.to_string_lossy().into_owned());
            Some((flag, values.collect()))
        };
        Ok(Self {
            deployment: matches.get_one(DEPLOYMENT).cloned().unwrap_or_default(),
            flags: SHARED_FLAGS.into_iter().filter_map(given).collect(),
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|updated| *self = updated)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn flags_are_read_in_every_form_and_win_over_variables() {
        let container = json!({
            "name": "berth",
            "command": ["berth", "run", "--leader-elect"],
            "args": ["--export=flux", "--unknown", "x", "--export", "argocd", "--adopt=false"],
            "env": [
                {"name": "BERTH_ADOPT", "value": "true"},
                {"name": "BERTH_PROXY_ADDR", "value": "t:443"},
            ],
        });
        assert_eq!(
            json!(flags_of(&from_value(container).unwrap())),
            json!({
                "leader-elect": ["true"],
                "export": ["flux", "argocd"],
                "adopt": ["false"],
                "proxy-addr": ["t:443"],
            })
        );
        let sidecar = json!({"name": "proxy", "args": ["--namespace=other"]});
        assert_eq!(flags_of(&from_value(sidecar).unwrap()), None);
    }
}
