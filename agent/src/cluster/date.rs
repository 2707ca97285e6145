//! The API server's clock, from the `Date` of an answer.

use jiff::fmt::rfc2822::DateTimeParser;

use super::Api;
use crate::clock;
use crate::model::{NoVerdict, NodeClock, skipped};

/// The least number of seconds by which this machine's clock is ahead.
pub async fn lead(api: &Api) -> Result<i64, NoVerdict> {
    let asked = clock::now();
    let response = api.response("/version").await?;
    let answered = clock::now();
    let header = response.headers().get(http::header::DATE);
    match header.and_then(|date| DateTimeParser::new().parse_timestamp(date.as_bytes()).ok()) {
        Some(date) => Ok(NodeClock::least_lead(asked, answered, date)),
        None => skipped("the API server's answers have no date"),
    }
}
