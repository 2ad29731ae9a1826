//! Asks AMD's secure processor for reports, in encrypted messages that the host carries.
//!
//! The sequence number is the AES-GCM nonce, so it must never cover two plaintexts. A request is
//! therefore sealed once, and is sent unchanged until it is answered. If it never can be, the VM
//! stops, since no client could verify it again.

use std::cell::{Cell, RefCell};

use anchorite_machine::Report;
use graviola::aead::AesGcm;
use zeroize::Zeroize;

use super::ghcb::{self, Field};
use crate::console;
use crate::evidence::Attester;
use crate::paging::PAGE;
use crate::platform::word;
use crate::pool::{Pool, Shared};
use crate::single::Single;

/// Moves VMPCK0 out of the secrets page. It is missing if something runs beneath this kernel.
///
/// # Safety
/// `secrets` must be that page.
pub unsafe fn take_key(secrets: *mut u8) -> bool {
    // SAFETY: the four keys start at 0x20, and the count of VMPCK0's messages follows them.
    let (keys, sent) = unsafe {
        (&mut *secrets.add(0x20).cast::<[[u8; 32]; 4]>(), secrets.add(0xA0).cast::<u32>().read())
    };
    let present = keys[0] != [0; 32];
    *KEY.borrow_mut() = keys[0];
    keys.zeroize();
    SEQUENCE.set(u64::from(sent) + 1);
    present
}

pub struct Channel {
    request: Shared,
    response: Shared,
    /// Given up if the host's certificates do not fit.
    certificates: Option<Shared>,
    /// The request that the current sequence number belongs to.
    unanswered: Option<Sealed>,
    /// How often that request has failed.
    failures: u32,
}

impl Channel {
    pub fn new(pool: &Pool) -> Self {
        Self {
            request: pool.pages(1),
            response: pool.pages(1),
            certificates: Some(pool.pages(CERTIFICATE_PAGES)),
            unanswered: None,
            failures: 0,
        }
    }

    /// Sends a request, and returns the reply's payload unless it must be sent again. An error is final.
    fn exchange(&mut self, sealed: &Sealed) -> Result<Option<Vec<u8>>, &'static str> {
        const PLAIN: u64 = 0x8000_0011;
        const EXTENDED: u64 = 0x8000_0012;
        const TOO_SMALL: u64 = 1 << 32;
        const THROTTLED: u64 = 2 << 32;
        self.request.write(0, &sealed.message);
        self.response.write(0, &[0; HEADER]);
        let pages = [self.request.physical(), self.response.physical()];
        let reply = match self.certificates {
            Some(table) => {
                table.write(0, &[0; TABLE_ENTRY]);
                let place =
                    [(Field::Rax, table.physical()), (Field::Rbx, CERTIFICATE_PAGES as u64)];
                ghcb::call(EXTENDED, pages, &place)
            }
            None => ghcb::call(PLAIN, pages, &[]),
        };
        match reply.map(|reply| reply.error()) {
            Some(0) => open(self.response.to_vec()).map(Some),
            Some(THROTTLED) => Ok(None),
            Some(TOO_SMALL) if self.certificates.take().is_some() => self.exchange(sealed),
            // There is no telling whether the sequence number was used, but the same bytes give nothing away.
            _ if self.failures < RETRIES => {
                self.failures += 1;
                Ok(None)
            }
            _ => Err("the host or the secure processor keeps refusing a report"),
        }
    }
}

impl Attester for Channel {
    fn advance(&mut self, data: &[u8; 64]) -> Result<Option<Report>, &'static str> {
        loop {
            let sealed = self.unanswered.take().unwrap_or_else(|| seal(data));
            let Some(payload) = self.exchange(&sealed).unwrap_or_else(|reason| give_up(reason))
            else {
                self.unanswered = Some(sealed);
                return Ok(None);
            };
            SEQUENCE.set(SEQUENCE.get() + 2);
            self.failures = 0;
            if sealed.data == *data {
                let signed = report_in(&payload).ok_or("the secure processor made no report")?;
                let support = self.certificates.and_then(|table| trim_table(table.to_vec()));
                return Ok(Some(Report { signed, support: support.unwrap_or_default() }));
            }
        }
    }
}

/// With the pauses between them, these take about a second.
const RETRIES: u32 = 40;
/// As many as Linux offers a host.
const CERTIFICATE_PAGES: usize = 4;
const TABLE_ENTRY: usize = 24;

// A message, as in the chapter on guest messages of the SEV-SNP firmware ABI.
const TAG: usize = 16;
const NUMBER: usize = 0x20;
const AUTHENTICATED: usize = 0x30;
const PAYLOAD_SIZE: usize = 0x36;
const HEADER: usize = 0x60;
const REPORT_REQUEST: u8 = 5;
const REPORT_RESPONSE: u8 = 6;
/// The data, then zeros that ask for VMPL 0 and for the platform's choice of key.
const REQUEST_SIZE: u8 = 0x60;

static KEY: Single<RefCell<[u8; 32]>> = Single(RefCell::new([0; 32]));
/// The number of the request that is unanswered, or of the next one.
static SEQUENCE: Single<Cell<u64>> = Single(Cell::new(0));

struct Sealed {
    data: [u8; 64],
    message: [u8; HEADER + REQUEST_SIZE as usize],
}

fn seal(data: &[u8; 64]) -> Sealed {
    let mut message = [0; _];
    let (header, payload) = message.split_at_mut(HEADER);
    header[NUMBER..][..8].copy_from_slice(&SEQUENCE.get().to_le_bytes());
    header[AUTHENTICATED..PAYLOAD_SIZE].copy_from_slice(&kind(REPORT_REQUEST));
    header[PAYLOAD_SIZE] = REQUEST_SIZE;
    payload[..64].copy_from_slice(data);
    let mut tag = [0; TAG];
    cipher().encrypt(&nonce(SEQUENCE.get()), &header[AUTHENTICATED..], payload, &mut tag);
    header[..TAG].copy_from_slice(&tag);
    Sealed { data: *data, message }
}

/// The payload of the reply to the current request, from a private copy of its page.
fn open(mut page: Vec<u8>) -> Result<Vec<u8>, &'static str> {
    const FORGED: &str = "the host altered the secure processor's reply";
    let number = SEQUENCE.get() + 1;
    let (header, rest) = page.split_at_mut(HEADER);
    let size = u16::from_le_bytes([header[PAYLOAD_SIZE], header[PAYLOAD_SIZE + 1]]);
    let payload = rest.get_mut(..size.into()).ok_or(FORGED)?;
    let genuine = header[NUMBER..][..8] == number.to_le_bytes()
        && header[AUTHENTICATED..PAYLOAD_SIZE] == kind(REPORT_RESPONSE)
        && cipher()
            .decrypt(&nonce(number), &header[AUTHENTICATED..], payload, &header[..TAG])
            .is_ok();
    if genuine { Ok(payload.to_vec()) } else { Err(FORGED) }
}

/// AES-256-GCM, header version 1, the header's size, the message's type, and its version.
fn kind(message_type: u8) -> [u8; 6] {
    [1, 1, 0x60, 0, message_type, 1]
}

fn cipher() -> AesGcm {
    AesGcm::new(&*KEY.borrow())
}

fn give_up(reason: &str) -> ! {
    KEY.borrow_mut().zeroize();
    console::stop(reason)
}

fn nonce(number: u64) -> [u8; 12] {
    let mut nonce = [0; 12];
    nonce[..8].copy_from_slice(&number.to_le_bytes());
    nonce
}

/// The payload is a status, a size, padding and the report.
fn report_in(payload: &[u8]) -> Option<Vec<u8>> {
    let (status, size) = (word(payload, 0)?, word(payload, 4)?);
    Some(payload.get(32..32 + size).filter(|_| status == 0)?.to_vec())
}

/// Cuts the host's certificate table off after its last certificate, unless it is empty or unsound.
fn trim_table(mut table: Vec<u8>) -> Option<Vec<u8>> {
    let entries = table.chunks_exact(TABLE_ENTRY).take_while(|entry| *entry != [0; TABLE_ENTRY]);
    let end = entries.filter_map(|entry| Some(word(entry, 16)? + word(entry, 20)?)).max()?;
    table.truncate(end);
    (end <= CERTIFICATE_PAGES * PAGE).then_some(table)
}
