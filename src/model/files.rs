//! The format `files` of a grant's Secret: a kubeconfig that names three files beside it.
//!
//! It is only a way of storing. Everywhere else in berth a kubeconfig has its credentials embedded.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::metadata::Strings;
use crate::input::yaml;

pub const FORMAT: &str = "files";

/// Each file, with the entry and the setting of the kubeconfig that name it.
const FILES: [(&str, &str, &str); 3] = [
    ("ca.crt", "/clusters/0/cluster", "certificate-authority"),
    ("tls.crt", "/users/0/user", "client-certificate"),
    ("tls.key", "/users/0/user", "client-key"),
];

/// The Secret's keys and their values in base64. Without a kubeconfig, every value is null.
pub fn split(key: &str, embedded: Option<&[u8]>) -> Vec<(String, Value)> {
    let mut config = embedded.and_then(|bytes| yaml::parse::<Value>(bytes).ok());
    let mut data = Vec::new();
    for (file, entry, setting) in FILES {
        let mut content = None;
        if let Some(Value::Object(entry)) = config.as_mut().and_then(|all| all.pointer_mut(entry)) {
            content = entry.remove(&format!("{setting}-data"));
            entry.insert(setting.into(), file.into());
        }
        data.push((file.to_owned(), content.unwrap_or_default()));
    }
    let naming = config.map(|config| BASE64_STANDARD.encode(yaml::render(&config)));
    data.push((key.to_owned(), naming.into()));
    data
}

/// The embedded kubeconfig, in base64. It is empty if the files are damaged, so that whatever is left
/// of them is still repaired or withdrawn.
pub fn join(key: &str, data: &Strings) -> Option<String> {
    let has_any = data.contains_key(key) || FILES.iter().any(|(file, ..)| data.contains_key(*file));
    has_any.then(|| embed(key, data).unwrap_or_default())
}

fn embed(key: &str, data: &Strings) -> Option<String> {
    let naming = BASE64_STANDARD.decode(data.get(key)?).ok()?;
    let mut config: Value = yaml::parse(&naming).ok()?;
    for (file, entry, setting) in FILES {
        let entry = config.pointer_mut(entry)?.as_object_mut()?;
        if entry.remove(setting)? != file {
            return None;
        }
        entry.insert(format!("{setting}-data"), data.get(file)?.as_str().into());
    }
    Some(BASE64_STANDARD.encode(yaml::render(&config)))
}

#[cfg(test)]
mod tests {
    use chrono::{TimeDelta, Utc};

    use super::*;
    use crate::credential::fixtures;

    fn stored(embedded: &[u8]) -> Strings {
        let text = |(key, value): (String, Value)| (key, value.as_str().unwrap().to_owned());
        split("config", Some(embedded))
            .into_iter()
            .map(text)
            .collect()
    }

    #[test]
    fn the_files_read_back_as_the_same_bytes_until_one_is_damaged() {
        let now = Utc::now();
        let kubeconfig = fixtures::kubeconfig_valid("prod", now..now + TimeDelta::hours(1));
        let mut data = stored(kubeconfig.bytes());
        let naming = BASE64_STANDARD.decode(&data["config"]).unwrap();
        assert!(!String::from_utf8(naming).unwrap().contains("-data"));
        assert_eq!(
            join("config", &data),
            Some(BASE64_STANDARD.encode(kubeconfig.bytes()))
        );

        data.retain(|key, _| key == "tls.key");
        assert_eq!(join("config", &data), Some(String::new()));
        assert_eq!(join("config", &Strings::new()), None);
    }
}
