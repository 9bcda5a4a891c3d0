//! A request to revoke a Cluster, and what must have become of its credentials in the end.

use testbed::world::{Cluster, Snapshot};

use super::convergence::{Verdict, require};
use super::run::Run;
use crate::enrolment::is_dead;

#[derive(Debug)]
pub struct Revocation {
    /// The value of `berth.dev/revoke`.
    pub request: String,
    /// The Cluster's Secret each time that it was filled before the request, across restores.
    pub kubeconfigs: Vec<Snapshot>,
    /// The tokens that its ledgers had held by then.
    pub tokens: Vec<String>,
    /// Those among them that were in the ledger of the Cluster that has the request now.
    pub own_tokens: Vec<String>,
}

impl Revocation {
    pub async fn is_carried_out(
        &self,
        run: &Run<'_>,
        cluster: &Cluster<'_>,
        access: &Snapshot,
    ) -> Verdict {
        let has_lost_ledger = run.audit.has_lost_ledger(cluster);
        let is_confirmed = access["status"]["observedRevoke"] == self.request;
        let revoked = access.condition("Revoked");
        let is_answered = match revoked["reason"].as_str() {
            Some("RevocationUnsupported") => !run.modes.can_lock() || run.modes.adopts,
            Some("HistoryUnknown") => run.audit.may_have_unknown_history(cluster),
            _ => is_confirmed,
        };
        require(is_answered, || format!("{access:?} has {revoked}"))?;

        for secret in &self.kubeconfigs {
            let is_adopted = secret.annotation("berth.dev/adopted").is_some();
            let can_be_locked = run.modes.can_lock() && !has_lost_ledger && !is_adopted;
            let works = !is_dead(run.world, &secret.kubeconfig().unwrap());
            require(!works || !(is_confirmed || can_be_locked), || {
                format!("{secret:?} still works, with {revoked}")
            })?;
        }
        self.are_tokens_replaced(run, cluster, has_lost_ledger)
            .await
    }

    async fn are_tokens_replaced(
        &self,
        run: &Run<'_>,
        cluster: &Cluster<'_>,
        has_lost_ledger: bool,
    ) -> Verdict {
        let mut published = String::new();
        for (holder, key) in [
            (cluster.node_token(), "joinToken"),
            (cluster.agent_token(), "values"),
        ] {
            published.extend(holder.get().await.and_then(|secret| secret.data(key)));
        }
        for name in &self.tokens {
            // A token that is no secret is not revoked.
            let token = run.world.teleport.token(name);
            let works = token.is_some_and(|token| token.trust.is_none());
            let is_known = self.own_tokens.contains(name) && !has_lost_ledger;
            require(!works || !(is_known || published.contains(name)), || {
                format!("the token {name} of {} was not revoked", cluster.name)
            })?;
        }
        Ok(())
    }
}
