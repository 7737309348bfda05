//! What the container of a HEIC or AVIF file (ISO/IEC 23008-12) says about its primary image.

use std::iter;

use super::hdr::Hdr;
use super::metadata;
use super::raster::Presentation;

const BRANDS: [&[u8]; 12] = [
    b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"avif", b"avis", b"mif1", b"mif2", b"mif3",
    b"msf1",
];
const MAJOR_BRAND_AT: usize = 8;

/// The first bytes of a file are enough.
pub(super) fn is_heif(start: &[u8]) -> bool {
    start
        .get(4..MAJOR_BRAND_AT + 4)
        .and_then(|head| head.strip_prefix(b"ftyp"))
        .is_some_and(|brand| BRANDS.contains(&brand))
}

pub(super) struct Container<'a> {
    file: &'a [u8],
    /// The width and height that libheif decodes, before any crop.
    pub coded_size: (u32, u32),
    /// Those that it gives, once it has cropped and turned the image.
    pub size: (u32, u32),
    /// What libheif leaves to be done.
    pub presentation: Presentation,
    /// Where each other item has its flag for being hidden.
    other_flags: Vec<usize>,
}

impl<'a> Container<'a> {
    /// `None` for a file that is damaged, or that has no primary image.
    pub fn parse(file: &'a [u8]) -> Option<Self> {
        let mut meta = Reader { rest: file, at: 0 }.child(b"meta")?;
        meta.version()?;
        let mut pitm = meta.child(b"pitm")?;
        let id_bytes = if pitm.version()? == 0 { 2 } else { 4 };
        let primary = pitm.number(id_bytes)?;
        let items = items(meta)?;
        let links = links(meta).unwrap_or_default();
        let properties = properties(meta, primary)?;

        let (_, mut ispe) = *properties.iter().find(|(kind, _)| kind == b"ispe")?;
        ispe.version()?;
        let coded_size = (ispe.number(4)? as u32, ispe.number(4)? as u32);
        let mut size = coded_size;
        let mut presentation = Presentation::default();
        for &(kind, mut property) in &properties {
            match &kind {
                b"clap" => size = (property.fraction()?, property.fraction()?),
                b"irot" if property.number(1)? % 2 == 1 => size = (size.1, size.0),
                b"colr" if property.take(4)?.rest == b"nclx" => {
                    presentation.hdr = Hdr::from_codes(property.number(2)? as u16, property.number(2)? as u16)
                }
                _ => {}
            }
        }
        presentation.is_premultiplied =
            links.iter().any(|link| &link.kind == b"prem" && link.from == primary);
        // A phone states its turn twice, and libheif applies the container's. Some encoders copy only the EXIF.
        if !properties.iter().any(|(kind, _)| matches!(kind, b"irot" | b"imir")) {
            let is_exif = |id| items.iter().any(|item| item.id == id && item.kind == b"Exif");
            let mut descriptions = links
                .iter()
                .filter(|link| &link.kind == b"cdsc" && link.to == primary)
                .take(MAX_DESCRIPTIONS);
            let exif = descriptions.find(|link| is_exif(link.from));
            presentation.orientation = exif.and_then(|link| exif_orientation(file, meta, link.from));
        }
        let other_flags = items.iter().filter(|item| item.id != primary).map(|item| item.flags_at).collect();
        Some(Self { file, coded_size, size, presentation, other_flags })
    }

    /// The file with its other images hidden, since libheif's program decodes every one that is not.
    pub fn primary_alone(&self) -> Vec<u8> {
        let mut file = self.file.to_vec();
        self.other_flags.iter().for_each(|&at| file[at] |= 1);
        // Older versions refuse an animation by its brand, though they can decode its primary image.
        if let Some(brand) = file.get_mut(MAJOR_BRAND_AT..MAJOR_BRAND_AT + 4)
            && matches!(&*brand, b"avis" | b"msf1" | b"hevc" | b"hevx")
        {
            brand.copy_from_slice(b"mif1");
        }
        file
    }
}

/// An image has a few, such as its EXIF and its XMP.
const MAX_DESCRIPTIONS: usize = 16;

struct Item<'a> {
    id: u64,
    kind: &'a [u8],
    flags_at: usize,
}

fn items(meta: Reader) -> Option<Vec<Item>> {
    let mut iinf = meta.child(b"iinf")?;
    let count_bytes = if iinf.version()? == 0 { 2 } else { 4 };
    iinf.take(count_bytes)?;
    iinf.children()
        .map(|(_, mut entry)| {
            let flags_at = entry.at + 3;
            let id_bytes = if entry.version()? < 3 { 2 } else { 4 };
            let id = entry.number(id_bytes)?;
            entry.take(2)?;
            Some(Item { id, kind: entry.take(4)?.rest, flags_at })
        })
        .collect()
}

/// A reference from one item to another, or to the first of several.
struct Link {
    kind: [u8; 4],
    from: u64,
    to: u64,
}

fn links(meta: Reader) -> Option<Vec<Link>> {
    let mut iref = meta.child(b"iref")?;
    let id_bytes = if iref.version()? == 0 { 2 } else { 4 };
    let link = |(kind, mut entry): (_, Reader)| {
        let from = entry.number(id_bytes)?;
        entry.take(2)?;
        Some(Link { kind, from, to: entry.number(id_bytes)? })
    };
    Some(iref.children().filter_map(link).collect())
}

/// An item's properties, in the order in which they apply.
fn properties(meta: Reader, item: u64) -> Option<Vec<([u8; 4], Reader)>> {
    let iprp = meta.child(b"iprp")?;
    let all: Vec<_> = iprp.child(b"ipco")?.children().collect();
    for (_, mut ipma) in iprp.children().filter(|(kind, _)| kind == b"ipma") {
        let id_bytes = if ipma.number(1)? == 0 { 2 } else { 4 };
        let index_bytes = 1 + ipma.number(3)? as usize % 2;
        for _ in 0..ipma.number(4)? {
            let id = ipma.number(id_bytes)?;
            let count = ipma.number(1)? as usize;
            let mut indices = ipma.take(count * index_bytes)?;
            if id == item {
                // The top bit marks a property as essential, and the rest counts from 1.
                let indices =
                    iter::from_fn(|| Some(indices.number(index_bytes)? % (1 << (8 * index_bytes - 1))));
                return Some(
                    indices.filter_map(|index| all.get((index as usize).checked_sub(1)?).copied()).collect(),
                );
            }
        }
    }
    None
}

fn exif_orientation(file: &[u8], meta: Reader, item: u64) -> Option<u32> {
    let mut iloc = meta.child(b"iloc")?;
    let version = iloc.version()?;
    let widths = iloc.number(2)? as usize;
    let [offset_bytes, length_bytes, base_bytes, index_bytes] =
        [12, 8, 4, 0].map(|shift| widths >> shift & 15);
    let index_bytes = if version == 0 { 0 } else { index_bytes };
    let id_bytes = if version < 2 { 2 } else { 4 };
    for _ in 0..iloc.number(id_bytes)? {
        let id = iloc.number(id_bytes)?;
        let is_inside_meta = version > 0 && iloc.number(2)? == 1;
        iloc.take(2)?;
        let base = iloc.number(base_bytes)?;
        let count = iloc.number(2)? as usize;
        let mut extents = iloc.take(count * (index_bytes + offset_bytes + length_bytes))?;
        if id == item {
            let mut data = if is_inside_meta { meta.child(b"idat")? } else { Reader { rest: file, at: 0 } };
            extents.take(index_bytes)?;
            data.take(base.checked_add(extents.number(offset_bytes)?)? as usize)?;
            let preamble = data.number(4)?;
            data.take(preamble as usize)?;
            return metadata::exif_orientation(data.rest);
        }
    }
    None
}

/// A part of the file, which is read from its start. Every read is `None` past its end.
#[derive(Clone, Copy)]
struct Reader<'a> {
    rest: &'a [u8],
    /// Where `rest` starts in the file.
    at: usize,
}

impl<'a> Reader<'a> {
    fn take(&mut self, length: usize) -> Option<Self> {
        let taken = Self { rest: self.rest.split_off(..length)?, at: self.at };
        self.at += length;
        Some(taken)
    }

    fn number(&mut self, bytes: usize) -> Option<u64> {
        Some(self.take(bytes)?.rest.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    fn fraction(&mut self) -> Option<u32> {
        let numerator = self.number(4)?;
        let denominator = self.number(4)?;
        (numerator + denominator / 2).checked_div(denominator).map(|rounded| rounded as u32)
    }

    /// Reads a box's version, and steps over its flags.
    fn version(&mut self) -> Option<u64> {
        Some(self.number(4)? >> 24)
    }

    /// The type and the content of each box in it.
    fn children(mut self) -> impl Iterator<Item = ([u8; 4], Self)> + use<'a> {
        iter::from_fn(move || {
            let size = self.number(4)?;
            let kind = *self.take(4)?.rest.first_chunk()?;
            let length = match size {
                0 => self.rest.len() as u64,
                1 => self.number(8)?.checked_sub(16)?,
                _ => size.checked_sub(8)?,
            };
            Some((kind, self.take(length as usize)?))
        })
    }

    fn child(self, kind: &[u8; 4]) -> Option<Self> {
        self.children().find(|(found, _)| found == kind).map(|(_, content)| content)
    }
}
