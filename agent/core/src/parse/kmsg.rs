//! One record of /dev/kmsg, such as `6,339,5140900,-;NET: Registered protocol family 10`.

use std::time::Duration;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Record {
    /// Counts from 0 at each boot.
    pub sequence: u64,
    pub since_boot: Duration,
    /// As in syslog. A program cannot write a record with 0.
    pub facility: u8,
    /// From 0 for an emergency to 7 for debugging.
    pub level: u8,
    /// It can hold line breaks and other control characters.
    pub text: String,
}

impl Record {
    pub fn is_from_kernel(&self) -> bool {
        self.facility == 0
    }
}

/// The lines below the first name a device, and are left out.
pub fn parse(bytes: &[u8]) -> Option<Record> {
    let line = bytes.split(|byte| *byte == b'\n').next()?;
    let (head, text) = line.split_at(line.iter().position(|byte| *byte == b';')?);
    let mut numbers = str::from_utf8(head).ok()?.split(',').map(str::parse::<u64>);
    let mut next = || numbers.next()?.ok();
    let priority = next()?;
    Some(Record {
        sequence: next()?,
        since_boot: Duration::from_micros(next()?),
        facility: u8::try_from(priority >> 3).ok()?,
        level: u8::try_from(priority & 7).ok()?,
        text: unescape(&text[1..]),
    })
}

/// The kernel writes a backslash, and each byte that is not printable ASCII, as `\xNN`.
fn unescape(mut rest: &[u8]) -> String {
    let digit = |byte: u8| char::from(byte).to_digit(16);
    let mut bytes = Vec::with_capacity(rest.len());
    while let [first, after @ ..] = rest {
        if let [b'\\', b'x', high, low, after @ ..] = rest
            && let Some((high, low)) = digit(*high).zip(digit(*low))
        {
            bytes.extend(u8::try_from(high << 4 | low));
            rest = after;
        } else {
            bytes.push(*first);
            rest = after;
        }
    }
    String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}
