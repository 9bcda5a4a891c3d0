//! Identity files and kubeconfigs, as tbot writes them.

use std::net::IpAddr;

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use chrono::{DateTime, TimeDelta, Utc};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::{Value, json};

use super::{
    BOT_ROLE, CLUSTER_NAME, Claims, KeyKind, Teleport,
    pki::{self, Key},
    router::KUBERNETES_SNI_PREFIX,
    trust::INTERNAL_DOMAIN,
};

/// The user of every identity.
pub const BOT_USER: &str = "bot-berth";

/// All that one tbot writes shares its instance.
const TBOT_INSTANCE: &str = "00000000-0000-4000-8000-00000000b07f";

#[derive(Clone, Debug)]
pub struct IdentitySpec {
    pub key: KeyKind,
    /// Negative for an identity that has expired.
    pub lifetime: TimeDelta,
    pub allow_reissue: bool,
    /// [`Settings::roles`](super::Settings::roles) says what each allows.
    pub roles: Vec<String>,
}

impl Default for IdentitySpec {
    fn default() -> Self {
        Self {
            key: KeyKind::Ecdsa,
            lifetime: TimeDelta::hours(48),
            allow_reissue: true,
            roles: vec![BOT_ROLE.into(), "bot-access".into()],
        }
    }
}

/// A key, its certificate and the host CAs, each in PEM.
#[derive(Clone)]
pub struct Identity {
    pub key: String,
    pub public_key: String,
    pub certificate: String,
    pub host_cas: String,
    pub user_ca: String,
    pub ssh_certificate: String,
    /// A line of `known_hosts`.
    pub ssh_ca: String,
    pub expires: DateTime<Utc>,
}

impl Identity {
    /// The identity file.
    pub fn file(&self) -> String {
        [
            &*self.key,
            &self.ssh_certificate,
            &self.certificate,
            &self.ssh_ca,
            &self.host_cas,
        ]
        .concat()
    }
}

/// What can be wrong with a kubeconfig.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    Expired,
    OtherCluster,
    /// The certificate opens every cluster.
    Unpinned,
    MismatchedKey,
    Truncated,
}

impl Flaw {
    pub const ALL: [Self; 5] = [
        Self::Expired,
        Self::OtherCluster,
        Self::Unpinned,
        Self::MismatchedKey,
        Self::Truncated,
    ];
}

impl Teleport {
    pub fn identity(&self, spec: &IdentitySpec) -> Result<Identity> {
        self.issue(spec, None)
    }

    /// The credentials of tbot's `kubernetes` output for `cluster`, whether or not it has an agent.
    pub fn pinned_identity(&self, cluster: &str, lifetime: TimeDelta) -> Result<Identity> {
        let spec = IdentitySpec {
            lifetime,
            allow_reissue: false,
            ..Default::default()
        };
        self.issue(&spec, Some(cluster))
    }

    /// The credentials that a join of `bot` would have minted for `cluster`. No call is recorded.
    pub fn joined_identity(
        &self,
        bot: &str,
        cluster: &str,
        lifetime: TimeDelta,
    ) -> Result<Identity> {
        let setup = self.shared.setup();
        let roles = setup.settings.bots.get(bot).context("no such bot")?;
        let claims = Claims {
            user: format!("bot-{bot}"),
            roles: roles.clone(),
            route: CLUSTER_NAME.into(),
            pin: Some(cluster.into()),
            kubernetes_only: true,
            may_reissue: false,
            is_impersonated: true,
            instance: super::join::instance_id(),
            join_token: bot.into(),
            expires: pki::expiry(lifetime),
        };
        self.certify(&claims, KeyKind::Ecdsa)
    }

    pub fn kubeconfig(&self, cluster: &str, lifetime: TimeDelta) -> Result<String> {
        self.render_kubeconfig(cluster, &self.pinned_identity(cluster, lifetime)?)
    }

    pub fn flawed_kubeconfig(&self, cluster: &str, flaw: Flaw) -> Result<String> {
        let hour = TimeDelta::hours(1);
        let identity = match flaw {
            Flaw::Expired => self.pinned_identity(cluster, -hour)?,
            Flaw::OtherCluster => self.pinned_identity(&format!("{cluster}-other"), hour)?,
            Flaw::Unpinned => self.identity(&IdentitySpec::default())?,
            Flaw::MismatchedKey => Identity {
                key: Key::generate(KeyKind::Ecdsa)?.pem,
                ..self.pinned_identity(cluster, hour)?
            },
            Flaw::Truncated => {
                let mut text = self.kubeconfig(cluster, hour)?;
                text.truncate(text.len() - 100);
                return Ok(text);
            }
        };
        self.render_kubeconfig(cluster, &identity)
    }

    pub fn render_kubeconfig(&self, cluster: &str, identity: &Identity) -> Result<String> {
        let settings = &self.shared.setup().settings;
        let host = settings.public_host();
        let mut endpoint =
            json!({ "certificate-authority-data": BASE64_STANDARD.encode(&identity.host_cas) });
        if settings.tls_routing {
            let is_local = host == "localhost" || host.parse::<IpAddr>().is_ok();
            let domain = if is_local { INTERNAL_DOMAIN } else { host };
            endpoint["server"] = format!("https://{}", settings.public_addr).into();
            endpoint["tls-server-name"] = format!("{KUBERNETES_SNI_PREFIX}{domain}").into();
        } else {
            endpoint["server"] = format!("https://{host}:{}", self.kubernetes_addr().port()).into();
        }
        let name = format!("{CLUSTER_NAME}-{cluster}");
        let config = json!({
            "apiVersion": "v1",
            "clusters": [{ "cluster": endpoint, "name": name }],
            "contexts": [{ "context": { "cluster": name, "user": name }, "name": name }],
            "current-context": name,
            "kind": "Config",
            "preferences": {},
            "users": [{ "name": name, "user": {
                "client-certificate-data": BASE64_STANDARD.encode(&identity.certificate),
                "client-key-data": BASE64_STANDARD.encode(&identity.key),
            }}],
        });
        Ok(serde_saphyr::to_string(&config)?)
    }

    fn issue(&self, spec: &IdentitySpec, pin: Option<&str>) -> Result<Identity> {
        let claims = Claims {
            user: BOT_USER.into(),
            roles: spec.roles.clone(),
            route: CLUSTER_NAME.into(),
            pin: pin.map(String::from),
            kubernetes_only: pin.is_some(),
            may_reissue: spec.allow_reissue,
            is_impersonated: true,
            instance: TBOT_INSTANCE.into(),
            join_token: BOT_ROLE.into(),
            expires: pki::expiry(spec.lifetime),
        };
        self.certify(&claims, spec.key)
    }

    fn certify(&self, claims: &Claims, key_kind: KeyKind) -> Result<Identity> {
        let authorities = &self.shared.setup().authorities;
        let key = Key::generate(key_kind)?;
        let [ssh_certificate, ssh_ca] =
            super::ssh::lines(&key.public, &claims.user, claims.expires)?;
        Ok(Identity {
            ssh_certificate,
            ssh_ca,
            certificate: authorities.user().issue(claims, &key.public)?,
            public_key: pki::pem("PUBLIC KEY", &key.public),
            key: key.pem,
            host_cas: authorities.host_pems(),
            user_ca: authorities.user().pem(),
            expires: claims.expires,
        })
    }
}

impl Claims {
    /// The claims of the first user's certificate in a kubeconfig.
    pub fn of_kubeconfig(yaml: &str) -> Result<Self> {
        let config: Value = serde_saphyr::from_str(yaml)?;
        let data = config["users"][0]["user"]["client-certificate-data"].as_str();
        let pem = BASE64_STANDARD.decode(data.context("no client certificate")?)?;
        Self::parse(&CertificateDer::from_pem_slice(&pem)?)
    }
}
