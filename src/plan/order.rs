//! Which of a plan's steps are taken in this round. The next plan asks for the others again.
//!
//! A round lasts as long as its slowest write, and writes slow each other down.

use super::core::{Request, Step, Task};
use crate::api::{Role, names::VIEWER_LABEL};

/// Most urgent first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    /// Its result may change every other step.
    Read,
    Fill,
    /// A call, which costs the round nothing, or a withdrawal.
    Prompt,
    /// Machines or an installer wait for this write, or for the one that follows it.
    Awaited,
    Ordinary,
    /// Nothing is lost if it waits for a round or two.
    Deferrable,
}

pub fn keep_first(steps: &mut Vec<Step>) {
    // Without the finalizer, a deletion at this moment would leave the agent installed.
    if steps.iter().any(|step| step.task() == Task::Finalizers) {
        steps.retain(
            |step| !matches!(step.request(), Some(Request::Create(role, ..)) if installs(*role)),
        );
    }
    if let Some(last) = steps.iter().map(|step| rank(step).admits()).min() {
        steps.retain(|step| rank(step) <= last);
    }
}

impl Rank {
    /// The least urgent rank that may share a round with this one.
    fn admits(self) -> Self {
        match self {
            Self::Read => Self::Read,
            Self::Fill => Self::Prompt,
            Self::Awaited => Self::Ordinary,
            Self::Prompt | Self::Ordinary | Self::Deferrable => Self::Deferrable,
        }
    }
}

fn rank(step: &Step) -> Rank {
    match step.request() {
        None => Rank::Prompt,
        Some(_) if step.is_read() => Rank::Read,
        Some(request) if request.fills() => Rank::Fill,
        Some(request) if request.withdraws() => Rank::Prompt,
        Some(Request::Create(role, ..)) => match role {
            Role::Ledger | Role::AgentDefaults => Rank::Awaited,
            _ if role.holds_token() || installs(*role) => Rank::Awaited,
            Role::Access
            | Role::FluxExport
            | Role::ArgoExport
            | Role::ViewerManifests
            | Role::ViewerResourceSet => Rank::Deferrable,
            _ => Rank::Ordinary,
        },
        // No token is created in Teleport before the finalizer is there.
        Some(Request::SetFinalizers(..) | Request::SetLabel(_, VIEWER_LABEL)) => Rank::Deferrable,
        Some(_) => Rank::Ordinary,
    }
}

fn installs(role: Role) -> bool {
    matches!(
        role,
        Role::HelmRepository | Role::HelmRelease | Role::HelmChartProxy
    )
}
