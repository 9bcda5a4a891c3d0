//! Join tokens.

use tonic::Code;

use super::{
    Client, Error,
    client::{PAGE_SIZE, next_page},
    error::Method,
    proto::{CreateTokenV2Request, ListProvisionTokensRequest},
    timestamp,
    types::{
        Metadata, ProvisionTokenSpecV2, ProvisionTokenSpecV2Kubernetes, ProvisionTokenV2,
        ResourceRequest,
        provision_token_spec_v2_kubernetes::{Rule, StaticJwks},
    },
};
use crate::{
    api::{INSTALLATION_LABEL, MANAGEMENT_CLUSTER_LABEL},
    credential::{Jwks, Registration, Roles, Token, Trust},
};

pub(super) const KIND: &str = "token";
const JOIN_METHOD: &str = "token";
const KUBERNETES_JOIN_METHOD: &str = "kubernetes";
pub(super) const CLUSTER_LABEL: &str = "cluster";
const ROLES_LABEL: &str = "roles";

impl Client {
    /// A secret token that already exists is from our earlier call, whose reply was lost. The other
    /// kind is deleted first, which needs no right to overwrite tokens.
    pub async fn create_token(
        &self,
        token: &Token,
        registration: &Registration,
    ) -> Result<(), Error> {
        let create = async || {
            let request = CreateTokenV2Request {
                token: Some(encode(token, registration)),
            };
            self.call(Method::CreateToken, self.auth().create_token_v2(request))
                .await
        };
        match create().await {
            Err(error) if error.is_answer(Code::AlreadyExists) && token.is_secret() => Ok(()),
            Err(error) if error.is_answer(Code::AlreadyExists) => {
                self.delete_token(token).await?;
                create().await
            }
            result => result,
        }
    }

    /// May return a token that has expired.
    pub async fn get_token(&self, token: &Token) -> Result<Option<Registration>, Error> {
        match self
            .call(Method::GetToken, self.auth().get_token(named(token)))
            .await
        {
            Err(error) if error.is_answer(Code::NotFound) => Ok(None),
            result => result.map(|token| Some(registration(&token))),
        }
    }

    pub async fn delete_token(&self, token: &Token) -> Result<(), Error> {
        match self
            .call(Method::DeleteToken, self.auth().delete_token(named(token)))
            .await
        {
            Err(error) if error.is_answer(Code::NotFound) => Ok(()),
            result => result,
        }
    }

    /// The tokens that have a `cluster` label. One that was just created may be missing.
    pub async fn list_tokens(&self) -> Result<Vec<(Token, Registration)>, Error> {
        match self.list_tokens_by_page().await {
            Err(error) if error.is_answer(Code::Unimplemented) => {
                let all = self
                    .call(Method::GetTokens, self.auth().get_tokens(()))
                    .await?;
                let tokens = all.provision_tokens.into_iter();
                Ok(tokens.filter_map(labelled).collect())
            }
            result => result,
        }
    }

    async fn list_tokens_by_page(&self) -> Result<Vec<(Token, Registration)>, Error> {
        const METHOD: Method = Method::ListProvisionTokens;
        let mut tokens = Vec::new();
        let mut next = Some(String::new());
        while let Some(start_key) = next {
            let request = ListProvisionTokensRequest {
                limit: PAGE_SIZE,
                start_key: start_key.clone(),
                ..ListProvisionTokensRequest::default()
            };
            let page = self
                .call(METHOD, self.auth().list_provision_tokens(request))
                .await?;
            tokens.extend(page.tokens.into_iter().filter_map(labelled));
            next = next_page(METHOD, &start_key, page.next_key)?;
        }
        Ok(tokens)
    }
}

pub(super) fn named(token: &Token) -> ResourceRequest {
    ResourceRequest {
        name: token.expose().into(),
    }
}

pub(super) fn encode(token: &Token, registration: &Registration) -> ProvisionTokenV2 {
    let roles = registration.roles.map(String::from);
    let labels = [
        (CLUSTER_LABEL, registration.cluster.as_deref()),
        (ROLES_LABEL, roles.as_deref()),
        (INSTALLATION_LABEL, registration.installation.as_deref()),
        (
            MANAGEMENT_CLUSTER_LABEL,
            registration.management_cluster.as_deref(),
        ),
    ];
    ProvisionTokenV2 {
        kind: KIND.into(),
        version: "v2".into(),
        metadata: Some(Metadata {
            name: token.expose().into(),
            namespace: super::NAMESPACE.into(),
            labels: labels
                .into_iter()
                .filter_map(|(key, value)| Some((key.into(), value?.into())))
                .collect(),
            expires: registration.expires_at.map(timestamp),
            ..Metadata::default()
        }),
        spec: Some(ProvisionTokenSpecV2 {
            roles: registration
                .roles
                .map(Roles::system_names)
                .unwrap_or_default(),
            join_method: match registration.trust {
                Some(_) => KUBERNETES_JOIN_METHOD.into(),
                None => JOIN_METHOD.into(),
            },
            kubernetes: registration
                .trust
                .as_ref()
                .map(|trust| ProvisionTokenSpecV2Kubernetes {
                    allow: vec![Rule {
                        service_account: trust.account.clone(),
                    }],
                    trust_type: "static_jwks".into(),
                    static_jwks: Some(StaticJwks {
                        jwks: trust.jwks.0.to_string(),
                    }),
                }),
            ..ProvisionTokenSpecV2::default()
        }),
    }
}

pub(super) fn registration(token: &ProvisionTokenV2) -> Registration {
    let metadata = token.metadata.as_ref();
    let label = |key| metadata?.labels.get(key).cloned();
    Registration {
        roles: token.spec.as_ref().and_then(roles),
        cluster: label(CLUSTER_LABEL),
        management_cluster: label(MANAGEMENT_CLUSTER_LABEL),
        installation: label(INSTALLATION_LABEL),
        expires_at: metadata.and_then(super::expiry),
        trust: token.spec.as_ref().and_then(trust),
    }
}

fn trust(spec: &ProvisionTokenSpecV2) -> Option<Trust> {
    if spec.join_method != KUBERNETES_JOIN_METHOD {
        return None;
    }
    let kubernetes = spec.kubernetes.as_ref()?;
    let [rule] = &kubernetes.allow[..] else {
        return None;
    };
    Some(Trust {
        jwks: Jwks(kubernetes.static_jwks.as_ref()?.jwks.as_str().into()),
        account: rule.service_account.clone(),
    })
}

fn roles(spec: &ProvisionTokenSpecV2) -> Option<Roles> {
    let is_usual = matches!(spec.join_method.as_str(), "" | JOIN_METHOD) || trust(spec).is_some();
    if !is_usual || !spec.bot_name.is_empty() {
        return None;
    }
    Roles::from_system_names(&spec.roles)
}

fn labelled(token: ProvisionTokenV2) -> Option<(Token, Registration)> {
    let registration = registration(&token);
    registration.cluster.as_ref()?;
    Some((token.metadata?.name.try_into().ok()?, registration))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_grants_we_would_ask_for_are_recognised() {
        for (granted, join_method, expected) in [
            ("Node", "token", Some("node")),
            ("kube", "", Some("kube")),
            ("App,Kube", "token", Some("kube,app")),
            ("Kube,MDM,Db", "token", Some("kube,db,jamf")),
            ("Kube,Node", "token", None),
            ("Kube,Proxy", "token", None),
            ("App", "token", None),
            ("Node", "iam", None),
        ] {
            let spec = ProvisionTokenSpecV2 {
                roles: granted.split(',').map(String::from).collect(),
                join_method: join_method.into(),
                ..ProvisionTokenSpecV2::default()
            };
            assert_eq!(
                roles(&spec).map(String::from).as_deref(),
                expected,
                "{granted} by {join_method}"
            );
        }
    }
}
