//! The errors in a volume provisioner's log that name a claim, whatever else they say.

use jiff::Timestamp;

use super::provisioner::fault_in_line;
use crate::model::ClaimError;
use crate::text;

const MOST_CLAIMS: usize = 20;
const MOST_BYTES: usize = 300;
const FAILURE_WORDS: [&str; 7] = ["error", "failed", "unable", "cannot", "denied", "refused", "timed out"];
/// What stands before a claim's name or UID.
const LEADS: [&str; 9] = [
    "claim",
    "pvc",
    "provision",
    "object",
    "key",
    "claimuid",
    "uid",
    "persistentvolumeclaim",
    "for",
];

/// A claim, as one line names it.
#[derive(Default)]
struct Mention {
    claim: Option<String>,
    uid: Option<String>,
}

/// Lines start with a timestamp, on disk and through the API.
pub fn parse(log: &str) -> Vec<ClaimError> {
    let mut errors: Vec<ClaimError> = Vec::new();
    for line in log.lines().filter(|line| fault_in_line(line).is_none()) {
        let Some((at, message)) = split(line) else { continue };
        let mention = mention(message);
        if mention.claim.is_none() && mention.uid.is_none() {
            continue;
        }
        let same = |one: &Option<String>, other: &Option<String>| one.is_some() && one == other;
        // One line with both the name and the UID joins what was logged under each.
        let is_same = |error: &mut ClaimError| same(&error.claim, &mention.claim) || same(&error.uid, &mention.uid);
        // The claim may be called `error-pages`.
        let name = mention.claim.as_deref().and_then(|claim| claim.split_once('/'));
        let lower = name.map_or(message.into(), |(namespace, name)| {
            message
                .replace(&format!("{namespace}/{name}"), "")
                .replace(&format!("\"{name}\""), "")
        });
        let lower = lower.to_lowercase();
        let is_failure = is_error_level(message) || FAILURE_WORDS.iter().any(|word| lower.contains(word));
        if !is_failure {
            if lower.contains("succe") {
                errors.retain_mut(|error| !is_same(error));
            }
            continue;
        }
        let earlier: Vec<_> = errors.extract_if(.., is_same).collect();
        if errors.len() == MOST_CLAIMS {
            errors.remove(0);
        }
        errors.push(ClaimError {
            claim: mention
                .claim
                .or_else(|| earlier.iter().find_map(|error| error.claim.clone())),
            uid: mention
                .uid
                .or_else(|| earlier.iter().find_map(|error| error.uid.clone())),
            message: quote(message),
            first_at: earlier.iter().map(|error| error.first_at).fold(at, Timestamp::min),
            last_at: at,
        });
    }
    errors
}

fn split(line: &str) -> Option<(Timestamp, &str)> {
    let (stamp, rest) = line.split_once(' ')?;
    let on_disk = ["stdout F ", "stderr F ", "stdout P ", "stderr P "];
    let message = on_disk.iter().find_map(|stream| rest.strip_prefix(stream));
    Some((stamp.parse().ok()?, message.unwrap_or(rest)))
}

/// The letter of klog's `E0101 10:00:00.000000`.
fn klog_level(message: &str) -> Option<char> {
    let (level, date) = message.split(' ').next()?.split_at_checked(1)?;
    let is_date = date.len() == 4 && date.bytes().all(|byte| byte.is_ascii_digit());
    level.chars().next().filter(|_| is_date)
}

fn is_error_level(message: &str) -> bool {
    klog_level(message) == Some('E')
}

fn is_name(word: &str) -> bool {
    let plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-.".contains(&byte);
    (1..=253).contains(&word.len()) && word.bytes().all(plain) && !word.starts_with('-')
}

fn is_uid(word: &str) -> bool {
    word.split('-').map(str::len).eq([8, 4, 4, 4, 12]) && is_name(word)
}

fn mention(message: &str) -> Mention {
    let words = message.split(|c: char| c.is_whitespace() || "\"'\\=:,{}()[]".contains(c));
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    let lower = message.to_lowercase();
    let mut mention = Mention::default();
    // A volume is named after its claim too, but an error in deleting it keeps no claim Pending.
    let is_about_claims = ["claim", "pvc", "provision"].iter().any(|word| lower.contains(word));
    if !is_about_claims
        || ["syncing volume", "delete \"", "volumefaileddelete"]
            .iter()
            .any(|word| lower.contains(word))
    {
        return mention;
    }
    for pair in words.windows(2) {
        if !LEADS.contains(&pair[0].to_lowercase().as_str()) {
            continue;
        }
        let is_claim = pair[1]
            .split_once('/')
            .is_some_and(|(namespace, name)| is_name(namespace) && !namespace.contains('.') && is_name(name));
        if is_claim {
            mention.claim.get_or_insert(pair[1].into());
        } else if is_uid(pair[1]) && words.contains(&"Kind") == words.contains(&"PersistentVolumeClaim") {
            mention.uid.get_or_insert(pair[1].into());
        }
    }
    // An Event's reference, or a structured log's.
    for run in words.windows(5) {
        if let ["PersistentVolumeClaim", "Namespace", namespace, "Name", name]
        | ["PVC" | "pvc", "name", name, "namespace", namespace] = *run
            && is_name(namespace)
            && is_name(name)
        {
            mention.claim = Some(format!("{namespace}/{name}"));
        }
    }
    // The volume that is being made for it, perhaps in a path.
    let mut volumes = message
        .match_indices("pvc-")
        .filter_map(|(at, _)| message.get(at + 4..at + 40));
    mention.uid = mention.uid.or(volumes.find(|uid| is_uid(uid)).map(Into::into));
    mention
}

/// Without klog's header or an Event's reference. The cause stands last, so a long line loses its middle.
fn quote(message: &str) -> String {
    let mut words = message;
    if klog_level(words).is_some() {
        words = words.split_once("] ").map_or(words, |(_, rest)| rest);
    }
    words = words
        .split_once("type: 'Warning' reason: ")
        .map_or(words, |(_, rest)| rest);
    let words = text::clean(&text::redact(words));
    if words.len() <= MOST_BYTES {
        return words;
    }
    let end = &words[words.ceil_char_boundary(words.len() - MOST_BYTES * 2 / 3)..];
    format!("{}{end}", text::shorten(&words, MOST_BYTES / 3))
}
