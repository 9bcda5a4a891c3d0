//! One scrape of `/metrics`.

#[derive(Debug)]
pub struct Metrics {
    pub text: String,
}

impl Metrics {
    /// The sum of the series of `name` that have all of `labels`; `None` if there is no such series.
    pub fn get(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let value_if_chosen = |line: &str| {
            let (series, value) = line.rsplit_once(' ')?;
            let (found, found_labels) = series.split_once('{').unwrap_or((series, ""));
            let has = |(key, value): &(&str, &str)| {
                format!(",{found_labels}").contains(&format!(",{key}=\"{value}\""))
            };
            (found == name && labels.iter().all(has)).then(|| value.parse().ok())?
        };
        self.text
            .lines()
            .filter_map(value_if_chosen)
            .reduce(|a, b| a + b)
    }

    /// How many observations the histogram `name` has with these labels.
    pub fn count(&self, name: &str, labels: &[(&str, &str)]) -> u64 {
        self.get(&format!("{name}_count"), labels).unwrap_or(0.0) as u64
    }
}
