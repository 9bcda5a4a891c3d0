//! The routes of joining, and what berth says when Teleport refuses a bot or its kubeconfig.

use aws_lc_rs::{
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair},
};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};
use testbed::teleport::{
    ALIAS, BOT_ROLE, BotToken, CLUSTER_NAME, Fault, HttpsJoin, JoinService, Method, Trust,
    wire::types::LockTarget,
};
use tonic::Code;

use super::{forward_proxy::ForwardProxy, *};
use crate::credential::{BotInstance, Jwks, Kubeconfig};

/// The name of the bot, and of its join token.
const BOT: &str = "level";

/// A stand-in with a bot that trusts `jwt`, and an agent for [`CLUSTER`].
struct Joining {
    bed: Bed,
    jwt: String,
}

impl Joining {
    async fn start() -> Self {
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        let jwks = Jwks::from_pem(key.public_key_pem().as_bytes()).unwrap();
        let jwks = jwks.0.to_string();
        let jwt = service_account_token(&key, &jwks);
        let token = BotToken {
            bot: BOT.into(),
            trust: Trust {
                accounts: vec!["berth:berth".into()],
                jwks,
            },
        };
        let bed = Bed::start().await;
        bed.configure(|settings| {
            settings.bots.insert(BOT.into(), vec![BOT_ROLE.into()]);
            settings.bot_tokens.insert(BOT.into(), token);
        });
        bed.teleport.force_join(CLUSTER, "a");
        Self { bed, jwt }
    }

    async fn join(&self, first: Route, token: &str) -> Result<Bot, Error> {
        let request = JoinRequest {
            token,
            jwt: &self.jwt,
            lifetime: HOUR,
        };
        Bot::join_preferring(first, &self.bed.settings, unobserved(), request).await
    }

    async fn route(&self, first: Route) -> Result<Route, Error> {
        Ok(self.join(first, BOT).await?.route())
    }

    async fn kubeconfig(&self) -> Result<Kubeconfig, Error> {
        let bot = self.join(Route::Service, BOT).await?;
        let own_identity = self.bed.identity(&IdentitySpec::default());
        let order = KubeconfigOrder {
            cluster: CLUSTER,
            endpoint: &describe(&self.bed.settings).await?.endpoint,
            host_cas_pem: own_identity.host_cas_pem(),
            ttl: HOUR,
        };
        bot.kubeconfig(order).await
    }

    async fn probe_error(&self, kubeconfig: &Kubeconfig) -> String {
        let probed = probe(kubeconfig, &self.bed.settings.environment, PATIENT).await;
        probed.unwrap_err().to_string()
    }
}

fn service_account_token(key: &rcgen::KeyPair, jwks: &str) -> String {
    let jwks: Value = serde_json::from_str(jwks).unwrap();
    let now = Utc::now().timestamp();
    let header = json!({"alg": "ES256", "kid": jwks["keys"][0]["kid"]});
    let claims = json!({
        "aud": [CLUSTER_NAME],
        "sub": "system:serviceaccount:berth:berth",
        "iat": now,
        "exp": now + 600,
        "kubernetes.io": {"pod": {"name": "berth"}},
    });
    let parts = [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
    let signed = parts.join(".");
    let signer = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, key.serialized_der());
    let signature = signer
        .unwrap()
        .sign(&SystemRandom::new(), signed.as_bytes());
    format!(
        "{signed}.{}",
        BASE64_URL_SAFE_NO_PAD.encode(signature.unwrap())
    )
}

#[tokio::test]
async fn a_join_finds_the_route_that_this_teleport_has_directly_and_behind_a_balancer() {
    let mut joining = Joining::start().await;
    let teleport = joining.bed.teleport.clone();
    for proxy in [teleport.proxy_addr(), teleport.balancer_addr()] {
        joining.bed.settings.proxy_addr = address(proxy);
        for (service, https, expected) in [
            (JoinService::Served, HttpsJoin::SwitchedOff, Route::Service),
            (JoinService::Served, HttpsJoin::Removed, Route::Service),
            (
                JoinService::WithoutKubernetes,
                HttpsJoin::Served,
                Route::Https,
            ),
            (JoinService::Absent, HttpsJoin::Served, Route::Https),
        ] {
            joining.bed.configure(|settings| {
                settings.join_service = service;
                settings.https_join = https;
            });
            for first in [Route::Service, Route::Https] {
                let before = teleport.joins().len();
                assert_eq!(
                    joining.route(first).await,
                    Ok(expected),
                    "{service:?} {https:?}"
                );
                assert_eq!(teleport.joins().len(), before + 1);
            }
        }
    }
}

#[tokio::test]
async fn a_refusal_is_not_hidden_behind_the_route_that_is_missing() {
    let joining = Joining::start().await;
    for (service, https) in [
        (JoinService::Served, HttpsJoin::Removed),
        (JoinService::Absent, HttpsJoin::Served),
    ] {
        joining.bed.configure(|settings| {
            settings.join_service = service;
            settings.https_join = https;
        });
        for first in [Route::Service, Route::Https] {
            let joined = joining.join(first, "unknown").await.map(drop);
            assert_fails(joined, ErrorKind::JoinRefused, "token expired or not found");
        }
    }
}

#[tokio::test]
async fn a_join_whose_answer_is_lost_makes_no_second_instance_by_the_other_route() {
    let joining = Joining::start().await;
    let teleport = &joining.bed.teleport;
    for first in [Route::Service, Route::Https] {
        teleport.inject(Method::Join, Fault::LoseReply, 1);
        assert_fails(joining.route(first).await, ErrorKind::Unreachable, BOT);
    }
    assert_eq!(teleport.joins().len(), 2);
}

#[tokio::test]
async fn the_jwt_is_sent_to_no_peer_that_the_public_roots_do_not_vouch_for() {
    let mut joining = Joining::start().await;
    let teleport = joining.bed.teleport.clone();
    for (proxy, upgrades) in [
        (teleport.proxy_addr(), false),
        (teleport.balancer_addr(), true),
    ] {
        joining.bed.trust_no_public_roots();
        let settings = &mut joining.bed.settings;
        settings.proxy_addr = address(proxy);
        settings.environment = settings.environment.clone().with_upgrade(upgrades);
        let joined = joining.route(Route::Service).await;
        assert_fails(joined, ErrorKind::Unreachable, "certificate");
    }
    assert!(teleport.calls().is_empty());
}

#[tokio::test]
async fn a_front_end_that_routes_by_name_gets_that_name_on_every_connection() {
    let mut joining = Joining::start().await;
    let name = "routed.example.com";
    joining
        .bed
        .configure(|settings| settings.required_sni = Some(name.into()));
    joining.bed.settings.sni = Some(name.into());
    joining.kubeconfig().await.unwrap();
    for route in [Route::Service, Route::Https] {
        assert_eq!(joining.route(route).await, Ok(route));
    }
}

#[tokio::test]
async fn a_web_certificate_for_another_name_is_refused() {
    let mut joining = Joining::start().await;
    let bed = &mut joining.bed;
    let proxy = ForwardProxy::start(bed.teleport.proxy_addr()).await;
    bed.settings.proxy_addr = "other.invalid:443".parse().unwrap();
    bed.settings.sni = Some("another.invalid".into());
    bed.set_variables(&[("HTTPS_PROXY", &proxy.url("http"))]);
    let joined = joining.route(Route::Service).await;
    assert_fails(joined, ErrorKind::Unreachable, "not valid for name");
}

#[tokio::test]
async fn a_redirect_from_an_alias_of_the_proxy_is_explained() {
    const ADVICE: &str = "`public_addr`";
    let mut joining = Joining::start().await;
    let bed = &mut joining.bed;
    let proxy = ForwardProxy::start(bed.teleport.proxy_addr()).await;
    bed.settings.proxy_addr = format!("{ALIAS}:443").parse().unwrap();
    bed.set_variables(&[("HTTPS_PROXY", &proxy.url("http"))]);
    bed.configure(|settings| settings.join_service = JoinService::Absent);
    assert_fails(describe(&bed.settings).await, ErrorKind::Rejected, ADVICE);
    assert_fails(
        joining.route(Route::Service).await,
        ErrorKind::JoinRefused,
        ADVICE,
    );

    let bed = &mut joining.bed;
    bed.settings.environment = bed.settings.environment.clone().with_upgrade(true);
    assert_fails(bed.client().ping().await, ErrorKind::Unreachable, ADVICE);
}

#[tokio::test]
async fn a_refused_minting_names_the_role_or_device_trust_and_no_agent() {
    let joining = Joining::start().await;
    let bed = &joining.bed;
    bed.configure(|settings| settings.requires_trusted_device = true);
    assert_fails(
        joining.kubeconfig().await,
        ErrorKind::Denied,
        "trusted device",
    );
    assert_fails(bed.client().ping().await, ErrorKind::Denied, "Device Trust");
    bed.configure(|settings| settings.requires_trusted_device = false);

    bed.teleport.lock(LockTarget {
        role: BOT_ROLE.into(),
        ..LockTarget::default()
    });
    let advice = "the role berth; look for a lock";
    assert_fails(joining.kubeconfig().await, ErrorKind::Denied, advice);
    bed.teleport.clear_locks();

    bed.configure(|settings| settings.roles.clear());
    let advice = "the role berth does not exist";
    assert_fails(joining.kubeconfig().await, ErrorKind::Denied, advice);
    let bot = joining.join(Route::Service, BOT).await.unwrap();
    assert_fails(bot.identity(HOUR).await, ErrorKind::Denied, advice);
}

#[tokio::test]
async fn a_refused_kubeconfig_names_the_setting_that_refuses_it() {
    let joining = Joining::start().await;
    let kubeconfig = joining.kubeconfig().await.unwrap();
    // Teleport makes these checks in the opposite order, so each hides the one before it.
    joining
        .bed
        .configure(|settings| settings.is_autopilot = true);
    let told = joining.probe_error(&kubeconfig).await;
    assert!(told.contains("--kubernetes-groups cluster-admin"), "{told}");
    joining
        .bed
        .configure(|settings| settings.requires_session_mfa = true);
    let told = joining.probe_error(&kubeconfig).await;
    assert!(told.contains("require_session_mfa"), "{told}");
    joining
        .bed
        .configure(|settings| settings.requires_trusted_device = true);
    let told = joining.probe_error(&kubeconfig).await;
    assert!(told.contains("Device Trust"), "{told}");
}

#[tokio::test]
async fn berths_locks_in_force_are_listed_by_page_or_else_all_at_once() {
    let bed = Bed::start().await;
    let client = bed.client();
    let instances = ["a", "b", "c"].map(|id| BotInstance(id.into()));
    for instance in &instances {
        client.lock(instance, Utc::now() + HOUR, "").await.unwrap();
    }
    let ended = BotInstance("ended".into());
    client.lock(&ended, Utc::now() - HOUR, "").await.unwrap();
    bed.teleport.lock(LockTarget {
        bot_instance_id: "locked-by-an-administrator".into(),
        ..LockTarget::default()
    });

    bed.configure(|settings| settings.page_size = 2);
    let deprecated = Fault::Refuse(Code::Unimplemented);
    bed.teleport
        .inject(Method::GetLocks, deprecated, usize::MAX);
    assert_eq!(client.locked_instances().await.unwrap(), instances);

    bed.teleport.clear_faults();
    bed.configure(|settings| settings.paged_locks = false);
    assert_eq!(client.locked_instances().await.unwrap(), instances);
}
