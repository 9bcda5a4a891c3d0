//! Collects changes to the references in HelmReleases and Apps: one write for each. No I/O.

use std::{collections::BTreeMap, sync::Arc};

use kube::core::ApiResource;

use super::{
    change::{Action, Change},
    listed::Listed,
    release::{Reference, ReferenceEdit, Release},
};
use crate::api::{Key, Kind};

/// HelmReleases, then Apps.
pub type ListedReleases = Vec<(Arc<ApiResource>, Arc<Release>)>;

pub struct Edits<'a>(BTreeMap<&'a Key, Vec<(&'a Arc<ApiResource>, ReferenceEdit)>>);

impl<'a> Edits<'a> {
    pub fn new(releases: &'a ListedReleases) -> Self {
        let mut edits = BTreeMap::<_, Vec<_>>::new();
        for (resource, release) in releases {
            let edit = ReferenceEdit::of(release);
            edits.entry(&release.at).or_default().push((resource, edit));
        }
        Self(edits)
    }

    /// Adds a reference to a ConfigMap. Returns false if there is no such release.
    pub fn add_config_map(&mut self, release: &Key, name: &str) -> bool {
        let Some((_, edit)) = self.0.get_mut(release).and_then(|edits| edits.first_mut()) else {
            return false;
        };
        let reference = Reference {
            kind: Kind::ConfigMap,
            name: name.into(),
        };
        if !edit.release.refers_to(&reference) {
            edit.add.push(reference);
        }
        true
    }

    /// Removes our reference, if any, to an object that is about to be deleted.
    pub fn remove(&mut self, object: &Listed) {
        let reference = Reference {
            kind: object.kind,
            name: object.at.name.clone(),
        };
        let edits = object
            .release()
            .and_then(|release| self.0.get_mut(&release));
        for (_, edit) in edits.into_iter().flatten() {
            if edit.release.refers_to(&reference) {
                edit.remove.push(reference.clone());
            }
        }
    }

    pub fn changes(self) -> Vec<Change> {
        let edits = self
            .0
            .into_values()
            .flatten()
            .filter(|(_, edit)| !edit.is_empty());
        let change = |(resource, edit): (_, ReferenceEdit)| {
            Change::new(
                resource,
                &edit.release.at,
                "edit the references of",
                Action::JsonPatch(edit.patch().into()),
            )
        };
        edits.map(change).collect()
    }
}
