//! Evaluates the label and field selectors of a request.

use serde_json::Value;

pub fn find_parameter(path: &str, name: &str) -> Option<String> {
    let mut parameters = form_urlencoded::parse(path.split_once('?')?.1.as_bytes());
    parameters.find(|(key, _)| key == name).map(|(_, value)| value.into())
}

/// `lookup` returns the value of a label or a field. A set in a requirement has one element.
fn matches_selector(selector: &str, lookup: impl Fn(&str) -> Option<String>) -> bool {
    let requirements = selector
        .replace(" in (", "=")
        .replace(" notin (", "!=")
        .replace(')', "");
    requirements
        .split(',')
        .filter(|text| !text.is_empty())
        .all(|requirement| {
            if let Some((key, value)) = requirement.split_once("!=") {
                lookup(key).as_deref() != Some(value)
            } else if let Some((key, value)) = requirement.split_once('=') {
                lookup(key).as_deref() == Some(value)
            } else if let Some(key) = requirement.strip_prefix('!') {
                lookup(key).is_none()
            } else {
                lookup(requirement).is_some()
            }
        })
}

pub fn is_selected(path: &str, object: &Value) -> bool {
    let get_label = |key: &str| object["metadata"]["labels"][key].as_str().map(Into::into);
    let get_field = |key: &str| match key {
        "spec.unschedulable" => Some((object["spec"]["unschedulable"] == true).to_string()),
        _ => Some(
            object
                .pointer(&format!("/{}", key.replace('.', "/")))
                .and_then(Value::as_str)
                .unwrap_or_default()
                .into(),
        ),
    };
    let get_selector = |name| find_parameter(path, name).unwrap_or_default();
    matches_selector(&get_selector("labelSelector"), get_label)
        && matches_selector(&get_selector("fieldSelector"), get_field)
}
