//! Reads API lists with memory that does not grow with the size of the response.
//!
//! Requests are paginated, but the API server's watch cache may ignore `limit`. So each response is also parsed one
//! item at a time, as it arrives.

use std::pin::pin;
use std::time::Duration;

use futures::AsyncBufReadExt;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::objects::{List, Metadata};
use super::{Api, ApiError};
use crate::text;

/// Above the 12,500 finished pods that kube-controller-manager keeps in a whole cluster by default.
pub const MAX_ITEMS: usize = 15_000;
const PAGE_SIZE: usize = 500;
/// The API server accepts request bodies of up to 3 MiB.
const MAX_ITEM_BYTES: usize = 6 << 20;
/// The API server's default `--request-timeout`.
const BODY_TIMEOUT: Duration = Duration::from_mins(1);

#[derive(Clone, Copy, PartialEq)]
pub enum Consistency {
    /// From the API server's watch cache, which may be stale.
    Cached,
    MostRecent,
}

pub struct Listing<T> {
    pub items: Vec<T>,
    pub resource_version: String,
}

/// Lists `path`, and keeps what `convert` returns for each object. More than `MAX_ITEMS` kept items are an error.
pub async fn fetch_list<Object: DeserializeOwned, T>(
    api: &Api,
    path: &str,
    consistency: Consistency,
    mut convert: impl FnMut(Object) -> Option<T>,
) -> Result<Listing<T>, ApiError> {
    let separator = if path.contains('?') { '&' } else { '?' };
    let mut page_parameter = match consistency {
        Consistency::Cached => "&resourceVersion=0".to_owned(),
        Consistency::MostRecent => String::new(),
    };
    let mut items = Vec::new();
    loop {
        let keep_item = |json: &[u8]| {
            items.extend(convert(parse_json(json)?));
            check_item_count(items.len(), path)
        };
        let page_path = format!("{path}{separator}limit={PAGE_SIZE}{page_parameter}");
        let metadata = read_page(api, &page_path, keep_item).await?;
        if metadata.next_page.is_empty() {
            items.shrink_to_fit();
            return Ok(Listing {
                items,
                resource_version: metadata.resource_version,
            });
        }
        let token: String = form_urlencoded::byte_serialize(metadata.next_page.as_bytes()).collect();
        page_parameter = format!("&continue={token}");
    }
}

/// Fails if `item_count` objects of the list at `path` exceed `MAX_ITEMS`.
pub(super) fn check_item_count(item_count: usize, path: &str) -> Result<(), ApiError> {
    if item_count <= MAX_ITEMS {
        return Ok(());
    }
    let resource = path.split('?').next().unwrap_or_default();
    Err(ApiError::TooLarge(format!(
        "the list of {} exceeds the limit of {MAX_ITEMS} objects",
        resource.rsplit('/').next().unwrap_or_default()
    )))
}

async fn read_page(
    api: &Api,
    path: &str,
    mut visit_item: impl FnMut(&[u8]) -> Result<(), ApiError>,
) -> Result<Metadata, ApiError> {
    let mut body = pin!(api.open_stream(path).await?);
    let mut splitter = ItemSplitter::default();
    let read_body = async {
        loop {
            let chunk = body.fill_buf().await;
            let chunk = chunk.map_err(|error| ApiError::Unreachable(text::error_chain(&error)))?;
            if chunk.is_empty() {
                return Ok::<_, ApiError>(());
            }
            splitter.push_chunk(chunk, &mut visit_item)?;
            let length = chunk.len();
            body.consume_unpin(length);
        }
    };
    tokio::time::timeout(BODY_TIMEOUT, read_body).await.map_err(|_| {
        ApiError::Unreachable(format!(
            "reading a list timed out after {}",
            text::duration(BODY_TIMEOUT)
        ))
    })??;
    // This fails for a truncated response, whose envelope is not closed.
    Ok(parse_json::<List<IgnoredAny>>(&splitter.envelope)?.metadata)
}

fn parse_json<T: DeserializeOwned>(json: &[u8]) -> Result<T, ApiError> {
    Ok(serde_json::from_slice(json).map_err(kube::Error::SerdeError)?)
}

/// Separates the elements of a list's `items` array from the rest of its JSON. `serde_json` validates both parts; it
/// cannot do the splitting, because it has no parser that can be suspended between two chunks.
#[derive(Default)]
struct ItemSplitter {
    /// The list with an empty `items` array.
    envelope: Vec<u8>,
    item: Vec<u8>,
    depth: usize,
    is_in_items: bool,
    is_in_string: bool,
    is_escaped: bool,
}

impl ItemSplitter {
    /// The nesting depth between the elements of `items`, which is the only array at the top level of a list.
    const ITEMS_DEPTH: usize = 2;

    fn push_chunk(
        &mut self,
        chunk: &[u8],
        visit_item: &mut impl FnMut(&[u8]) -> Result<(), ApiError>,
    ) -> Result<(), ApiError> {
        for &byte in chunk {
            let is_structural = !self.is_in_string;
            self.track_nesting(byte);
            if !self.is_in_items {
                self.envelope.push(byte);
                self.is_in_items = is_structural && byte == b'[' && self.depth == Self::ITEMS_DEPTH;
            } else if self.depth < Self::ITEMS_DEPTH {
                self.envelope.push(byte);
                self.is_in_items = false;
                self.flush_item(visit_item)?;
            } else if is_structural && byte == b',' && self.depth == Self::ITEMS_DEPTH {
                self.flush_item(visit_item)?;
            } else {
                self.item.push(byte);
            }
            if self.item.len().max(self.envelope.len()) > MAX_ITEM_BYTES {
                return Err(ApiError::TooLarge(format!(
                    "an object in a list exceeds the limit of {} MiB",
                    MAX_ITEM_BYTES >> 20
                )));
            }
        }
        Ok(())
    }

    fn track_nesting(&mut self, byte: u8) {
        match byte {
            _ if self.is_escaped => self.is_escaped = false,
            b'"' => self.is_in_string = !self.is_in_string,
            _ if self.is_in_string => self.is_escaped = byte == b'\\',
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
    }

    fn flush_item(&mut self, visit_item: &mut impl FnMut(&[u8]) -> Result<(), ApiError>) -> Result<(), ApiError> {
        if !self.item.trim_ascii().is_empty() {
            visit_item(&self.item)?;
        }
        self.item.clear();
        Ok(())
    }
}
