//! Certificates and revocation lists: their names, dates and signatures.

use anchorite_wire::text::quoted;
use aws_lc_rs::signature::{
    ECDSA_P256_SHA256_ASN1, ECDSA_P384_SHA384_ASN1, RSA_PSS_2048_8192_SHA256,
    RSA_PSS_2048_8192_SHA384, UnparsedPublicKey, VerificationAlgorithm,
};
use x509_cert::crl::CertificateList;
use x509_cert::der::asn1::{AnyRef, BitString};
use x509_cert::der::oid::ObjectIdentifier;
use x509_cert::der::{Decode as _, Reader as _, SliceReader, TagMode, TagNumber};
use x509_cert::ext::pkix::{BasicConstraints, KeyUsage};
use x509_cert::name::Name;
use x509_cert::spki::AlgorithmIdentifierOwned;

use crate::evidence::format::FormatError;
use crate::hardware::Der;

/// More than a report's chain for every generation at once.
const MAX_CERTIFICATES: usize = 16;

const COMMON_NAME: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.4.3");
const EC_KEY: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.10045.2.1");
const RSA_PSS: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.1.10");
const ECDSA_SHA256: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.10045.4.3.2");
const ECDSA_SHA384: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.10045.4.3.3");
const SHA256: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.16.840.1.101.3.4.2.1");

#[derive(Clone)]
pub struct Certificate {
    pub der: Der,
    parsed: x509_cert::Certificate,
}

pub struct Crl {
    der: Der,
    parsed: CertificateList,
}

/// When something is valid, in seconds since 1970. Both ends count.
pub struct Period {
    pub what: String,
    pub from: u64,
    pub until: u64,
}

/// A [`Period`] does not include the time of the check.
#[derive(Debug, thiserror::Error)]
pub enum OutOfDate {
    #[error("{what} is not valid before {}, and it is {}", date(*.from), date(*.at))]
    NotYetValid { what: String, from: u64, at: u64 },
    #[error("{what} expired at {}, and it is {}", date(*.until), date(*.at))]
    Expired { what: String, until: u64, at: u64 },
}

/// Checks that all of `periods` include the time `at`, and says until when they do.
pub fn current(periods: impl IntoIterator<Item = Period>, at: u64) -> Result<String, OutOfDate> {
    let mut end = u64::MAX;
    for Period { what, from, until } in periods {
        if at < from {
            return Err(OutOfDate::NotYetValid { what, from, at });
        } else if at > until {
            return Err(OutOfDate::Expired { what, until, at });
        }
        end = end.min(until);
    }
    Ok(format!("certificates and collateral are in date at {}, until {}", date(at), date(end)))
}

impl Certificate {
    pub fn parse(der: &Der) -> Result<Self, FormatError> {
        let parsed = x509_cert::Certificate::from_der(&der.0);
        let parsed = parsed.map_err(|error| FormatError::Certificate(error.to_string()))?;
        Ok(Self { der: der.clone(), parsed })
    }

    pub fn parse_all(ders: &[Der]) -> Result<Vec<Self>, FormatError> {
        if ders.len() > MAX_CERTIFICATES {
            return Err(FormatError::TooManyCertificates(MAX_CERTIFICATES));
        }
        ders.iter().map(Self::parse).collect()
    }

    /// Its common name, quoted.
    pub fn name(&self) -> String {
        common_name(&self.parsed.tbs_certificate.subject)
    }

    /// Its common name, as it is.
    pub fn common_name(&self) -> String {
        unquoted_name(&self.parsed.tbs_certificate.subject)
    }

    pub fn fields(&self) -> &x509_cert::TbsCertificate {
        &self.parsed.tbs_certificate
    }

    pub fn issuer_name(&self) -> String {
        common_name(&self.parsed.tbs_certificate.issuer)
    }

    pub fn serial(&self) -> &[u8] {
        self.parsed.tbs_certificate.serial_number.as_bytes()
    }

    /// What a revocation list knows it by. Its bytes would not do: anyone can respell an ECDSA signature.
    pub fn identity(&self) -> (String, &[u8]) {
        (self.parsed.tbs_certificate.issuer.to_string(), self.serial())
    }

    pub fn key(&self) -> &[u8] {
        self.parsed.tbs_certificate.subject_public_key_info.subject_public_key.raw_bytes()
    }

    pub fn has_ec_key(&self) -> bool {
        self.parsed.tbs_certificate.subject_public_key_info.algorithm.oid == EC_KEY
    }

    pub fn extension(&self, oid: ObjectIdentifier) -> Option<&[u8]> {
        let mut extensions = self.parsed.tbs_certificate.extensions.iter().flatten();
        extensions.find(|it| it.extn_id == oid).map(|it| it.extn_value.as_bytes())
    }

    pub fn period(&self) -> Period {
        let validity = self.parsed.tbs_certificate.validity;
        let [from, until] = [validity.not_before, validity.not_after].map(seconds);
        Period { what: format!("the certificate {}", self.name()), from, until }
    }

    /// Whether `other` names this one as its issuer.
    pub fn is_issuer_of(&self, other: &Self) -> bool {
        self.parsed.tbs_certificate.subject == other.parsed.tbs_certificate.issuer
    }

    /// Whether it claims to be a root.
    pub fn is_self_issued(&self) -> bool {
        self.is_issuer_of(self)
    }

    /// Whether it may sign certificates, with this many more authorities `below` it.
    pub fn may_certify(&self, below: usize) -> bool {
        let fields = &self.parsed.tbs_certificate;
        let (Ok(Some((_, constraints))), Ok(usage)) =
            (fields.get::<BasicConstraints>(), fields.get::<KeyUsage>())
        else {
            return false;
        };
        constraints.ca
            && constraints.path_len_constraint.is_none_or(|most| below <= usize::from(most))
            && usage.is_none_or(|(_, usage)| usage.key_cert_sign())
    }

    /// Whether its key made `signature` on `message`.
    pub fn made_signature(
        &self,
        algorithm: &'static dyn VerificationAlgorithm,
        message: &[u8],
        signature: &[u8],
    ) -> bool {
        UnparsedPublicKey::new(algorithm, self.key()).verify(message, signature).is_ok()
    }

    pub fn signed(&self, other: &Self) -> bool {
        let x509_cert::Certificate { tbs_certificate, signature_algorithm, signature } =
            &other.parsed;
        let algorithms = [&tbs_certificate.signature, signature_algorithm];
        self.is_issuer_of(other) && self.made(signature, algorithms, &other.der)
    }

    pub fn signed_list(&self, crl: &Crl) -> bool {
        let CertificateList { tbs_cert_list, signature_algorithm, signature } = &crl.parsed;
        self.parsed.tbs_certificate.subject == tbs_cert_list.issuer
            && self.made(signature, [&tbs_cert_list.signature, signature_algorithm], &crl.der)
    }

    /// Checks the signed bytes as they came: AMD's older certificates are not canonical DER.
    pub fn made(
        &self,
        signature: &BitString,
        named: [&AlgorithmIdentifierOwned; 2],
        der: &Der,
    ) -> bool {
        let algorithm: &'static dyn VerificationAlgorithm = match named {
            [inner, outer] if inner != outer => return false,
            [inner, _] if pss_hash(inner) == Some(SHA256) => &RSA_PSS_2048_8192_SHA256,
            [inner, _] if inner.oid == RSA_PSS => &RSA_PSS_2048_8192_SHA384,
            [inner, _] if inner.oid == ECDSA_SHA256 => &ECDSA_P256_SHA256_ASN1,
            [inner, _] if inner.oid == ECDSA_SHA384 => &ECDSA_P384_SHA384_ASN1,
            _ => return false,
        };
        let message =
            AnyRef::from_der(&der.0).and_then(|all| SliceReader::new(all.value())?.tlv_bytes());
        let both = message.ok().zip(signature.as_bytes());
        both.is_some_and(|(message, signature)| self.made_signature(algorithm, message, signature))
    }
}

impl Crl {
    pub fn parse(der: &Der) -> Result<Self, FormatError> {
        let parsed = CertificateList::from_der(&der.0);
        let parsed = parsed.map_err(|error| FormatError::Crl(error.to_string()))?;
        Ok(Self { der: der.clone(), parsed })
    }

    /// A list that names no next update is never current.
    pub fn period(&self) -> Period {
        let list = &self.parsed.tbs_cert_list;
        Period {
            what: format!("the revocation list of {}", common_name(&list.issuer)),
            from: seconds(list.this_update),
            until: list.next_update.map_or(0, seconds),
        }
    }

    pub fn revokes(&self, certificate: &Certificate) -> bool {
        let list = &self.parsed.tbs_cert_list;
        let mut revoked = list.revoked_certificates.iter().flatten();
        list.issuer == certificate.parsed.tbs_certificate.issuer
            && revoked.any(|entry| entry.serial_number.as_bytes() == certificate.serial())
    }
}

/// The hash that an RSA-PSS algorithm names, in the first of its parameters.
fn pss_hash(algorithm: &AlgorithmIdentifierOwned) -> Option<ObjectIdentifier> {
    let parameters = algorithm.parameters.as_ref().filter(|_| algorithm.oid == RSA_PSS)?;
    let mut reader = SliceReader::new(parameters.value()).ok()?;
    let hash =
        reader.context_specific::<AlgorithmIdentifierOwned>(TagNumber::N0, TagMode::Explicit);
    Some(hash.ok()??.oid)
}

fn common_name(name: &Name) -> String {
    quoted(&unquoted_name(name))
}

fn unquoted_name(name: &Name) -> String {
    let mut parts = name.0.iter().flat_map(|part| part.0.iter());
    let common = parts.find(|part| part.oid == COMMON_NAME).map(|part| part.value.value());
    String::from_utf8_lossy(common.unwrap_or_default()).into()
}

fn seconds(time: x509_cert::time::Time) -> u64 {
    time.to_unix_duration().as_secs()
}

pub fn date(seconds: u64) -> String {
    let time = i64::try_from(seconds).ok().and_then(|it| jiff::Timestamp::from_second(it).ok());
    time.map_or_else(|| "the end of time".into(), |time| time.to_string())
}
