//! Joining Teleport as a bot, with a ServiceAccount's token.
//!
//! Each join makes a new bot instance, which is the smallest thing that Teleport can lock. There
//! are two routes, and a Teleport may have either or both.

mod bot;
mod https;
mod service;

use std::time::{Duration, Instant};

use rcgen::KeyPair;
use tonic::Code;

pub use self::bot::Bot;
use super::{
    Client, Error, ErrorKind, Observer, Settings,
    error::{Failure, Method, code_name},
    issue,
};
use crate::{api::retry, credential::Identity, input::relay};

/// Teleport's name for the system role of bots.
const BOT_ROLE: &str = "Bot";
const SSH_KEY_TYPE: &str = "ecdsa-sha2-nistp256";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// `teleport.join.v1.JoinService`, which takes berth's joins from Teleport 18.5.0.
    Service,
    /// The older route, which Teleport plans to remove in version 20.
    Https,
}

impl Route {
    /// The pace of joins when `--join-rate` is not given.
    pub fn joins_per_minute(self) -> u32 {
        match self {
            Self::Service => 1000,
            Self::Https => retry::JOINS_PER_MINUTE as u32,
        }
    }

    fn other(self) -> Self {
        match self {
            Self::Service => Self::Https,
            Self::Https => Self::Service,
        }
    }
}

#[derive(Clone, Copy)]
pub struct JoinRequest<'a> {
    pub token: &'a str,
    pub jwt: &'a str,
    /// How long the bot can mint. A certificate that it mints may live longer.
    pub lifetime: Duration,
}

/// The bot's certificate and then Teleport's CAs, each in PEM.
type Certificates = Vec<Vec<u8>>;

/// How a join by one route failed.
enum Setback {
    /// This Teleport does not have the route.
    RouteMissing(Failure),
    /// No bot instance was made, and the route itself may be at fault.
    RouteDoubtful(Failure),
    /// The other route would do no better, or would make a second bot instance.
    Final(Failure),
}

impl Setback {
    fn into_failure(self) -> Failure {
        match self {
            Self::RouteMissing(failure) | Self::RouteDoubtful(failure) | Self::Final(failure) => {
                failure
            }
        }
    }
}

impl Bot {
    /// Joins through the JoinService, or over HTTPS where that is missing.
    pub async fn join(
        settings: &Settings,
        observer: Observer,
        request: JoinRequest<'_>,
    ) -> Result<Self, Error> {
        Self::join_preferring(Route::Service, settings, observer, request).await
    }

    /// Tries `first`, and then the other route if that could help.
    pub async fn join_preferring(
        first: Route,
        settings: &Settings,
        observer: Observer,
        request: JoinRequest<'_>,
    ) -> Result<Self, Error> {
        let key = issue::new_key()?;
        let joining = by_either_route(first, settings, request, &key);
        Self::finish(joining, settings, observer, &key).await
    }

    /// Tries no other route.
    pub async fn join_by(
        route: Route,
        settings: &Settings,
        observer: Observer,
        request: JoinRequest<'_>,
    ) -> Result<Self, Error> {
        let key = issue::new_key()?;
        let joining = async {
            let joined = by_route(route, settings, request, &key).await;
            Ok((route, joined.map_err(Setback::into_failure)?))
        };
        Self::finish(joining, settings, observer, &key).await
    }

    /// Reports the join as one call, however many routes it tried.
    async fn finish(
        joining: impl Future<Output = Result<(Route, Certificates), Failure>>,
        settings: &Settings,
        observer: Observer,
        key: &KeyPair,
    ) -> Result<Self, Error> {
        let started = Instant::now();
        let joined = joining.await;
        let code = joined.as_ref().err().map_or(Code::Ok, Failure::code);
        observer(Method::Join.name(), code_name(code), started.elapsed());
        let (route, certificates) = match joined.map_err(|failure| failure.of(Method::Join)) {
            Ok(joined) => joined,
            Err(error) => {
                if error.kind() == ErrorKind::Unreachable {
                    settings.environment.forget_findings().await;
                }
                return Err(error);
            }
        };

        let identity = assemble(key, certificates)?;
        let Some(instance) = identity.bot_instance().cloned() else {
            let failure = Failure::Unexpected("the certificate names no bot instance");
            return Err(failure.of(Method::Join));
        };
        Ok(Self {
            client: Client::new(settings, identity.into(), observer)?,
            instance,
            route,
        })
    }
}

async fn by_either_route(
    first: Route,
    settings: &Settings,
    request: JoinRequest<'_>,
    key: &KeyPair,
) -> Result<(Route, Certificates), Failure> {
    let first_setback = match by_route(first, settings, request, key).await {
        Ok(certificates) => return Ok((first, certificates)),
        Err(Setback::Final(failure)) => return Err(failure),
        Err(setback) => setback,
    };
    match by_route(first.other(), settings, request, key).await {
        Ok(certificates) => Ok((first.other(), certificates)),
        Err(second_setback) => Err(cause_of_both(first_setback, second_setback)),
    }
}

/// A route that is missing says nothing about why the other one failed.
fn cause_of_both(first: Setback, second: Setback) -> Failure {
    match (first, second) {
        (Setback::RouteMissing(_), second) | (_, second @ Setback::Final(_)) => {
            second.into_failure()
        }
        (first, Setback::RouteMissing(_)) => first.into_failure(),
        (first, Setback::RouteDoubtful(second)) => {
            Failure::BothRoutes(Box::new([first.into_failure(), second]))
        }
    }
}

async fn by_route(
    route: Route,
    settings: &Settings,
    request: JoinRequest<'_>,
    key: &KeyPair,
) -> Result<Certificates, Setback> {
    match route {
        Route::Service => Box::pin(service::join(settings, request, key)).await,
        Route::Https => Box::pin(https::join(settings, request, key)).await,
    }
}

/// `answer` is the code as the route spells it, and `message` is in Teleport's words.
fn refusal(request: JoinRequest<'_>, code: Code, answer: &str, message: &str) -> Failure {
    let message = relay::sanitise(&message.replace(request.jwt, "the JWT"));
    Failure::JoinRefused {
        code,
        cause: format!("the join token {} gave {answer}: {message}", request.token),
    }
}

/// The key in SSH's wire format. berth has no use for SSH, but Teleport asks for such a key.
fn ssh_public_key(key: &KeyPair) -> Vec<u8> {
    let mut wire = Vec::new();
    for field in [SSH_KEY_TYPE.as_bytes(), b"nistp256", key.public_key_raw()] {
        wire.extend((field.len() as u32).to_be_bytes());
        wire.extend(field);
    }
    wire
}

fn assemble(key: &KeyPair, certificates: Certificates) -> Result<Identity, Error> {
    let mut parts = vec![key.serialize_pem().into_bytes()];
    parts.extend(certificates);
    Identity::parse(&parts.join(&b'\n'))
        .map_err(|_| Failure::Unexpected("the certificates cannot be used").of(Method::Join))
}
