//! What the kernel and the loader take from an ELF file. Only its headers are read.

use object::elf::{
    DT_NEEDED, DT_NULL, DT_RPATH, DT_RUNPATH, DT_STRTAB, EM_AARCH64, EM_PPC64, EM_RISCV, EM_S390, EM_X86_64, ET_DYN,
    ET_EXEC, FileHeader32, FileHeader64, PT_LOAD,
};
use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::{Endianness, ReadRef};

use crate::model::FlawKind;

/// No path or list of paths in a header has a reason to be longer.
const LONGEST_STRING: u64 = 4096;

#[derive(Debug, Default, PartialEq)]
pub struct Elf {
    pub is_64_bit: bool,
    pub interpreter: Option<String>,
    pub libraries: Vec<String>,
    /// Where it wants those looked for. `$ORIGIN` is not yet replaced.
    pub library_dirs: Vec<String>,
}

pub fn parse<'a>(data: impl ReadRef<'a>) -> Result<Elf, FlawKind> {
    if let Ok(header) = FileHeader64::<Endianness>::parse(data) {
        return read(header, data);
    }
    let header = FileHeader32::<Endianness>::parse(data).map_err(|_| FlawKind::NotAProgram)?;
    read(header, data)
}

fn own_machine() -> Option<object::elf::Machine> {
    match std::env::consts::ARCH {
        "x86_64" => Some(EM_X86_64),
        "aarch64" => Some(EM_AARCH64),
        "powerpc64" => Some(EM_PPC64),
        "riscv64" => Some(EM_RISCV),
        "s390x" => Some(EM_S390),
        _ => None,
    }
}

fn read<'a, Header: FileHeader<Endian = Endianness>>(header: &Header, data: impl ReadRef<'a>) -> Result<Elf, FlawKind> {
    let endian = header.endian().map_err(|_| FlawKind::NotAProgram)?;
    if ![ET_EXEC, ET_DYN].contains(&header.e_type(endian)) {
        return Err(FlawKind::NotAProgram);
    }
    // A 64-bit kernel may run the 32-bit programs of its family.
    if header.is_class_64() && own_machine().is_some_and(|own| own != header.e_machine(endian)) {
        return Err(FlawKind::OtherProcessor);
    }
    let segments = header.program_headers(endian, data).map_err(|_| FlawKind::Truncated)?;
    let length = data.len().map_err(|()| FlawKind::Truncated)?;
    let loaded = || segments.iter().filter(|segment| segment.p_type(endian) == PT_LOAD);
    if loaded().next().is_none() {
        return Err(FlawKind::NotAProgram);
    }
    let mut ranges = loaded().map(|segment| segment.file_range(endian));
    if ranges.any(|(offset, size)| size > 0 && offset.saturating_add(size) > length) {
        return Err(FlawKind::Truncated);
    }

    let mut elf = Elf {
        is_64_bit: header.is_class_64(),
        ..Elf::default()
    };
    let mut entries = Vec::new();
    for segment in segments {
        if let Some(path) = segment.interpreter(endian, data).map_err(|_| FlawKind::NotAProgram)? {
            elf.interpreter = Some(String::from_utf8_lossy(path).into_owned());
        }
        let dynamic = segment.dynamic(endian, data).map_err(|_| FlawKind::NotAProgram)?;
        let pairs = dynamic
            .into_iter()
            .flatten()
            .map(|entry| (entry.tag(endian), entry.val(endian)));
        entries.extend(pairs.take_while(|(tag, _)| *tag != DT_NULL));
    }

    // The strings are named by their address in memory.
    let strings = entries
        .iter()
        .find(|(tag, _)| *tag == DT_STRTAB)
        .and_then(|(_, address)| {
            loaded().find_map(|segment| {
                let (offset, size) = segment.file_range(endian);
                let into = address.checked_sub(segment.p_vaddr(endian).into())?;
                (into < size).then(|| offset + into)
            })
        });
    let string = |index: u64| {
        let start = strings.and_then(|strings| strings.checked_add(index));
        let range = start.map(|start| start..start.saturating_add(LONGEST_STRING).min(length));
        let bytes = range
            .filter(|range| !range.is_empty())
            .and_then(|range| data.read_bytes_at_until(range, 0).ok());
        bytes.map(String::from_utf8_lossy).ok_or(FlawKind::NotAProgram)
    };
    for (tag, value) in entries {
        match tag {
            DT_NEEDED => elf.libraries.push(string(value)?.into_owned()),
            DT_RPATH | DT_RUNPATH => elf.library_dirs.extend(string(value)?.split(':').map(String::from)),
            _ => {}
        }
    }
    Ok(elf)
}
