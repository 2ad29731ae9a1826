//! What someone who knows the auditor's challenge can put in QR frames.

use std::io::{Read as _, Write as _};
use std::sync::LazyLock;

use anchorite_airgap::{Challenge, Key, Payload, Receiver, Skipped, codes};
use anchorite_audit::query::Query;
use anchorite_wire::fixed::Hex;
use flate2::Compression;
use flate2::read::DeflateDecoder;
use flate2::write::DeflateEncoder;
use hpke::aead::ChaCha20Poly1305;
use hpke::kdf::HkdfSha256;
use hpke::kem::X25519HkdfSha256 as X25519;
use hpke::{Deserializable as _, Kem, OpModeS, Serializable as _};

use crate::input::{joined, parts, text};
use crate::{Target, audit};

pub const TARGETS: &[Target] = &[
    Target { name: "qr-frames", share: 2, run: frames, seeds: transfers, syntax: "ANCHORITE1: \n" },
    Target { name: "qr-payload", share: 3, run: payload, seeds: payloads, syntax: "" },
];

static KEY: LazyLock<Key> = LazyLock::new(|| {
    Key::parse(&format!(r#"{{"version":1,"audit_seed":"{}"}}"#, Hex([1; 32]))).unwrap()
});

/// The parts are a reader's text, and what is under the seals of three frames. Each code is counted once.
fn frames(input: &[u8]) -> Option<()> {
    let [read, plain @ ..] = parts::<4>(input);
    // Pictures are for the libraries that decode them, and none starts as text does.
    let read = text(read)?;
    if let Ok(challenge) = read.parse::<Challenge>() {
        assert_eq!(challenge.to_string().parse(), Ok(challenge));
    }
    let mut all = codes(read.as_bytes()).unwrap();
    all.extend(plain.into_iter().filter(|plain| !plain.is_empty()).map(seal));
    let mut receiver = Receiver::new(&KEY);
    all.iter().for_each(|code| receiver.add(code));
    let Skipped { foreign, sealed, repeated } = receiver.skipped;
    let transfers = receiver.transfers();
    let kept: usize = transfers.iter().map(|transfer| transfer.frames()).sum();
    assert_eq!(kept as u64 + foreign + sealed + repeated, all.len() as u64);
    let payload = transfers.into_iter().next()?.rebuild()?;
    assert!(payload.bytes() <= input.len() && payload.unpack(Vec::new()).is_err());
    Some(())
}

fn seal(plain: &[u8]) -> String {
    let public = <X25519 as Kem>::PublicKey::from_bytes(&KEY.challenge().0.0).unwrap();
    let seal = hpke::single_shot_seal::<ChaCha20Poly1305, HkdfSha256, X25519>;
    let (key, sealed) = seal(&OpModeS::Base, &public, b"anchorite/frame/1", plain, &[]).unwrap();
    format!("ANCHORITE1:{}", base45::encode([&key.to_bytes()[..], &sealed].concat()))
}

fn transfers() -> Vec<Vec<u8>> {
    let frame = |number| [&[1; 16][..], &[0, 0, 0, 7, 0, 0, 0, number], b"four"].concat();
    vec![
        joined(&[b"other\r\nANCHORITE1:00", &frame(0), &frame(5), &frame(9)]),
        joined(&[KEY.challenge().to_string().as_bytes(), &frame(0), &frame(1)]),
    ]
}

/// The input is a payload before deflating. What it unpacks to is packed, and unpacked to the same.
fn payload(input: &[u8]) -> Option<()> {
    let unpacked = |payload: Payload| {
        let mut export = Vec::new();
        payload.unpack(&mut export).map(|()| export)
    };
    let mut deflating = DeflateEncoder::new(Vec::new(), Compression::none());
    deflating.write_all(input).unwrap();
    let export = unpacked(Payload(deflating.finish().unwrap())).ok()?;
    let (packed, _) = Payload::pack(export.as_slice()).ok()?;
    assert_eq!(unpacked(packed).unwrap(), export);
    Some(())
}

fn payloads() -> Vec<Vec<u8>> {
    let whole = Query { nonce: Some(KEY.challenge().0), ..Query::default() };
    let narrow = Query { from: 2, tool: Some("echo".into()), ..whole.clone() };
    let plain = |query| {
        let (payload, mut plain) = (Payload::pack(&*audit::forged(query)).unwrap().0, Vec::new());
        DeflateDecoder::new(&*payload.0).read_to_end(&mut plain).unwrap();
        plain
    };
    [whole, narrow].map(plain).into()
}
