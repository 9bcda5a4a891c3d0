//! The part of an object that is ours. Whatever else it carries is neither held nor touched.

use std::fmt;

use bytes::Bytes;

use super::{
    field::{Field, Section},
    names::Uid,
};

/// Sorted by field. A fleet holds tens of thousands, so this is a vector and not a map.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Document {
    fields: Vec<(Field, Bytes)>,
    /// The Cluster in its `ownerReferences`.
    pub owner: Option<Uid>,
}

impl Document {
    pub fn get(&self, field: Field) -> Option<&Bytes> {
        self.fields
            .iter()
            .find(|(held, _)| *held == field)
            .map(|(_, value)| value)
    }

    pub fn text(&self, field: Field) -> Option<&str> {
        std::str::from_utf8(self.get(field)?).ok()
    }

    pub fn has(&self, field: Field) -> bool {
        self.get(field).is_some()
    }

    pub fn fields(&self) -> impl Iterator<Item = (Field, &Bytes)> {
        self.fields.iter().map(|(field, value)| (*field, value))
    }

    pub fn with(mut self, field: Field, value: impl Into<Bytes>) -> Self {
        match self.fields.binary_search_by_key(&field, |(held, _)| *held) {
            Ok(index) => self.fields[index].1 = value.into(),
            Err(index) => self.fields.insert(index, (field, value.into())),
        }
        self
    }

    pub fn with_text(self, field: Field, value: &str) -> Self {
        self.with(field, Bytes::copy_from_slice(value.as_bytes()))
    }

    pub fn with_optional(self, field: Field, value: Option<&str>) -> Self {
        match value {
            Some(value) => self.with_text(field, value),
            None => self,
        }
    }

    /// Takes over what tbot wrote, so that a write of ours leaves it as it is.
    pub fn with_tbots_fields(self, current: &Self) -> Self {
        current
            .fields()
            .filter(|(field, _)| field.section() == Section::Data || *field == Field::ManagedBy)
            .fold(self, |document, (field, value)| {
                document.with(field, value.clone())
            })
    }

    pub fn without_data(mut self) -> Self {
        self.fields
            .retain(|(field, _)| field.section() != Section::Data);
        self
    }

    pub fn blanked(mut self) -> Self {
        let data = self
            .fields
            .iter_mut()
            .filter(|(field, _)| field.section() == Section::Data);
        data.for_each(|(_, value)| *value = Bytes::new());
        self
    }

    pub fn compacted(mut self) -> Self {
        self.fields.shrink_to_fit();
        self
    }

    /// The fields to set (`Some`) or remove (`None`) to turn `current` into this.
    pub fn changes<'a>(
        &'a self,
        current: &'a Self,
    ) -> impl Iterator<Item = (Field, Option<&'a Bytes>)> {
        let set = self
            .fields()
            .filter(|&(field, value)| current.get(field) != Some(value));
        let removed = current.fields().filter(|&(field, _)| !self.has(field));
        set.map(|(field, value)| (field, Some(value)))
            .chain(removed.map(|(field, _)| (field, None)))
    }
}

impl fmt::Debug for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = self.fields().map(|(field, value)| match field.section() {
            Section::Data => (field, "redacted".into()),
            Section::Labels | Section::Annotations => (field, String::from_utf8_lossy(value)),
        });
        f.debug_map().entries(shown).finish()
    }
}

/// A short digest, for telling whether something has changed without storing it.
pub fn digest<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> String {
    let mut context = aws_lc_rs::digest::Context::new(&aws_lc_rs::digest::SHA256);
    for part in parts {
        context.update(part.as_ref());
        context.update(&[0]);
    }
    hex::encode(&context.finish().as_ref()[..12])
}
