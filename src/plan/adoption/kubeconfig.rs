//! The kubeconfig Secret that the old operator's tbot writes, until berth has a kubeconfig of its own.

use crate::{
    api::{Field, Role, Source, State},
    plan::{
        Credential, Input, Origin, Part, Phase,
        kubeconfig::{self, Obtained},
        want,
    },
};

/// Puts our labels on the old operator's Secret, and keeps a kubeconfig in it that works. `None` if
/// there is no such Secret.
pub fn claim_secret(input: &Input) -> Option<Part> {
    let secret = input.owned(Role::Kubeconfig)?;
    if !input.settings.adopt || secret.is_labelled() || !secret.fields.has(Field::ManagedBy) {
        return None;
    }
    let base = input.base_fields(Role::Kubeconfig);
    let fields = match secret.kubeconfig() {
        Some(held) if kubeconfig::is_usable(input, held) => {
            let credential = Credential {
                kubeconfig: held.clone(),
                origin: Origin::Adopted,
                renewal: None,
            };
            kubeconfig::filled(base, &credential, secret)
        }
        _ => base
            .with(Field::State, State::Pending.label())
            .with_former_writer(&secret.fields)
            .without_data(),
    };
    Some(want::placeholder(input, Role::Kubeconfig, fields))
}

/// Amends what was obtained for a Secret that still holds an adopted kubeconfig, and returns any
/// other as it is. `stop_writer` stops tbot's output, unless tbot is berth's own source too.
pub fn keep_kubeconfig(input: &Input, mut obtained: Obtained, mut stop_writer: Part) -> Obtained {
    let current = kubeconfig::current(input, Role::Kubeconfig);
    if let Some(adopted) = current.filter(|held| held.origin == Origin::Adopted) {
        let has_replacement = obtained.credential.as_ref() != Some(&adopted);
        if !has_replacement && let Some(output) = keep_output(input) {
            stop_writer = output;
        }
        // An adopted kubeconfig is replaced only once its former writer has been stopped.
        if !stop_writer.is_done() {
            obtained.credential = Some(adopted);
        }
    }
    obtained.part = obtained.part.and(stop_writer);
    obtained
}

/// Keeps the old operator's tbot output running, while nothing else renews the kubeconfig.
fn keep_output(input: &Input) -> Option<Part> {
    if input.phase == Phase::Paused || input.settings.source == Source::Tbot {
        return None;
    }
    let values = input.owned(Role::TbotConfig)?.fields.text(Field::Values);
    let labelled = input
        .watched_by_flux(Role::TbotConfig)
        .with_optional(Field::Values, values);
    Some(want::present(input, Role::TbotConfig, labelled))
}
