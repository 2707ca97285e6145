//! Whether the namespace can go. Deleting one deletes all that is in it, so it goes only if it came with nodetend and is empty.

use super::{NAME_LABEL, Named};
use crate::cluster::objects::{List, objects};
use crate::cluster::{Api, ApiError};

/// What Kubernetes and OpenShift put into every namespace.
const BUILT_IN: [(&str, &str); 8] = [
    ("serviceaccounts", "default"),
    ("serviceaccounts", "builder"),
    ("serviceaccounts", "deployer"),
    ("configmaps", "kube-root-ca.crt"),
    ("configmaps", "openshift-service-ca.crt"),
    ("rolebindings", "system:deployers"),
    ("rolebindings", "system:image-builders"),
    ("rolebindings", "system:image-pullers"),
];

objects! {
    Groups { groups: Vec<Group> }
    Group { preferred_version: GroupVersion }
    GroupVersion { group_version: String }
    Resources { resources: Vec<Resource> }
    Resource { name: String, kind: String, namespaced: bool, verbs: Vec<String> }
}

/// `None` if it can go.
pub async fn why_it_stays(api: &Api, namespace: &Named) -> Option<String> {
    if namespace
        .metadata
        .labels
        .get(NAME_LABEL)
        .is_none_or(|name| name != "nodetend")
    {
        return Some("it did not come with nodetend".into());
    }
    match first_stranger(api, &namespace.metadata.name).await {
        Ok(stranger) => stranger.map(|object| format!("it holds {object}")),
        Err(error) => Some(format!("it could not be seen to be empty: {error}")),
    }
}

async fn first_stranger(api: &Api, namespace: &str) -> Result<Option<String>, ApiError> {
    let groups = api.get::<Groups>("/apis").await?.groups.into_iter();
    let roots = groups.map(|group| format!("/apis/{}", group.preferred_version.group_version));
    for root in ["/api/v1".to_owned()].into_iter().chain(roots) {
        for resource in api.get::<Resources>(&root).await?.resources {
            let can = |verb: &str| resource.verbs.iter().any(|known| known == verb);
            if !resource.namespaced || !can("list") || !can("delete") || resource.name == "events" {
                continue;
            }
            let objects: List<Named> = api
                .get(&format!("{root}/namespaces/{namespace}/{}", resource.name))
                .await?;
            let is_strange = |Named { metadata }: &&Named| {
                // The agents' pods and revisions may outlast their DaemonSet for a moment.
                let is_leaving = metadata
                    .owner_references
                    .iter()
                    .any(|owner| owner.kind == "DaemonSet" && owner.name == "nodetend");
                !is_leaving && !BUILT_IN.contains(&(&resource.name, &metadata.name))
            };
            if let Some(stranger) = objects.items.iter().find(is_strange) {
                return Ok(Some(format!("the {} {}", resource.kind, stranger.metadata.name)));
            }
        }
    }
    Ok(None)
}
