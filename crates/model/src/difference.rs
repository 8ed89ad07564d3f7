//! Where two records differ, value by value.

use serde::Serialize;

/// One value that differs between two records.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Difference {
    /// Such as `limits.descriptors`.
    pub path: String,
    pub left: String,
    pub right: String,
}

/// Where two records differ. Lists of unequal length differ as a whole.
pub fn differences<T: Serialize>(left: &T, right: &T) -> Vec<Difference> {
    use serde_json::Value;

    fn show(value: &Value) -> String {
        match value {
            Value::String(text) => text.clone(),
            Value::Array(items) if items.iter().any(Value::is_object) => {
                let names: Option<Vec<_>> =
                    items.iter().map(|item| item["name"].as_str()).collect();
                names.map_or(format!("a list of {}", items.len()), |names| names.join(", "))
            }
            other => other.to_string(),
        }
    }

    fn walk(path: String, left: &Value, right: &Value, found: &mut Vec<Difference>) {
        match (left, right) {
            _ if left == right => {}
            (Value::Object(a), Value::Object(b)) => {
                for key in a.keys().chain(b.keys().filter(|key| !a.contains_key(*key))) {
                    let dot = if path.is_empty() { "" } else { "." };
                    walk(format!("{path}{dot}{key}"), &left[key], &right[key], found);
                }
            }
            (Value::Array(a), Value::Array(b)) if a.len() == b.len() && a[0].is_object() => {
                for (index, (a, b)) in a.iter().zip(b).enumerate() {
                    walk(format!("{path}[{index}]"), a, b, found);
                }
            }
            _ => found.push(Difference { path, left: show(left), right: show(right) }),
        }
    }

    let value = |record| serde_json::to_value(record).expect("records are plain data");
    let mut found = Vec::new();
    walk(String::new(), &value(left), &value(right), &mut found);
    found
}
