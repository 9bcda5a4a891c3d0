//! The record of what clients did, and the faults that meet their calls.

use std::time::Instant;

use tonic::{Code, Status};

use super::{Shared, Teleport};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Method {
    Ping,
    GetToken,
    GetTokens,
    ListProvisionTokens,
    CreateToken,
    DeleteToken,
    ListResources,
    WatchEvents,
    GenerateUserCerts,
    GetRole,
    GetClusterCaCert,
    UpsertLock,
    GetLocks,
    ListLocks,
    UpsertToken,
    DeleteKubernetesServer,
    /// By either route. The call is named after its token.
    Join,
    /// Any request to the Kubernetes proxy.
    Kubernetes,
}

/// A call, recorded when it arrives.
#[derive(Clone, Debug)]
pub struct Call {
    pub method: Method,
    /// The token or Kubernetes cluster that it names; empty if it names none.
    pub name: String,
    pub at: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The call has no effect, and fails with a message that quotes the token it names.
    Refuse(Code),
    /// The call takes effect, but the client is told Unavailable.
    LoseReply,
    /// The call takes effect, and is never answered.
    WithholdReply,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Port {
    Proxy,
    Auth,
    Kubernetes,
    Balancer,
    /// Inside a WebSocket upgrade.
    Upgraded,
}

/// A TLS ClientHello.
#[derive(Clone, Debug)]
pub struct Hello {
    pub port: Port,
    pub sni: Option<String>,
    pub alpn: Vec<String>,
}

impl Teleport {
    /// Deletes the bot's user, or one of its roles: Auth treats both alike. Open streams go on.
    pub fn delete_bot(&self) {
        self.shared.state().is_bot_deleted = true;
    }

    pub fn restore_bot(&self) {
        self.shared.state().is_bot_deleted = false;
    }
}

impl Shared {
    /// Records a call and runs it, subject to the delay and to any fault.
    pub(super) async fn call<T>(
        &self,
        method: Method,
        name: &str,
        serve: impl FnOnce() -> Result<T, Status>,
    ) -> Result<T, Status> {
        let fault = self.change(|state| {
            state.calls.push(Call {
                method,
                name: name.into(),
                at: Instant::now(),
            });
            let (fault, times) = state.faults.get_mut(&method)?;
            *times = times.checked_sub(1)?;
            Some(*fault)
        });
        let delay = self.setup().settings.delay;
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        if method != Method::Kubernetes && self.state().is_bot_deleted {
            return Err(Status::not_found("access denied"));
        }
        let failure = |code| Status::new(code, format!("{method:?} of {name:?} failed"));
        match fault {
            None => serve(),
            Some(Fault::Refuse(code)) => Err(failure(code)),
            Some(Fault::LoseReply) => serve().and(Err(failure(Code::Unavailable))),
            Some(Fault::WithholdReply) => {
                drop(serve());
                std::future::pending().await
            }
        }
    }
}
