//! A line of a log that someone has saved with dmesg or journalctl, or has copied from a syslog file.

use super::journal_json;
use crate::model::rules::Log;

/// The line as the agent would get it from `log`. `None` if it shows that it is another program's.
pub fn message(line: &str, log: &Log) -> Option<String> {
    let wanted = match log {
        Log::File(_) => return Some(line.into()),
        Log::Kernel => Some("kernel"),
        Log::Journal(filter) => filter.identifier.as_deref(),
    };
    let entry = journal_json::entry(line.as_bytes());
    let (identifier, message) = match &entry {
        Some(entry) => (Some(entry.identifier.as_str()), entry.message.as_str()),
        None => syslog(line).map_or((None, line), |(identifier, message)| (Some(identifier), message)),
    };
    if identifier.zip(wanted).is_some_and(|(found, wanted)| found != wanted) {
        return None;
    }
    Some(match log {
        Log::Kernel => without_kernel_prefix(message).trim().into(),
        _ => message.trim().into(),
    })
}

/// `Jan  2 15:04:05 host name[7]: message`, or the same with an ISO time.
fn syslog(line: &str) -> Option<(&str, &str)> {
    let (head, message) = line.split_once(": ")?;
    let is_time = |word: &str| word.starts_with(|first: char| first.is_ascii_digit()) && word.matches(':').count() >= 2;
    match head.split_whitespace().collect::<Vec<_>>()[..] {
        [_, _, time, _, name] | [time, _, name] if is_time(time) => Some((name.split('[').next()?, message)),
        _ => None,
    }
}

/// dmesg's `[  12.345678] ` or `[Mon Jan  2 15:04:05 2006] `, or the `6,120,12345678,-;` of /dev/kmsg.
fn without_kernel_prefix(line: &str) -> &str {
    let ends_with_digit = |text: &str| text.ends_with(|last: char| last.is_ascii_digit());
    if let Some((time, message)) = line.strip_prefix('[').and_then(|rest| rest.split_once("] "))
        && ends_with_digit(time)
        && time.contains(['.', ':'])
    {
        // A kernel can add the thread or processor that wrote it, as `[  T123] `.
        let caller = message.strip_prefix('[').and_then(|rest| rest.split_once("] "));
        let caller = caller.filter(|(id, _)| id.trim_start().starts_with(['T', 'C']) && ends_with_digit(id));
        return caller.map_or(message, |(_, message)| message);
    }
    match line.split_once(';') {
        Some((head, message)) if head.contains(',') && head.split(',').take(3).all(ends_with_digit) => message,
        _ => line,
    }
}
