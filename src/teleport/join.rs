//! Joining Teleport as a bot, with a ServiceAccount's token.
//!
//! Each join makes a new bot instance, which is the smallest thing that Teleport can lock.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::Utc;
use http::StatusCode;
use rcgen::KeyPair;
use serde::Deserialize;
use serde_json::{Value, json};
use tonic::Code;

use super::{
    Client, Error, Observer, Settings,
    error::{Failure, Method, code_name},
    issue::{self, KubeconfigOrder},
    net::{tcp, tls, web, within},
    proto::{GetRoleRequest, UserCertsRequest},
};
use crate::{
    credential::{BotInstance, Identity, Kubeconfig},
    input::relay,
};

const PATH: &str = "/webapi/host/credentials";

pub struct JoinRequest<'a> {
    pub token: &'a str,
    pub jwt: &'a str,
    /// Of the identity that the join gives. A certificate minted with it may live longer.
    pub lifetime: Duration,
}

/// A bot that has joined. It can do nothing but mint certificates that have its roles.
pub struct Bot {
    client: Client,
    instance: BotInstance,
    roles: Arc<[String]>,
}

/// Each value is PEM in base64.
#[derive(Deserialize)]
struct Joined {
    tls: String,
    tls_ca_certs: Vec<String>,
}

impl Bot {
    pub async fn join(
        settings: &Settings,
        observer: Observer,
        request: JoinRequest<'_>,
    ) -> Result<Self, Error> {
        let (key, started) = (issue::new_key()?, Instant::now());
        let joined = post(settings, &request, &key).await;
        let code = joined.as_ref().err().map_or(Code::Ok, Failure::code);
        observer(Method::Join.name(), code_name(code), started.elapsed());

        let Joined { tls, tls_ca_certs } = joined.map_err(|failure| failure.of(Method::Join))?;
        let decode = |text| BASE64_STANDARD.decode(text).unwrap_or_default();
        let identity = assemble(&key, [tls].into_iter().chain(tls_ca_certs).map(decode))?;
        let unexpected = |what| Failure::Unexpected(what).of(Method::Join);
        let instance = (identity.bot_instance().cloned())
            .ok_or_else(|| unexpected("the certificate names no bot instance"))?;
        let client = Client::new(settings, identity.into(), observer)?;

        // The bot's own role has its user's name, and lists the roles that it may take on.
        let name = client.identity().user().to_owned();
        let role = (client.call(
            Method::GetRole,
            client.auth().get_role(GetRoleRequest { name }),
        ))
        .await?;
        let allowed = role.spec.and_then(|spec| spec.allow?.impersonate);
        let mut roles = allowed.map(|it| it.roles).unwrap_or_default();
        if roles.is_empty() {
            return Err(unexpected(
                "the bot has no roles; see what `berth bootstrap` prints",
            ));
        }
        roles.sort();
        Ok(Self {
            client,
            instance,
            roles: roles.into(),
        })
    }

    pub fn instance(&self) -> &BotInstance {
        &self.instance
    }

    /// Sorted.
    pub fn roles(&self) -> &Arc<[String]> {
        &self.roles
    }

    /// How long it can still mint.
    pub fn time_left(&self) -> Duration {
        (self.client.identity().not_after() - Utc::now())
            .to_std()
            .unwrap_or_default()
    }

    /// An identity for calls to Auth.
    pub async fn identity(self, ttl: Duration) -> Result<Identity, Error> {
        let (client, key) = (&self.client, issue::new_key()?);
        let request = self.with_roles(issue::request(
            client.identity(),
            key.public_key_pem(),
            issue::expiry(ttl),
        ));
        // The join's own list has the user CAs too, which no kubeconfig should trust.
        let (mut minting, mut asking) = (client.auth(), client.auth());
        let (minted, host_cas) = tokio::try_join!(
            client.call(
                Method::GenerateUserCerts,
                minting.generate_user_certs(request)
            ),
            client.call(Method::GetClusterCaCert, asking.get_cluster_ca_cert(())),
        )?;
        assemble(&key, [minted.tls, host_cas.tls_ca])
    }

    /// Uses the bot up, so that a lock on its instance stops this kubeconfig and no other.
    pub async fn kubeconfig(self, order: KubeconfigOrder<'_>) -> Result<Kubeconfig, Error> {
        self.client
            .mint(order, |request| self.with_roles(request))
            .await
    }

    /// Asks for all of the bot's roles, since Teleport is to stop accepting a subset.
    fn with_roles(&self, request: UserCertsRequest) -> UserCertsRequest {
        UserCertsRequest {
            role_requests: self.roles.to_vec(),
            use_role_requests: true,
            ..request
        }
    }
}

async fn post(
    settings: &Settings,
    request: &JoinRequest<'_>,
    key: &KeyPair,
) -> Result<Joined, Failure> {
    let Settings {
        proxy_addr,
        environment,
        ..
    } = settings;
    let body = json!({
        "role": "Bot",
        "token": request.token,
        "id_token": request.jwt,
        "public_tls_key": BASE64_STANDARD.encode(key.public_key_pem()),
        "public_ssh_key": BASE64_STANDARD.encode(authorized_key(key)),
        "expires": issue::expiry(request.lifetime),
    });
    let exchange = async {
        let stream = tcp::connect(proxy_addr, environment).await?;
        let stream = tls::public(stream, proxy_addr, environment).await?;
        web::post(stream, proxy_addr, PATH, &body).await
    };
    let response = (within(settings.timeout, PATH, exchange).await).map_err(Failure::Transport)?;
    if response.status() != StatusCode::OK {
        let answer: Value = serde_json::from_slice(response.body()).unwrap_or_default();
        let message = answer["error"]["message"].as_str().unwrap_or_default();
        return Err(Failure::JoinRefused {
            token: request.token.into(),
            status: response.status(),
            message: relay::sanitise(&message.replace(request.jwt, "the JWT")),
        });
    }
    serde_json::from_slice(response.body())
        .map_err(|_| Failure::Unexpected("the answer is not Teleport's"))
}

/// The key as a line of `authorized_keys`. berth has no use for SSH, but tbot always sends one.
fn authorized_key(key: &KeyPair) -> String {
    const TYPE: &str = "ecdsa-sha2-nistp256";
    let field = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
    let wire = [TYPE.as_bytes(), b"nistp256", key.public_key_raw()].map(field);
    format!("{TYPE} {}\n", BASE64_STANDARD.encode(wire.concat()))
}

/// `certificates` are in PEM: the key's own, and then the CAs.
fn assemble(
    key: &KeyPair,
    certificates: impl IntoIterator<Item = Vec<u8>>,
) -> Result<Identity, Error> {
    let parts = [key.serialize_pem().into_bytes()]
        .into_iter()
        .chain(certificates);
    Identity::parse(&Vec::from_iter(parts).join(&b'\n'))
        .map_err(|_| Failure::Unexpected("the certificates cannot be used").of(Method::Join))
}
