//! What a test can do to a running stand-in, and ask of it.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use tokio_util::sync::CancellationToken;

use super::{
    CLUSTER_NAME, Call, Deleter, Deletion, Fault, Hello, Method, Record, Settings, Teleport, Token,
    token::{is_label_key, is_made_of, system_role},
    trust::Generation,
};
use crate::PATIENCE;

/// Set-up.
impl Teleport {
    pub fn configure(&self, edit: impl FnOnce(&mut Settings)) -> Result<()> {
        self.shared.set_up(|settings, _| edit(settings))
    }

    /// Gives the Kubernetes proxy an API server to forward to.
    pub fn forward_to(&self, api_server: kube::Client) {
        self.shared.state().api_server = Some(api_server);
    }

    /// Makes new host and user CAs. The old ones stay trusted until the rotation is finished.
    pub fn start_ca_rotation(&self) -> Result<()> {
        let next = Generation::new(CLUSTER_NAME)?;
        self.shared
            .set_up(|_, cas| cas.previous = Some(std::mem::replace(&mut cas.current, next)))
    }

    /// As `tctl auth rotate --type=user`, which changes no CA in an identity file.
    pub fn start_user_ca_rotation(&self) -> Result<()> {
        let next = Generation::new(CLUSTER_NAME)?;
        self.shared.set_up(|_, cas| {
            let next = next.with_host_of(&cas.current);
            cas.previous = Some(std::mem::replace(&mut cas.current, next));
        })
    }

    /// Forgets the old CAs, and closes the connections that may rest on them.
    pub fn finish_ca_rotation(&self) -> Result<()> {
        self.shared.set_up(|_, cas| cas.previous = None)?;
        self.go_down();
        self.come_up();
        Ok(())
    }
}

/// Tokens.
impl Teleport {
    /// Every unexpired token, by name.
    pub fn tokens(&self) -> Vec<Token> {
        self.shared
            .state()
            .store
            .tokens("", Duration::ZERO)
            .cloned()
            .collect()
    }

    /// The unexpired tokens labelled `cluster=<cluster>`.
    pub fn tokens_of(&self, cluster: &str) -> Vec<Token> {
        let state = self.shared.state();
        let tokens = state.store.tokens("", Duration::ZERO);
        tokens
            .filter(|token| token.label("cluster") == Some(cluster))
            .cloned()
            .collect()
    }

    pub fn token(&self, name: &str) -> Option<Token> {
        self.shared.state().store.token(name).cloned()
    }

    /// Creates or replaces a token, as an administrator would.
    pub fn insert_token(&self, token: Token) {
        self.shared.change(|state| state.store.put_token(token));
    }

    /// Says whether the token existed.
    pub fn delete_token(&self, name: &str) -> bool {
        self.shared
            .change(|state| state.store.delete_token(name, Deleter::Administrator))
    }

    /// Every token that has gone, oldest first.
    pub fn deletions(&self) -> Vec<Deletion> {
        self.shared.state().store.deletions.clone()
    }
}

/// Agents. Each replica is a host of its own.
impl Teleport {
    /// The cluster's agents restart with this version.
    pub fn set_agent_version(&self, cluster: &str, version: &str) {
        self.shared
            .change(|state| state.store.set_agent_version(cluster, version));
    }

    /// Joins with a token, which must be live and grant each of `roles`, as the chart spells them.
    pub fn join(&self, cluster: &str, host: &str, token: &str, roles: &[&str]) -> Result<()> {
        self.join_with_labels(cluster, host, token, None, roles, &BTreeMap::new())
    }

    /// `jwt` is given with the join method `kubernetes`, and only then.
    pub fn join_with_labels(
        &self,
        cluster: &str,
        host: &str,
        token: &str,
        jwt: Option<&str>,
        roles: &[&str],
        labels: &BTreeMap<String, String>,
    ) -> Result<()> {
        ensure!(self.is_up(), "Teleport is down");
        ensure!(
            is_made_of(cluster, "._-"),
            "invalid Kubernetes cluster name {cluster:?}"
        );
        let token = self
            .token(token)
            .context("the token has expired or does not exist")?;
        match (&token.trust, jwt) {
            (None, None) => {}
            (Some(trust), Some(jwt)) => trust.admit(jwt)?,
            _ => bail!("the token has another join method"),
        }
        ensure!(
            !self.is_host_locked(host),
            "a lock on this host is in force"
        );
        for role in roles {
            let role = system_role(role).with_context(|| format!("unknown role {role:?}"))?;
            ensure!(
                token.grants(role),
                "the token does not allow the role {role:?}"
            );
        }
        ensure!(
            roles.contains(&"kube"),
            "an agent without the role kube serves no cluster"
        );
        for key in labels.keys() {
            ensure!(is_label_key(key), "invalid label key {key:?}");
        }
        let record = Record {
            labels: labels.clone(),
            expires: None,
        };
        self.register(cluster, host, record);
        Ok(())
    }

    /// Registers a running replica with no labels. It needs no token, as one that has joined before.
    pub fn force_join(&self, cluster: &str, host: &str) {
        self.register(cluster, host, Record::default());
    }

    /// Creates or replaces a replica's record.
    pub fn register(&self, cluster: &str, host: &str, record: Record) {
        self.shared
            .change(|state| state.store.put_replica(cluster, host, record));
    }

    /// The records of a cluster, expired or not, by host.
    pub fn records(&self, cluster: &str) -> Vec<Record> {
        let state = self.shared.state();
        state.store.records(cluster).cloned().collect()
    }

    pub fn hosts(&self, cluster: &str) -> Vec<String> {
        self.shared.state().store.hosts(cluster)
    }

    pub fn leave(&self, cluster: &str, host: &str) {
        self.shared
            .change(|state| state.store.delete_replica(cluster, host));
    }

    /// Has every running replica announce itself again, as each does every few minutes.
    pub fn heartbeat(&self) {
        self.shared.change(|state| state.store.heartbeat());
    }

    pub fn has_agent(&self, cluster: &str) -> bool {
        self.shared.state().store.has_agent(cluster)
    }
}

/// Faults.
impl Teleport {
    /// Closes every connection, and each new one at once. What is stored stays.
    pub fn go_down(&self) {
        self.shared.change(|state| {
            state.connections.cancel();
            state.store.cut_streams();
        });
    }

    pub fn come_up(&self) {
        self.shared.change(|state| {
            if state.connections.is_cancelled() {
                state.connections = CancellationToken::new();
            }
        });
    }

    pub fn is_up(&self) -> bool {
        !self.shared.state().connections.is_cancelled()
    }

    /// Ends every watch with an error, and leaves the connections open.
    pub fn cut_streams(&self) {
        self.shared.change(|state| state.store.cut_streams());
    }

    /// Makes the next `times` calls of a method meet a fault, in place of any earlier one.
    pub fn inject(&self, method: Method, fault: Fault, times: usize) {
        self.shared.state().faults.insert(method, (fault, times));
    }

    pub fn clear_faults(&self) {
        self.shared.state().faults.clear();
    }
}

/// Observation.
impl Teleport {
    pub fn calls(&self) -> Vec<Call> {
        self.shared.state().calls.clone()
    }

    pub fn calls_of(&self, method: Method) -> Vec<Call> {
        self.shared
            .state()
            .calls
            .iter()
            .filter(|call| call.method == method)
            .cloned()
            .collect()
    }

    pub fn hellos(&self) -> Vec<Hello> {
        self.shared.state().hellos.clone()
    }

    /// How many WatchEvents streams are open.
    pub fn watchers(&self) -> usize {
        self.shared.state().store.watchers()
    }

    /// How many WebSocket pings have been answered.
    pub fn pongs(&self) -> usize {
        self.shared.state().pongs
    }

    /// Waits for a condition, looking again at each call and change. Fails after a minute.
    pub async fn until(&self, what: &str, mut holds: impl FnMut(&Self) -> bool) -> Result<()> {
        let mut changes = self.shared.changes.subscribe();
        let wait = async { while !holds(self) && changes.changed().await.is_ok() {} };
        tokio::time::timeout(PATIENCE, wait)
            .await
            .with_context(|| format!("waiting in Teleport for {what}"))
    }
}
