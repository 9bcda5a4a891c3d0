//! Which Teleport roles a set of values makes the agent ask for.

use serde_json::Value;

use super::values::Layout;
use crate::{
    api::{Problem, Reason},
    credential::{AgentRole, AgentRoles},
    input::relay,
};

/// The chart's list values that need a role when they have entries.
const LISTS: [(&str, AgentRole); 6] = [
    ("apps", AgentRole::App),
    ("appResources", AgentRole::App),
    ("databases", AgentRole::Db),
    ("databaseResources", AgentRole::Db),
    ("awsDatabases", AgentRole::Db),
    ("azureDatabases", AgentRole::Db),
];
const MAX_ROLE_NAME: usize = 40;

/// What one source of values asks for in each layout.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RolesByLayout {
    top: RoleRequest,
    nested: RoleRequest,
}

/// The keys of one source of values that bear on roles. `None` is a key that it does not set.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RoleRequest {
    named: Option<Named>,
    /// Whether each of [`LISTS`] has entries.
    lists: [Option<bool>; LISTS.len()],
}

/// The roles that the key `roles` names.
#[derive(Clone, Debug, PartialEq)]
struct Named {
    known: AgentRoles,
    first_unknown: Option<Box<str>>,
}

/// The roles that the agent's token gets.
#[derive(Clone, Debug, PartialEq)]
pub struct Granted {
    pub roles: AgentRoles,
    pub refusal: Option<Problem>,
}

impl RolesByLayout {
    pub fn of(values: &Value) -> Self {
        Self {
            top: RoleRequest::of_block(Layout::Top.block(values)),
            nested: RoleRequest::of_block(Layout::Nested.block(values)),
        }
    }

    /// What a chart with this layout reads. If the layout is not known, both count.
    pub fn read_by(&self, layout: Option<Layout>) -> RoleRequest {
        match layout {
            Some(Layout::Top) => self.top.clone(),
            Some(Layout::Nested) => self.nested.clone(),
            None => self.nested.together_with(&self.top),
        }
    }
}

impl RoleRequest {
    /// Reads both layouts.
    pub fn of(values: &Value) -> Self {
        RolesByLayout::of(values).read_by(None)
    }

    fn of_block(block: &Value) -> Self {
        let has_entries = |list: &Value| list.as_array().is_some_and(|list| !list.is_empty());
        Self {
            named: block.get("roles").map(Named::of),
            lists: LISTS.map(|(key, _)| block.get(key).map(has_entries)),
        }
    }

    fn together_with(&self, other: &Self) -> Self {
        let named = match (&self.named, &other.named) {
            (Some(first), Some(second)) => Some(Named {
                known: second.known.iter().fold(first.known, AgentRoles::with),
                first_unknown: first.first_unknown.clone().or(second.first_unknown.clone()),
            }),
            (first, second) => first.clone().or(second.clone()),
        };
        Self {
            named,
            // `Some(true)` is the greatest, so a list has entries if it has some in either.
            lists: std::array::from_fn(|index| self.lists[index].max(other.lists[index])),
        }
    }

    /// Merges as Helm does, with `self` overriding `lower`.
    pub fn over(&self, lower: &Self) -> Self {
        Self {
            named: self.named.as_ref().or(lower.named.as_ref()).cloned(),
            lists: std::array::from_fn(|index| self.lists[index].or(lower.lists[index])),
        }
    }

    /// Grants those of the roles that are `allowed`, and names the first one that is not.
    pub fn within(&self, allowed: AgentRoles) -> Granted {
        let roles = self
            .requested()
            .map(|(_, role)| role)
            .filter(|role| allowed.contains(*role))
            .fold(AgentRoles::KUBE, AgentRoles::with);
        Granted {
            roles,
            refusal: self.refusal(allowed),
        }
    }

    /// Each known role that the values ask for, with the key that asks for it.
    fn requested(&self) -> impl Iterator<Item = (&'static str, AgentRole)> {
        let named = self.named.iter().flat_map(|named| named.known.iter());
        let listed = LISTS
            .into_iter()
            .zip(self.lists)
            .filter(|(_, has_entries)| *has_entries == Some(true))
            .map(|(key_and_role, _)| key_and_role);
        named.map(|role| ("roles", role)).chain(listed)
    }

    fn refusal(&self, allowed: AgentRoles) -> Option<Problem> {
        if let Some(named) = &self.named
            && let Some(name) = &named.first_unknown
        {
            return Some(Reason::AgentRoleRefused.because(format!(
                "The agent's values ask for the role {name:?}, which berth never grants. \
                 Take it out of `roles`."
            )));
        }
        let (key, role) = self
            .requested()
            .find(|(_, role)| !allowed.contains(*role))?;
        let role = role.name();
        Some(Reason::AgentRoleRefused.because(format!(
            "The agent's values ask for the role {role} in `{key}`, and --agent-roles allows \
             only {allowed}. Take it out, or add {role} to --agent-roles."
        )))
    }
}

impl Named {
    /// The chart takes one string with commas. People write lists too.
    fn of(value: &Value) -> Self {
        let items = match value {
            Value::Array(items) => items.as_slice(),
            single => std::slice::from_ref(single),
        };
        let words = items
            .iter()
            .filter_map(Value::as_str)
            .flat_map(|text| text.split([',', ' ']))
            .filter(|word| !word.trim().is_empty());
        let mut known = AgentRoles::KUBE;
        let mut first_unknown = None;
        for word in words {
            match AgentRole::parse(word) {
                Some(role) => known = known.with(role),
                None if first_unknown.is_none() => {
                    let name = relay::sanitise(word);
                    first_unknown = Some(name[..name.floor_char_boundary(MAX_ROLE_NAME)].into());
                }
                None => {}
            }
        }
        Self {
            known,
            first_unknown,
        }
    }
}
