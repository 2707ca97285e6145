//! The header of a bbolt database, in which containerd keeps its images, containers and snapshots.

/// How much of a page has to be read.
pub const HEADER_BYTES: usize = 80;
const MAGIC: u32 = 0xED0C_DAED;
const FORMAT: u32 = 2;

/// One of the two pages at the start of the file. Either is enough to open it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Header {
    /// The higher one is in force.
    pub transaction: u64,
    /// The length of the pages that are in use.
    pub bytes: u64,
}

/// `None` unless the page has a header that is intact.
pub fn header(page: &[u8]) -> Option<Header> {
    let fields = page.get(16..HEADER_BYTES)?;
    let short = |at: usize| Some(u32::from_ne_bytes(*fields[at..].first_chunk()?));
    let long = |at: usize| Some(u64::from_ne_bytes(*fields[at..].first_chunk()?));
    if short(0)? != MAGIC || short(4)? != FORMAT || long(56)? != checksum(&fields[..56]) {
        return None;
    }
    Some(Header {
        transaction: long(48)?,
        bytes: long(40)?.saturating_mul(short(8)?.into()),
    })
}

/// FNV-1a, with 64 bits.
pub fn checksum(bytes: &[u8]) -> u64 {
    let step = |sum: u64, byte: &u8| (sum ^ u64::from(*byte)).wrapping_mul(0x0100_0000_01b3);
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, step)
}
