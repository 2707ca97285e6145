//! Reads the API's lists a page at a time.

use serde::de::DeserializeOwned;

use super::console::show_progress;
use crate::cluster::objects::List;
use crate::cluster::{Api, ApiError};

const PAGE: usize = 500;

/// Hands over each object of a list, holding one page at a time.
pub async fn each<T: DeserializeOwned>(
    api: &Api,
    path: &str,
    what: &str,
    mut take: impl FnMut(T),
) -> Result<(), ApiError> {
    let separator = if path.contains('?') { '&' } else { '?' };
    let mut next = String::new();
    let mut seen = 0;
    loop {
        show_progress(&format!("Reading {what}… {seen}"));
        let page = api
            .get::<List<T>>(&format!("{path}{separator}limit={PAGE}&continue={next}"))
            .await;
        show_progress("");
        let page = page?;
        seen += page.items.len();
        page.items.into_iter().for_each(&mut take);
        if page.metadata.next_page.is_empty() {
            return Ok(());
        }
        next = page.metadata.next_page;
    }
}

pub async fn all<T: DeserializeOwned>(api: &Api, path: &str, what: &str) -> Result<Vec<T>, ApiError> {
    let mut items = Vec::new();
    each(api, path, what, |item| items.push(item)).await?;
    Ok(items)
}

/// The part of a query that picks objects by their labels. An empty selector picks all.
pub fn labelled(selector: &str) -> String {
    let encoded: String = form_urlencoded::byte_serialize(selector.as_bytes()).collect();
    format!("labelSelector={encoded}")
}
