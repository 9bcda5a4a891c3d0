//! Parsing and merging of Helm values.

use serde_json::{Value, json};

use super::yaml::{self, YamlError};

#[derive(Debug, thiserror::Error)]
pub enum ValuesError {
    #[error(transparent)]
    Yaml(#[from] YamlError),
    #[error("the top level is not a mapping")]
    NotAMapping,
}

/// Always returns a mapping. Later YAML documents override earlier ones.
pub fn parse(bytes: &[u8]) -> Result<Value, ValuesError> {
    let mut values = json!({});
    for document in yaml::parse_as_helm(bytes)? {
        match document {
            Value::Null => {}
            Value::Object(_) => merge(&mut values, document),
            _ => return Err(ValuesError::NotAMapping),
        }
    }
    Ok(values)
}

/// Whether `stored` is `wanted` with its strings quoted differently. Tenants can write `stored`, so
/// nothing else may differ: YAML readers disagree on merge keys, directives and empty documents.
pub fn means_the_same(stored: &str, wanted: &str) -> bool {
    if stored == wanted {
        return true;
    }
    if !without_quotes(stored).eq(without_quotes(wanted)) {
        return false;
    }
    let stored = yaml::parse_as_helm(stored.as_bytes());
    let wanted = yaml::parse_as_helm(wanted.as_bytes());
    stored.is_ok() && stored == wanted
}

fn without_quotes(text: &str) -> impl Iterator<Item = u8> {
    text.bytes().filter(|byte| !matches!(byte, b'"' | b'\''))
}

/// Mappings are merged key by key. Anything else replaces what was there, a list too.
pub fn merge(base: &mut Value, layer: Value) {
    match (base, layer) {
        (Value::Object(base), Value::Object(layer)) => {
            for (key, value) in layer {
                merge(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (base, layer) => *base = layer,
    }
}

#[cfg(test)]
mod tests {
    use testbed::{
        Tool,
        process::{Scratch, run},
    };

    use super::*;

    /// Go holds every number of the values as a float.
    fn as_floats(value: Value) -> Value {
        match value {
            Value::Number(number) => json!(number.as_f64()),
            Value::Array(items) => items.into_iter().map(as_floats).collect(),
            Value::Object(map) => map
                .into_iter()
                .map(|(key, value)| (key, as_floats(value)))
                .collect(),
            other => other,
        }
    }

    #[tokio::test]
    async fn values_are_read_and_written_as_the_real_helm_reads_them() {
        let scalars = "7e30415 1e3 1.10 .5 017 0o17 019 0x1f 0b11 1_000 +1 yes No on OFF y n \
                       True 2024-01-01 2024-01-01T00:00:00Z 1:30 12345678901234567890123 v1.2 \
                       1.2.3 inf nan";
        let mut texts: Vec<_> = scalars
            .split(' ')
            .map(|scalar| format!("a: {scalar}"))
            .collect();
        texts.extend(
            [
                "a: 1\nb: {c: 1}\na: 2\nb: {d: 2}",
                "é: [é, &c 7e30415, *c] # é\n-1e999: x",
                "80: http\n1.5: x\ntrue: y",
                "base: &base {a: 1, b: 2}\nother:\n  <<: *base\n  b: 3",
                "a: !!str 123\nb: !custom text\nc: [~, null]",
                "a: '{{ .Values.x }} {{{'\nb: |\n  {{ x }}\n",
            ]
            .map(String::from),
        );
        let indented = |(index, text): (usize, &String)| {
            format!("case{index}:\n  {}\n", text.replace('\n', "\n  "))
        };
        let text: String = texts.iter().enumerate().map(indented).collect();
        let text = format!("\u{feff}{text}---\ncase0: {{later: 1}}\n");
        let ours = parse(text.as_bytes()).unwrap();

        let chart = Scratch::new().unwrap();
        std::fs::create_dir(chart.path().join("templates")).unwrap();
        chart
            .write("Chart.yaml", "{apiVersion: v2, name: echo, version: 1.0.0}")
            .unwrap();
        chart
            .write("templates/echo.yaml", "{{ toJson .Values }}")
            .unwrap();
        for text in [text, yaml::render_without_template_actions(&ours)] {
            let mut helm = Tool::Helm.command().await.unwrap();
            helm.arg("template").arg(chart.path()).arg("--values");
            helm.arg(chart.write("given.txt", text).unwrap());
            let output = run(&mut helm).await.unwrap().success().to_owned();
            let theirs: Value = serde_json::from_str(&output[output.find('{').unwrap()..]).unwrap();
            let differing: Vec<_> = theirs
                .as_object()
                .unwrap()
                .iter()
                .map(|(case, theirs)| {
                    (
                        case,
                        as_floats(theirs.clone()),
                        as_floats(ours[case].clone()),
                    )
                })
                .filter(|(_, theirs, ours)| theirs != ours)
                .collect();
            assert_eq!(differing, []);
            assert_eq!(theirs.as_object().unwrap().len(), texts.len());
        }
    }
}
