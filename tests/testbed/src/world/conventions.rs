//! Which settings a world gives `berth`, and the names that follow from them.

/// The settings that a world begins with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Conventions {
    /// An identity in a Secret, a node token, the role `app` and secret tokens, all set explicitly.
    Explicit,
    /// Only what the chart sets unasked, which is that berth joins by itself.
    Defaults,
}

/// `--cluster-names`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Names {
    Global,
    Namespaced,
}

impl Names {
    pub fn flag_value(self) -> &'static str {
        match self {
            Self::Global => "global",
            Self::Namespaced => "namespaced",
        }
    }
}
