//! Asks whether a certificate is revoked, and judges the reply (OCSP, RFC 6960).
//!
//! NVIDIA withdraws firmware by revoking the signer of its RIM. A request has no nonce, so that a
//! reply can be kept and shown to others for as long as it lasts, which is a day.

use aws_lc_rs::digest::{self, digest};
use x509_cert::der::asn1::{Null, OctetString};
use x509_cert::der::oid::ObjectIdentifier;
use x509_cert::der::oid::db::rfc5280::ID_KP_OCSP_SIGNING;
use x509_cert::der::oid::db::rfc5912::{ID_SHA_1, ID_SHA_256, ID_SHA_384};
use x509_cert::der::oid::db::rfc6960::ID_PKIX_OCSP_BASIC;
use x509_cert::der::{self, Decode as _, Encode as _};
use x509_cert::ext::pkix::{CrlReason, ExtendedKeyUsage};
use x509_cert::spki::AlgorithmIdentifierOwned;
use x509_ocsp::{
    BasicOcspResponse, CertId, CertStatus, OcspGeneralizedTime, OcspRequest, OcspResponse,
    OcspResponseStatus, Request, SingleResponse, TbsRequest,
};

use crate::evidence::FormatError;
use crate::evidence::x509::{Certificate, OutOfDate, Period, current};
use crate::hardware::Der;

/// In seconds. A reply begins at the moment when it is made, so a slow clock would refuse it.
const CLOCK_ALLOWANCE: u64 = 300;

/// A certificate, with the one that signed it.
pub struct Link {
    issuer: Certificate,
    subject: Certificate,
}

/// A reply whose signature is yet to be checked.
pub struct Reply {
    der: Der,
    parsed: BasicOcspResponse,
    certificates: Vec<Certificate>,
}

/// Why a certificate is not known to be good.
#[derive(Debug, thiserror::Error)]
pub enum NotGood {
    #[error("there is no OCSP reply about {0}")]
    NoReply(String),
    #[error(
        "the OCSP reply about {0} is not signed by its issuer, or by a responder of its issuer's"
    )]
    Signature(String),
    #[error(transparent)]
    Dates(#[from] OutOfDate),
    #[error("the OCSP responder does not know {0}")]
    Unknown(String),
    #[error("the certificate {name} is revoked ({reason:?})")]
    Revoked { name: String, reason: CrlReason },
}

impl Link {
    /// Each link of a chain that starts at its root.
    pub fn along(chain: &[Certificate]) -> Vec<Self> {
        let pairs = chain.iter().cloned().zip(chain.iter().skip(1).cloned());
        pairs.map(|(issuer, subject)| Self { issuer, subject }).collect()
    }

    /// The request, with SHA-384 as NVIDIA's verifiers send it.
    pub fn request(&self) -> Result<Vec<u8>, FormatError> {
        let req_cert = self.id(ID_SHA_384, &digest::SHA384).map_err(malformed)?;
        let request_list = vec![Request { req_cert, single_request_extensions: None }];
        let tbs_request = TbsRequest { request_list, ..TbsRequest::default() };
        OcspRequest { tbs_request, optional_signature: None }.to_der().map_err(malformed)
    }

    /// What `replies` say at the time `at`. A revocation outranks a good word, and that any fault.
    pub fn judge(&self, replies: &[Reply], at: u64) -> Result<(), NotGood> {
        let findings = replies.iter().flat_map(|reply| {
            let entries = reply.parsed.tbs_response_data.responses.iter();
            let entries = entries.filter(|entry| self.is_named_by(&entry.cert_id));
            entries.map(move |entry| self.judge_entry(reply, entry, at))
        });
        let rank = |finding: &Result<(), NotGood>| match finding {
            Err(NotGood::Revoked { .. }) => 0,
            Ok(()) => 1,
            Err(_) => 2,
        };
        findings.min_by_key(rank).unwrap_or_else(|| Err(NotGood::NoReply(self.subject.name())))
    }

    /// Whether `replies` settle the matter, for good or ill.
    pub fn is_settled_by(&self, replies: &[Reply], at: u64) -> bool {
        matches!(self.judge(replies, at), Ok(()) | Err(NotGood::Revoked { .. }))
    }

    fn judge_entry(&self, reply: &Reply, entry: &SingleResponse, at: u64) -> Result<(), NotGood> {
        let name = self.subject.name();
        let delegates = reply.certificates.iter();
        let delegates = delegates.filter(|it| is_responder(it) && self.issuer.signed(it));
        let signer = delegates.chain([&self.issuer]).find(|it| reply.is_signed_by(it));
        let signer = signer.ok_or_else(|| NotGood::Signature(name.clone()))?;

        let seconds = |time: OcspGeneralizedTime| time.0.to_unix_duration().as_secs();
        let period = Period {
            what: format!("the OCSP reply about {name}"),
            from: seconds(entry.this_update).saturating_sub(CLOCK_ALLOWANCE),
            // A reply that names no end is never current.
            until: entry.next_update.map_or(0, seconds),
        };
        current([period, signer.period()], at)?;

        match entry.cert_status {
            CertStatus::Good(_) => Ok(()),
            CertStatus::Unknown(_) => Err(NotGood::Unknown(name)),
            CertStatus::Revoked(info) => {
                let reason = info.revocation_reason.unwrap_or(CrlReason::Unspecified);
                Err(NotGood::Revoked { name, reason })
            }
        }
    }

    fn is_named_by(&self, named: &CertId) -> bool {
        let oid = named.hash_algorithm.oid;
        let algorithm = match oid {
            // OpenSSL's default. The issuer's signature is checked too, so a collision gains nothing.
            ID_SHA_1 => &digest::SHA1_FOR_LEGACY_USE_ONLY,
            ID_SHA_256 => &digest::SHA256,
            ID_SHA_384 => &digest::SHA384,
            _ => return false,
        };
        // An algorithm's parameters are spelt in two ways.
        let hash_algorithm = named.hash_algorithm.clone();
        self.id(oid, algorithm).is_ok_and(|own| CertId { hash_algorithm, ..own } == *named)
    }

    fn id(&self, oid: ObjectIdentifier, hash: &'static digest::Algorithm) -> der::Result<CertId> {
        let hashed = |bytes: &[u8]| OctetString::new(digest(hash, bytes).as_ref());
        let subject = self.subject.fields();
        Ok(CertId {
            hash_algorithm: AlgorithmIdentifierOwned { oid, parameters: Some(Null.into()) },
            issuer_name_hash: hashed(&subject.issuer.to_der()?)?,
            issuer_key_hash: hashed(self.issuer.key())?,
            serial_number: subject.serial_number.clone(),
        })
    }
}

impl Reply {
    pub fn parse(bytes: &[u8]) -> Result<Self, FormatError> {
        let reply = OcspResponse::from_der(bytes).map_err(malformed)?;
        let status = reply.response_status;
        if status != OcspResponseStatus::Successful {
            return Err(FormatError::Ocsp(format!("the responder says {status:?}")));
        }
        let body = reply.response_bytes.filter(|it| it.response_type == ID_PKIX_OCSP_BASIC);
        let body = body.ok_or(FormatError::Document("the OCSP reply"))?;
        let der = Der(body.response.into_bytes());
        let parsed = BasicOcspResponse::from_der(&der.0).map_err(malformed)?;
        let certificates = parsed.certs.iter().flatten().map(|it| it.to_der().map(Der));
        let certificates = certificates.collect::<Result<Vec<_>, _>>().map_err(malformed)?;
        Ok(Self { certificates: Certificate::parse_all(&certificates)?, der, parsed })
    }

    /// A reply proves itself, so one that cannot be read is as good as none.
    pub fn readable(replies: &[Der]) -> Vec<Self> {
        replies.iter().filter_map(|reply| Self::parse(&reply.0).ok()).collect()
    }

    fn is_signed_by(&self, signer: &Certificate) -> bool {
        signer.made(&self.parsed.signature, [&self.parsed.signature_algorithm; 2], &self.der)
    }
}

/// Whether its issuer lets it sign OCSP replies.
pub fn is_responder(certificate: &Certificate) -> bool {
    let usage = certificate.fields().get::<ExtendedKeyUsage>();
    matches!(usage, Ok(Some((_, usage))) if usage.0.contains(&ID_KP_OCSP_SIGNING))
}

fn malformed(error: der::Error) -> FormatError {
    FormatError::Ocsp(error.to_string())
}
