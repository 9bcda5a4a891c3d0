//! Between the flags and the setup that a ledger records.

use std::borrow::Cow;

use serde_json::json;

use crate::{
    api::{AgentRelease, AgentSetup, CHANGE_LABEL, Field, Installer, Role},
    input::helm,
    model::values,
    plan::{LastGood, Observed, Remembered, Settings},
};

pub(super) fn wanted(flags: &Settings, chart_version: &str) -> AgentSetup {
    AgentSetup {
        chart_repo: flags.agent.chart_repo.clone(),
        chart_version: chart_version.to_owned(),
        namespace: flags.agent.namespace.clone(),
        join: flags.agent.join,
        proxy_addr: flags.proxy_addr.clone(),
        teleport_version: flags.teleport_version.clone(),
        values: flags.agent.fleet_values.to_string(),
    }
}

/// A ledger that was restored from a backup says what the release was made from then, and not now.
pub(super) fn recorded<'a>(
    seen: &'a Observed,
    last_good: &'a LastGood,
) -> Option<&'a AgentRelease> {
    let mut secrets = seen
        .objects
        .get(&Role::Ledger)
        .into_iter()
        .chain(last_good.objects.get(&Role::Ledger));
    let (secret, ledger) = secrets.find_map(|secret| Some((secret, secret.ledger()?)))?;
    if ledger
        .secret_uid
        .as_ref()
        .is_some_and(|uid| *uid != secret.revision.uid)
    {
        return None;
    }
    ledger.agent.as_deref()
}

/// The flags as far as they have reached this Cluster's agent.
pub fn settings_in_force<'a>(
    flags: &'a Settings,
    seen: &Observed,
    remembered: &Remembered,
) -> Cow<'a, Settings> {
    let Some(release) = recorded(seen, &remembered.last_good) else {
        return Cow::Borrowed(flags);
    };
    let setup = release.setup.clone();
    let mut settings = flags.clone();
    settings.proxy_addr = setup.proxy_addr;
    settings.teleport_version = setup.teleport_version;
    settings.agent.chart_repo = setup.chart_repo;
    settings.agent.chart_version = Some(setup.chart_version);
    settings.agent.namespace = setup.namespace;
    settings.agent.join = setup.join;
    settings.agent.fleet_values = serde_json::from_str(&setup.values).unwrap_or(json!({}));

    let change = change_to_report(flags.agent.installer, seen, release);
    if change > 0 {
        let label = json!({"labels": {CHANGE_LABEL: change.to_string()}});
        helm::merge(
            &mut settings.agent.fleet_values,
            values::in_both_layouts(label),
        );
    }
    Cow::Owned(settings)
}

/// Flux reads the version and the values from two objects. If the label came first, an agent with
/// the old chart would report a change that it has not had.
fn change_to_report(installer: Installer, seen: &Observed, release: &AgentRelease) -> u32 {
    let helm_release = seen.objects.get(&Role::HelmRelease);
    let version = helm_release.and_then(|stored| stored.fields.text(Field::ChartVersion));
    let lags = version.is_some_and(|version| version != release.setup.chart_version);
    if installer == Installer::Flux && release.changing_since.is_some() && lags {
        release.change.saturating_sub(1)
    } else {
        release.change
    }
}
