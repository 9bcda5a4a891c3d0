//! The roles, bots and join tokens that berth needs. No I/O.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    Identity,
    format::{Kind, Resource},
    trust::Trust,
};
use crate::api::{Level, VIEWER_GROUP};

/// What the user has chosen about the bots.
pub struct Bots {
    pub identity: Identity,
    /// The name of the bot that manages tokens and locks. The other names begin with it.
    pub name: String,
    /// The ServiceAccount that may join, as `namespace:name`.
    pub service_account: String,
    /// The groups of the Clusters' own kubeconfigs, or `None` if a shared tbot issues those.
    pub admin_groups: Option<Vec<String>>,
    /// The labels of the clusters that the bots may enter. A key may occur more than once.
    pub labels: Vec<(String, String)>,
}

/// Each bot has a join token of its own name.
struct Bot {
    name: String,
    roles: Vec<Role>,
}

struct Role {
    name: String,
    allow: Value,
}

impl Bots {
    /// Returns all roles, then all bots, and then all join tokens.
    ///
    /// `tctl create` replaces a token without asking, but stops at the first role or bot that
    /// exists. In this order, a management cluster that asks for a name that another one has is
    /// stopped before it reaches any token.
    pub fn resources(&self, trust: &Trust) -> Vec<Resource> {
        let bots = match self.identity {
            Identity::Join => self.for_own_join(),
            Identity::Tbot => vec![self.for_tbot()],
        };
        let mut resources = Vec::new();
        for role in bots.iter().flat_map(|bot| &bot.roles) {
            let spec = json!({"allow": role.allow});
            resources.push(resource(Kind::Role, &role.name, spec));
        }
        for bot in &bots {
            let roles: Vec<&str> = bot.roles.iter().map(|role| role.name.as_str()).collect();
            resources.push(resource(Kind::Bot, &bot.name, json!({"roles": roles})));
        }
        for bot in &bots {
            resources.push(self.token(bot, trust));
        }
        resources
    }

    /// No bot of these can both manage Teleport and enter a cluster.
    fn for_own_join(&self) -> Vec<Bot> {
        let mut bots = vec![Bot::with_one_role(self.name.clone(), manage_and_list())];
        if let Some(groups) = &self.admin_groups {
            let name = Level::default().usual_token(&self.name);
            bots.push(Bot::with_one_role(name, self.enter_as(groups)));
        }
        let name = Level::viewer().usual_token(&self.name);
        let viewers = [VIEWER_GROUP.to_owned()];
        bots.push(Bot::with_one_role(name, self.enter_as(&viewers)));
        bots
    }

    /// A role's groups apply to every cluster that its labels match. The right to list all agents
    /// therefore needs a role apart from the one that has the groups.
    fn for_tbot(&self) -> Bot {
        let Some(groups) = &self.admin_groups else {
            return Bot::with_one_role(self.name.clone(), manage_and_list());
        };
        let mut manage_and_enter = self.enter_as(groups);
        manage_and_enter["rules"] = rules();
        Bot {
            name: self.name.clone(),
            roles: vec![
                Role {
                    name: self.name.clone(),
                    allow: manage_and_enter,
                },
                Role {
                    name: format!("{}-list", self.name),
                    allow: json!({"kubernetes_labels": every_cluster()}),
                },
            ],
        }
    }

    fn enter_as(&self, groups: &[String]) -> Value {
        let mut labels = BTreeMap::<&str, Vec<&str>>::new();
        for (key, value) in &self.labels {
            labels.entry(key).or_default().push(value);
        }
        json!({"kubernetes_labels": labels, "kubernetes_groups": groups})
    }

    fn token(&self, bot: &Bot, trust: &Trust) -> Resource {
        let mut kubernetes = match trust {
            Trust::StaticJwks(jwks) => {
                json!({"type": "static_jwks", "static_jwks": {"jwks": jwks}})
            }
            Trust::Oidc { issuer } => json!({"type": "oidc", "oidc": {"issuer": issuer}}),
            Trust::InCluster => json!({"type": "in_cluster"}),
        };
        kubernetes["allow"] = json!([{"service_account": self.service_account}]);
        let spec = json!({
            "roles": ["Bot"],
            "bot_name": bot.name,
            "join_method": "kubernetes",
            "kubernetes": kubernetes,
        });
        resource(Kind::Token, &bot.name, spec)
    }
}

impl Bot {
    fn with_one_role(name: String, allow: Value) -> Self {
        Self {
            name: name.clone(),
            roles: vec![Role { name, allow }],
        }
    }
}

/// berth must see every agent, to notice when somebody else's cluster holds a name. A role with
/// no groups lets nobody into a cluster.
fn manage_and_list() -> Value {
    json!({"rules": rules(), "kubernetes_labels": every_cluster()})
}

fn rules() -> Value {
    json!([
        {"resources": ["token"], "verbs": ["create", "read", "list", "delete"]},
        {"resources": ["lock"], "verbs": ["create", "update", "read", "list"]},
        {"resources": ["kube_server"], "verbs": ["delete"]},
    ])
}

fn every_cluster() -> Value {
    json!({"*": ["*"]})
}

fn resource(kind: Kind, name: &str, spec: Value) -> Resource {
    Resource {
        kind,
        name: name.into(),
        spec,
    }
}
