//! The client against the testbed's stand-in, over real TLS and gRPC.

mod calls;
mod dialing;
mod failures;
mod forward_proxy;
mod joining;
mod round_trip;
mod vectors;

use std::{
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use chrono::{SubsecRound, TimeDelta, Utc};
use rustls::RootCertStore;
use testbed::teleport::{IdentitySpec, Teleport};

use super::{
    probe::{Cause, ProbeError},
    *,
};
use crate::{
    credential::{Identity, Registration, Roles, Token, x509},
    input::address::HostPort,
};

const CLUSTER: &str = "mc-prod";
const HOUR: Duration = Duration::from_hours(1);
/// For calls that must succeed, however busy the machine.
const PATIENT: Duration = Duration::from_secs(60);
/// For calls that will never be answered.
const IMPATIENT: Duration = Duration::from_millis(300);

/// A stand-in, and the settings that reach it through its proxy.
struct Bed {
    teleport: Teleport,
    settings: Settings,
    observed: Arc<Mutex<Vec<(&'static str, &'static str)>>>,
}

impl Bed {
    async fn start() -> Self {
        let teleport = Teleport::start().await.unwrap();
        let settings = Settings {
            proxy_addr: address(teleport.proxy_addr()),
            auth_addr: None,
            sni: None,
            timeout: PATIENT,
            environment: Environment::default(),
        };
        let mut bed = Self {
            teleport,
            settings,
            observed: Arc::default(),
        };
        bed.set_variables(&[]);
        bed
    }

    fn set_variables(&mut self, variables: &[(&str, &str)]) {
        let web_ca = std::fs::read_to_string(self.teleport.web_ca_file()).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(x509::certificates(&web_ca).unwrap());
        self.settings.environment = Environment::from_variables(|wanted| {
            let (_, value) = variables.iter().find(|(name, _)| *name == wanted)?;
            Some(value.to_string())
        })
        .with_public_roots(roots.into());
    }

    fn trust_no_public_roots(&mut self) {
        self.settings.environment =
            Environment::default().with_public_roots(RootCertStore::empty().into());
    }

    fn configure(&self, edit: impl FnOnce(&mut testbed::teleport::Settings)) {
        self.teleport.configure(edit).unwrap();
    }

    fn identity(&self, spec: &IdentitySpec) -> Arc<Identity> {
        let file = self.teleport.identity(spec).unwrap().file();
        Identity::parse(file.as_bytes()).unwrap().into()
    }

    fn client(&self) -> Client {
        self.client_as(&IdentitySpec::default())
    }

    fn client_as(&self, spec: &IdentitySpec) -> Client {
        let observed = self.observed.clone();
        let observer =
            Arc::new(move |method, code, _| observed.lock().unwrap().push((method, code)));
        Client::new(&self.settings, self.identity(spec), observer).unwrap()
    }

    fn observed(&self) -> Vec<(&'static str, &'static str)> {
        self.observed.lock().unwrap().clone()
    }
}

fn address(socket: SocketAddr) -> HostPort {
    socket.to_string().parse().unwrap()
}

fn unobserved() -> Observer {
    Arc::new(|_, _, _| {})
}

fn new_token() -> Token {
    let mut entropy = [0; 16];
    aws_lc_rs::rand::fill(&mut entropy).unwrap();
    Token::from_entropy(entropy)
}

/// Short-lived, so that a failed run against a live Teleport leaves nothing for long.
fn registration(roles: Roles) -> Registration {
    Registration {
        trust: None,
        roles: Some(roles),
        cluster: Some("berth-test-cluster".into()),
        management_cluster: Some("berth-test".into()),
        installation: None,
        expires_at: Some(Utc::now().trunc_subsecs(0) + TimeDelta::minutes(10)),
    }
}

fn agent(cluster: &str, host: &str) -> Agent {
    Agent {
        cluster: cluster.into(),
        host: host.into(),
        labels: crate::api::AgentLabels::of(Default::default(), testbed::teleport::SERVER_VERSION),
        ..Agent::default()
    }
}

fn agent_roles(text: &str) -> Roles {
    Roles::Agent(text.parse().unwrap())
}

/// Heartbeats move the expiry, so a test cannot know it.
fn without_expiry(agent: Agent) -> Agent {
    assert!(agent.expires_at.is_some());
    Agent {
        expires_at: None,
        ..agent
    }
}

async fn next(watch: &mut Watch) -> Result<Change, Error> {
    tokio::time::timeout(PATIENT, watch.next())
        .await
        .expect("an event")
        .map(|change| match change {
            Change::AgentUp(agent) => Change::AgentUp(without_expiry(agent)),
            other => other,
        })
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T, Error>, kind: ErrorKind, words: &str) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(words), "{error}");
}
