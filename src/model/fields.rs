//! The labels, annotations and data keys of an object that berth manages. It neither holds nor
//! touches the object's other fields.

use std::{fmt, sync::Arc};

use bytes::{Buf, BufMut, Bytes};
use serde_json::Value;

use crate::{
    api::{Field, Reason, Section, State, Uid},
    input::helm,
};

/// A field's number and its value's length.
const HEADER_BYTES: usize = 1 + size_of::<u32>();

/// Packed into one buffer to save memory, since a fleet has tens of thousands of these.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Fields {
    /// Each value behind its header, sorted by field.
    entries: Bytes,
    pub owner: Option<Owner>,
}

/// The Cluster or grant in an object's `ownerReferences`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Owner {
    pub uid: Uid,
    /// The garbage collector ignores an owner reference whose version is no longer served.
    pub api_version: Arc<str>,
}

impl Fields {
    /// No field may come twice.
    pub fn new<V: AsRef<[u8]>>(mut fields: Vec<(Field, V)>, owner: Option<Owner>) -> Self {
        fields.sort_unstable_by_key(|(field, _)| *field);
        let size = |(_, value): &(Field, V)| HEADER_BYTES + value.as_ref().len();
        let mut entries = Vec::with_capacity(fields.iter().map(size).sum());
        for (field, value) in &fields {
            entries.put_u8(*field as u8);
            // No object comes near 4 GiB.
            entries.put_u32(value.as_ref().len() as u32);
            entries.put_slice(value.as_ref());
        }
        Self {
            entries: entries.into(),
            owner,
        }
    }

    pub fn get(&self, field: Field) -> Option<&[u8]> {
        self.iter()
            .find(|(held, _)| *held == field)
            .map(|(_, value)| value)
    }

    pub fn shared(&self, field: Field) -> Option<Bytes> {
        self.get(field).map(|value| self.entries.slice_ref(value))
    }

    pub fn text(&self, field: Field) -> Option<&str> {
        std::str::from_utf8(self.get(field)?).ok()
    }

    pub fn has(&self, field: Field) -> bool {
        self.get(field).is_some()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Field, &[u8])> {
        let mut rest = &self.entries[..];
        std::iter::from_fn(move || {
            let mut header = rest.split_off(..HEADER_BYTES)?;
            let field = Field::ALL[usize::from(header.get_u8())];
            Some((field, rest.split_off(..header.get_u32() as usize)?))
        })
    }

    pub fn with(self, field: Field, value: impl AsRef<[u8]>) -> Self {
        let before = self.iter().filter(|(held, _)| *held < field);
        let after = self.iter().filter(|(held, _)| *held > field);
        let fields: Vec<_> = before
            .chain([(field, value.as_ref())])
            .chain(after)
            .collect();
        Self::new(fields, self.owner.clone())
    }

    pub fn with_optional(self, field: Field, value: Option<&str>) -> Self {
        match value {
            Some(value) => self.with(field, value),
            None => self,
        }
    }

    /// Copies the fields that tbot wrote, so that our write leaves them unchanged.
    pub fn with_tbots_fields(self, current: &Self) -> Self {
        current
            .iter()
            .filter(|(field, _)| field.section() == Section::Data || *field == Field::ManagedBy)
            .fold(self, |all, (field, value)| all.with(field, value))
    }

    /// Marks a Secret that berth took over, and lets its former writer go on renewing it.
    pub fn with_former_writer(self, current: &Self) -> Self {
        self.with_tbots_fields(current).with(Field::Adopted, "true")
    }

    /// Keeps the YAML in `current` if it differs only in formatting. Rewriting it would make Helm
    /// upgrade the agent for nothing.
    pub fn with_equivalent_yaml(mut self, current: &Self) -> Self {
        for field in [Field::Values, Field::Manifests] {
            if let Some(stored) = current.text(field)
                && let Some(wanted) = self.text(field)
                && stored != wanted
                && helm::means_the_same(stored, wanted)
            {
                self = self.with(field, stored);
            }
        }
        self
    }

    pub fn without(self, field: Field) -> Self {
        let kept = self.iter().filter(|(held, _)| *held != field);
        Self::new(kept.collect(), self.owner.clone())
    }

    pub fn without_data(self) -> Self {
        let kept = self
            .iter()
            .filter(|(field, _)| field.section() != Section::Data);
        Self::new(kept.collect(), self.owner.clone())
    }

    /// Keeps only what says whose it is, and sets `state`.
    pub fn emptied(&self, state: State) -> Self {
        const KEPT: [Field; 12] = [
            Field::Role,
            Field::ClusterName,
            Field::ClusterNamespace,
            Field::ClusterUid,
            Field::Cluster,
            Field::Instance,
            Field::Shard,
            Field::GrantUid,
            Field::Grant,
            Field::DataKey,
            Field::Format,
            Field::CopiedLabels,
        ];
        let kept = self.iter().filter(|(field, _)| KEPT.contains(field));
        Self::new(kept.collect(), self.owner.clone()).with(Field::State, state.label())
    }

    /// What a kubeconfig Secret holds once its Cluster's deletion has begun.
    pub fn withdrawn(&self) -> Self {
        self.emptied(State::Failed)
            .with(Field::Reason, Reason::Deleting.to_string())
    }

    /// What stays of an export while there is no kubeconfig. Argo CD knows a cluster by its server's
    /// address, so only the certificate and the key leave its Secret.
    pub fn without_credentials(self) -> Self {
        let Some(stored) = self.get(Field::ArgoConfig) else {
            return self.without_data();
        };
        let mut config: Value = serde_json::from_slice(stored).unwrap_or_default();
        if let Some(Value::Object(tls)) = config.get_mut("tlsClientConfig") {
            tls.retain(|key, _| key != "certData" && key != "keyData");
        }
        self.without(Field::FluxKubeconfig)
            .without(Field::Kubeconfig)
            .with(Field::ArgoConfig, config.to_string())
    }

    pub fn is_withdrawn(&self) -> bool {
        self.text(Field::Reason) == Some(&Reason::Deleting.to_string())
    }

    pub fn holds_key(&self) -> bool {
        self.iter().any(|(field, value)| field.holds_key(value))
    }

    /// Keeps the keys and drops their values, for an object that is someone else's.
    pub fn blanked(self) -> Self {
        let blank = |(field, value): (Field, _)| match field.section() {
            Section::Data | Section::Spec => (field, &[][..]),
            Section::Labels | Section::Annotations => (field, value),
        };
        Self::new(self.iter().map(blank).collect(), self.owner.clone())
    }

    /// The fields to set (`Some`) or remove (`None`) to turn `current` into this.
    pub fn changes<'a>(
        &'a self,
        current: &'a Self,
    ) -> impl Iterator<Item = (Field, Option<&'a [u8]>)> {
        let set = self
            .iter()
            .filter(|&(field, value)| current.get(field) != Some(value));
        let removed = current.iter().filter(|&(field, _)| !self.has(field));
        set.map(|(field, value)| (field, Some(value)))
            .chain(removed.map(|(field, _)| (field, None)))
    }
}

impl fmt::Debug for Fields {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = self.iter().map(|(field, value)| match field.section() {
            Section::Data | Section::Spec => (field, "redacted".into()),
            Section::Labels | Section::Annotations => (field, String::from_utf8_lossy(value)),
        });
        f.debug_map().entries(shown).finish()
    }
}
