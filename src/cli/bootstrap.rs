//! `berth bootstrap`: the Teleport roles, bots and join tokens that berth needs.

use serde_json::{Value, json};

use super::{
    connection::Connection,
    error::Error,
    instance::DEFAULT_NAME,
    output::{note, print},
    value,
};
use crate::{
    api::{Level, Source, VIEWER_GROUP},
    input::yaml,
};

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The namespace that berth is installed in
    #[arg(short, long, default_value = DEFAULT_NAME, value_parser = value::namespace)]
    namespace: String,
    /// The name of the role, the bot and the join token
    #[arg(long, default_value = DEFAULT_NAME, value_parser = value::any_name)]
    name: String,
    /// For a berth with this --join-token: its own bot, and one each for the levels default and viewer
    #[arg(long, value_parser = value::any_name, value_name = "NAME", conflicts_with = "name")]
    join_token: Option<String>,

    /// The ServiceAccount that joins [default: berth-tbot, or with --join-token berth]
    #[arg(long, value_parser = value::any_name, value_name = "NAME")]
    service_account: Option<String>,

    /// Where kubeconfigs come from. With `tbot`, this bot may enter no cluster
    #[arg(long, value_enum, default_value_t = Source::Direct, value_name = "SOURCE")]
    credentials: Source,
    /// The groups that the holder of a kubeconfig has in its cluster
    #[arg(
        long,
        default_value = "system:masters",
        value_delimiter = ',',
        value_name = "GROUPS"
    )]
    kubernetes_groups: Vec<String>,
    /// Limit the bot to clusters whose agent has this Teleport label. May be repeated
    #[arg(long, default_value = "*=*", value_parser = label, value_name = "KEY=VALUE")]
    kubernetes_label: Vec<(String, String)>,
    /// How Teleport verifies the ServiceAccount's token
    #[arg(long, value_enum, default_value_t = Trust::StaticJwks, value_name = "TYPE")]
    join_type: Trust,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Trust {
    /// With a copy of this cluster's public signing keys
    StaticJwks,
    /// By asking this cluster's public OIDC issuer, for providers that rotate keys
    Oidc,
    /// By asking the API server, when Teleport runs in this cluster
    InCluster,
}

pub async fn run(args: Args) -> Result<(), Error> {
    let trust = match args.join_type {
        Trust::StaticJwks => {
            let jwks = fetch(&args.connection, "/openid/v1/jwks").await?;
            json!({"type": "static_jwks", "static_jwks": {"jwks": jwks.to_string()}})
        }
        Trust::Oidc => {
            let found = fetch(&args.connection, "/.well-known/openid-configuration").await?;
            json!({"type": "oidc", "oidc": {"issuer": found["issuer"]}})
        }
        Trust::InCluster => json!({"type": "in_cluster"}),
    };
    if args.join_token.as_deref() == Some(DEFAULT_NAME) {
        note(
            "warning: the chart's tbot uses the name berth too. Replacing its role stops the kubeconfigs that came from it; choose another name to switch with no gap",
        );
    }
    let resources = (bots(&args).into_iter())
        .flat_map(|(name, allow)| resources(&args, &name, allow, trust.clone()));
    print(Vec::from_iter(resources.map(|it| yaml::render(&it))).join("---\n"))
}

async fn fetch(connection: &Connection, path: &str) -> Result<Value, Error> {
    Ok(connection.open().await?.get_path(path).await?)
}

/// With `--join-token` no bot can both manage tokens and enter a cluster.
fn bots(args: &Args) -> Vec<(String, Value)> {
    let rules = json!([
        {"resources": ["token"], "verbs": ["create", "read", "list", "delete"]},
        {"resources": ["lock"], "verbs": ["create", "update", "read", "list"]},
        {"resources": ["kube_server"], "verbs": ["delete"]},
    ]);
    let enters = (args.credentials == Source::Direct)
        .then(|| json!({"kubernetes_groups": args.kubernetes_groups}));
    let Some(name) = &args.join_token else {
        let mut allow = enters.unwrap_or_default();
        allow["rules"] = rules;
        return vec![(args.name.clone(), allow)];
    };

    let views = json!({"kubernetes_groups": [VIEWER_GROUP]});
    let levels = [(Level::default(), enters), (Level::viewer(), Some(views))];
    let levels =
        (levels.into_iter()).filter_map(|(level, allow)| Some((level.usual_token(name), allow?)));
    ([(name.clone(), json!({"rules": rules}))]
        .into_iter()
        .chain(levels))
    .collect()
}

fn resources(args: &Args, name: &str, mut allow: Value, mut trust: Value) -> [Value; 3] {
    for (key, _) in &args.kubernetes_label {
        let given = args.kubernetes_label.iter().filter(|label| label.0 == *key);
        allow["kubernetes_labels"][key] = given.map(|label| label.1.as_str()).collect();
    }
    let usual = args
        .join_token
        .as_ref()
        .map_or("berth-tbot", |_| DEFAULT_NAME);
    let account = args.service_account.as_deref().unwrap_or(usual);
    trust["allow"] = json!([{"service_account": format!("{}:{account}", args.namespace)}]);

    let resource = |kind: &str, version: &str, spec: Value| json!({"kind": kind, "version": version, "metadata": {"name": name}, "spec": spec});
    let token = json!({
        "roles": ["Bot"],
        "bot_name": name,
        "join_method": "kubernetes",
        "kubernetes": trust,
    });
    [
        resource("role", "v7", json!({"allow": allow})),
        resource("bot", "v1", json!({"roles": [name]})),
        resource("token", "v2", token),
    ]
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((key, value)) if !key.is_empty() => Ok((key.into(), value.into())),
        _ => Err("a label is written KEY=VALUE"),
    }
}
