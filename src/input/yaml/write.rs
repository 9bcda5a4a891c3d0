//! Writes YAML that means the same to Helm and kubectl, which read YAML 1.1.

use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_saphyr::{DoubleQuoted, ser_options};

/// Writes block YAML with sorted keys and each scalar on one line.
///
/// # Panics
/// If the type has no JSON form, as with a map whose keys are structs.
pub fn render(value: &impl Serialize) -> String {
    let mut value = serde_json::to_value(value).expect("the type has a JSON form");
    value.sort_all_objects();
    let options = ser_options! { prefer_block_scalars: false, compact_list_indent: false };
    serde_saphyr::to_string_with_options(&BracesQuoted(&value), options).expect("JSON is YAML")
}

/// The same YAML, but such that Go's template engine passes it through unchanged.
pub fn render_without_template_actions(value: &impl Serialize) -> String {
    // `{{` occurs only inside double quotes, where a brace can be escaped.
    render(value).replace("{{", r"{\u007b")
}

/// Puts strings that hold `{{` in double quotes. The library does so for keys by itself.
struct BracesQuoted<'a>(&'a Value);

impl Serialize for BracesQuoted<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            Value::String(text) if text.contains("{{") => DoubleQuoted(text).serialize(serializer),
            Value::Array(items) => serializer.collect_seq(items.iter().map(Self)),
            Value::Object(entries) => {
                serializer.collect_map(entries.iter().map(|(key, value)| (key, Self(value))))
            }
            scalar => scalar.serialize(serializer),
        }
    }
}
