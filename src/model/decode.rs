//! From the API server's JSON for one of berth's objects to a [`Stored`].

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use super::{
    conditions,
    fields::{Fields, Owner},
    files,
    grant::GRANT_KIND,
    metadata::{Metadata, Strings},
    stored::{Content, Stored},
};
use crate::api::{Field, Kind, LabelPattern, Section, Status};

/// An object of any [`Kind`].
#[derive(Deserialize)]
pub struct OwnObject {
    pub metadata: Metadata,
    #[serde(default)]
    pub data: Strings,
    #[serde(default)]
    spec: Value,
    immutable: Option<bool>,
    r#type: Option<String>,
    status: Option<Box<RawValue>>,
}

impl OwnObject {
    pub fn summary(self, kind: Kind) -> Stored {
        let Self {
            mut metadata,
            mut data,
            spec,
            immutable,
            r#type,
            status,
        } = self;
        let at = metadata.key();
        let revision = metadata.revision();
        let entry_count = metadata.labels.len() + metadata.annotations.len() + data.len();
        let is_plain_secret = r#type.as_deref() == Some("Opaque")
            && immutable != Some(true)
            && metadata.finalizers.is_empty()
            && metadata.owner_references.is_empty();
        let mut fields = Vec::new();
        let mut release_state = None;
        if kind.is_installer_kind() {
            let status = conditions::parse(status.as_deref());
            release_state = Some(conditions::release_state(
                &metadata,
                &spec["suspend"],
                &status,
            ));
            fields.push((Field::Spec, spec.to_string().into_bytes()));
        }
        if let Some(keys) = metadata.annotations.get_mut(Field::CopiedLabels.key()) {
            *keys = take_copied_labels(keys, &mut metadata.labels);
        }
        if let Some(key) = metadata.annotation(Field::DataKey.key()) {
            // A grant chose this key for its kubeconfig. Nothing else in the data is berth's.
            let kubeconfig = match metadata.annotation(Field::Format.key()) {
                Some(_) => files::join(key, &data),
                None => data.remove(key),
            };
            data.clear();
            if let Some(kubeconfig) = kubeconfig {
                data.insert(Field::Kubeconfig.key().into(), kubeconfig);
            }
        }
        let owner_kind = match metadata.annotation(Field::Grant.key()) {
            Some(_) => GRANT_KIND,
            None => "Cluster",
        };
        for (section, entries) in [
            (Section::Labels, metadata.labels),
            (Section::Annotations, metadata.annotations),
            (Section::Data, data),
        ] {
            for (key, text) in entries {
                if let Some(field) = Field::find(section, &key) {
                    fields.push((field, decode_value(kind, field, text)));
                }
            }
        }
        let kept_whole = fields.iter().filter(|(field, _)| !field.is_tbot_extra());
        let is_all_ours = is_plain_secret && kept_whole.count() == entry_count;
        let mut owners = metadata.owner_references.into_iter();
        let owner = owners.find(|owner| owner.kind == owner_kind);
        let owner = owner.map(|reference| Owner {
            uid: reference.uid,
            api_version: reference.api_version,
        });
        let fields = Fields::new(fields, owner);
        let content = match (kind, release_state) {
            (_, Some(state)) => Content::Installer(state),
            // A status that does not parse counts as absent, and is rewritten.
            (Kind::ClusterAccess, None) => Content::Access {
                generation: metadata.generation.unwrap_or(1),
                status: status
                    .and_then(|status| serde_json::from_str(status.get()).ok())
                    .filter(Status::is_written)
                    .map(Status::compacted)
                    .map(Box::new),
            },
            (_, None) => Content::of(&fields),
        };
        Stored {
            kind,
            at,
            revision,
            created_at: metadata.creation_timestamp,
            terminating: metadata.deletion_timestamp.is_some(),
            immutable: immutable == Some(true),
            is_all_ours,
            fields,
            content,
        }
    }
}

/// The value to keep of a field. Of tbot's extra keys, berth needs to know only that they exist.
fn decode_value(kind: Kind, field: Field, text: String) -> Vec<u8> {
    if field.is_tbot_extra() {
        Vec::new()
    } else if kind == Kind::Secret && field.section() == Section::Data {
        BASE64_STANDARD.decode(text).unwrap_or_default()
    } else {
        text.into_bytes()
    }
}

/// The labels that the annotation lists, in the form that `Fields` holds them. They are taken out
/// of `labels`, or one such as Flux's would also count as a field that berth has not asked for.
fn take_copied_labels(keys: &str, labels: &mut Strings) -> String {
    // Only what `--copy-label` could name, so that a forged list cannot remove our own labels.
    let copied: BTreeMap<_, _> = keys
        .split(',')
        .filter(|key| key.parse::<LabelPattern>().is_ok())
        .map(|key| (key, labels.remove(key)))
        .collect();
    json!(copied).to_string()
}
