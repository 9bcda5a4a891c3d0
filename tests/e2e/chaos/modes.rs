//! The features of a run. Each is drawn on its own, so that over many seeds every pair meets.

use fastrand::Rng;
use testbed::World;
use testbed::installers::Installer;
use testbed::world::{Builder, Names};

use super::step::{ADOPTED, SLOTS, TAKEN, one_of};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Identity {
    InSecret,
    OwnJoin,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    Direct,
    Tbot,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AgentJoin {
    Token,
    Kubernetes,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exports {
    None,
    ArgoCd,
    ArgoCdAndFlux,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Modes {
    pub names: Names,
    pub identity: Identity,
    pub source: Source,
    pub agent_join: AgentJoin,
    pub exports: Exports,
    pub has_node_token: bool,
    pub has_grants: bool,
    /// Whether berth makes releases for Flux. No Flux runs, and the run starts the agents itself.
    pub installs_agents: bool,
    /// Whether the Cluster in the slot [`ADOPTED`] begins as the old operator's.
    pub adopts: bool,
}

impl Modes {
    /// Where berth has a default that much rests on, that is drawn more often.
    pub fn draw(random: &mut Rng) -> Self {
        let identities = [Identity::OwnJoin, Identity::OwnJoin, Identity::InSecret];
        let exports = [Exports::None, Exports::ArgoCd, Exports::ArgoCdAndFlux];
        let names = one_of(random, &[Names::Global, Names::Namespaced]);
        Self {
            names,
            identity: one_of(random, &identities),
            source: one_of(random, &[Source::Direct, Source::Direct, Source::Tbot]),
            agent_join: one_of(random, &[AgentJoin::Token, AgentJoin::Kubernetes]),
            exports: one_of(random, &exports),
            has_node_token: random.bool(),
            has_grants: one_of(random, &[true, true, false]),
            installs_agents: random.bool(),
            // An adopted Cluster keeps its global name, and a run expects one kind of name.
            adopts: random.bool() && names == Names::Global,
        }
    }

    /// Whether berth makes the agent's release. Two of the Clusters always bring their own.
    pub fn installs(self, cluster: &str) -> bool {
        let (_, adopted) = SLOTS[ADOPTED];
        self.installs_agents && cluster != adopted && cluster != TAKEN
    }

    /// Whether berth can lock each kubeconfig alone.
    pub fn can_lock(self) -> bool {
        self.identity == Identity::OwnJoin && self.source == Source::Direct
    }

    pub fn world(self) -> Builder {
        let builder = crate::world().names(self.names);
        match self.source {
            Source::Direct => builder,
            Source::Tbot => builder.tbot_source(),
        }
    }

    /// The flags for all that [`Modes::world`] does not set.
    pub fn flags(self, world: &World) -> Vec<String> {
        let mut flags = vec![format!("--node-token={}", self.has_node_token)];
        if self.identity == Identity::OwnJoin {
            flags.extend(world.join_flags());
        }
        if self.agent_join == AgentJoin::Kubernetes {
            flags.push("--agent-join=kubernetes".into());
        }
        if self.installs_agents {
            flags.push(Installer::Flux.flag().into());
        }
        if self.adopts {
            flags.push("--adopt".into());
        }
        if self.has_grants {
            // Each restore or revocation of a Cluster costs its grants a join.
            flags.push("--max-grant-joins=100".into());
        }
        if self.exports != Exports::None {
            flags.push("--export=argocd".into());
            flags.push(format!("--argocd-namespace={}", world.output));
        }
        if self.exports == Exports::ArgoCdAndFlux {
            flags.push("--export=flux".into());
        }
        flags
    }
}
