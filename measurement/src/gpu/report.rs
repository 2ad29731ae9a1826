//! Reads a GPU's report: GET_MEASUREMENTS and MEASUREMENTS of SPDM 1.1 (DMTF DSP0274), end to end.

use std::collections::BTreeMap;

use anchorite_wire::fixed::Hex;
use serde::Serialize;

use super::Nonce;
use crate::evidence::FormatError;

/// SPDM 1.1's GET_MEASUREMENTS, for all measurements and with a signature.
const REQUEST: [u8; 4] = [0x11, 0xE0, 0x01, 0xFF];
const RESPONSE: [u8; 2] = [0x11, 0x60];
const DMTF_MEASUREMENT: u8 = 1;
const SIGNATURE_BYTES: usize = 96;

// The fields of the response's opaque data, as NVIDIA's verifiers number them.
const DRIVER_VERSION: u16 = 3;
const VBIOS_VERSION: u16 = 6;
const DECODER_STATUS: u16 = 11;
const CHIP_SKU: u16 = 15;
const PROJECT: u16 = 17;
const PROJECT_SKU: u16 = 18;
const FWID: u16 = 20;
const LAYOUT_VERSION: u16 = 34;
const CHIP: u16 = 35;
const MODE: u16 = 36;

const DECODER_OFF: u8 = 0x55;

/// Its text holds only letters, digits, dots and hyphens, so it is fit for a URL or a file's name.
pub struct Report<'a> {
    pub signed: &'a [u8],
    /// R and S side by side.
    pub signature: &'a [u8],
    pub nonce: Nonce,
    /// By the number of their block, which starts at 1.
    pub measurements: BTreeMap<u8, &'a [u8]>,
    pub driver_version: String,
    pub vbios_version: String,
    /// The project, its SKU and the chip's SKU, as a RIM's id has them.
    pub board: String,
    /// Only Blackwell's newer drivers name it.
    pub chip: Option<String>,
    /// The hash of the firmware that holds the GPU's key. The first drivers leave it out.
    pub fwid: Option<&'a [u8]>,
    pub mode: Option<Mode>,
    /// Whether the first video decoder (NVDEC0) is off.
    pub lacks_decoder: bool,
}

/// How the GPU is given to its VM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Mode {
    /// Alone.
    Spt,
    /// With others, over encrypted links.
    Mpt,
    /// With others and their switches, over links that are not encrypted.
    Ppcie,
}

impl<'a> Report<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, FormatError> {
        let mut rest = Reader(bytes);
        if rest.array().ok() != Some(REQUEST) {
            return Err(malformed("does not start with SPDM 1.1's request for all measurements"));
        }
        let nonce = Hex(rest.array()?);
        let [_slot] = rest.array()?;

        if rest.array()? != RESPONSE {
            return Err(malformed("has no response with measurements after its request"));
        }
        let [_, _, count] = rest.array()?;
        let [low, middle, high] = rest.array()?;
        let length = usize::from(high) << 16 | usize::from(u16::from_le_bytes([low, middle]));
        let measurements = measurements(Reader(rest.take(length)?), count)?;
        let _responder_nonce = rest.take(32)?;
        let opaque = Opaque::parse(Reader(rest.sized()?))?;

        let signed = Reader(bytes).take(bytes.len() - rest.0.len())?;
        let signature = rest.take(SIGNATURE_BYTES)?;
        // The driver returns the report in a buffer of fixed size, which some people save whole.
        if rest.0.iter().any(|byte| *byte != 0) {
            return Err(malformed("has data after its signature"));
        }

        if !matches!(opaque.get(LAYOUT_VERSION), None | Some([0 | 1] | [0 | 1, 0])) {
            return Err(malformed("lays out its opaque data in a version later than 1"));
        }
        let driver_version = opaque.name(DRIVER_VERSION, "driver version")?;
        let board = [
            opaque.name(PROJECT, "project")?,
            opaque.name(PROJECT_SKU, "project SKU")?,
            opaque.name(CHIP_SKU, "chip SKU")?,
        ];
        Ok(Self {
            signed,
            signature,
            nonce,
            measurements,
            driver_version,
            vbios_version: opaque.vbios_version()?,
            board: board.join("_").to_ascii_uppercase(),
            chip: opaque.get(CHIP).map(|_| opaque.name(CHIP, "chip")).transpose()?,
            fwid: opaque.get(FWID),
            mode: opaque.mode(),
            lacks_decoder: matches!(opaque.get(DECODER_STATUS), Some([DECODER_OFF])),
        })
    }
}

fn measurements(mut record: Reader<'_>, count: u8) -> Result<BTreeMap<u8, &[u8]>, FormatError> {
    let mut found = BTreeMap::new();
    for _ in 0..count {
        let [number, specification] = record.array()?;
        let mut block = Reader(record.sized()?);
        let [_kind] = block.array()?;
        let value = block.sized()?;
        if specification != DMTF_MEASUREMENT || !block.0.is_empty() {
            return Err(malformed("has a measurement that is not in DMTF's format"));
        }
        if found.insert(number, value).is_some() {
            return Err(malformed("has two measurements with one number"));
        }
    }
    match record.0.is_empty() {
        true => Ok(found),
        false => Err(malformed("has more measurements than it counts")),
    }
}

/// NVIDIA's own fields, by their number. Each driver adds some, so unknown ones are let be.
struct Opaque<'a>(BTreeMap<u16, &'a [u8]>);

impl<'a> Opaque<'a> {
    fn parse(mut data: Reader<'a>) -> Result<Self, FormatError> {
        let mut fields = BTreeMap::new();
        while !data.0.is_empty() {
            let number = u16::from_le_bytes(data.array()?);
            if fields.insert(number, data.sized()?).is_some() {
                return Err(malformed("repeats a field of its opaque data"));
            }
        }
        Ok(Self(fields))
    }

    fn get(&self, number: u16) -> Option<&'a [u8]> {
        self.0.get(&number).copied()
    }

    fn name(&self, number: u16, what: &'static str) -> Result<String, FormatError> {
        let is_plain = |text: &&str| {
            (1..=32).contains(&text.len())
                && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte))
        };
        let text = self.get(number).and_then(|bytes| str::from_utf8(bytes).ok());
        let text = text.map(|text| text.trim_matches(['\0', ' '])).filter(is_plain);
        text.map(String::from).ok_or(FormatError::GpuField(what))
    }

    fn vbios_version(&self) -> Result<String, FormatError> {
        let Some(&[fourth, third, second, first, fifth, _, _, _]) = self.get(VBIOS_VERSION) else {
            return Err(FormatError::GpuField("VBIOS version"));
        };
        Ok([first, second, third, fourth, fifth].map(|part| format!("{part:02X}")).join("."))
    }

    /// As nvtrust numbers them, and as real reports bear out. NVIDIA's C++ swaps the first two.
    fn mode(&self) -> Option<Mode> {
        match self.get(MODE)? {
            [0, 0] => Some(Mode::Spt),
            [1, 0] => Some(Mode::Mpt),
            [2, 0] => Some(Mode::Ppcie),
            _ => None,
        }
    }
}

/// The bytes that are yet to be read.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn take(&mut self, count: usize) -> Result<&'a [u8], FormatError> {
        self.0.split_off(..count).ok_or(CUT_SHORT)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], FormatError> {
        self.take(N)?.try_into().map_err(|_| CUT_SHORT)
    }

    /// Bytes that follow their 16-bit length.
    fn sized(&mut self) -> Result<&'a [u8], FormatError> {
        let length = u16::from_le_bytes(self.array()?);
        self.take(length.into())
    }
}

const CUT_SHORT: FormatError = malformed("is cut short");

const fn malformed(how: &'static str) -> FormatError {
    FormatError::GpuReport(how)
}
