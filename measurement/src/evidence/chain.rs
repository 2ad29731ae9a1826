//! Follows a list of certificates from a root that is known by its hash, as most vendors' are.

use anchorite_wire::fixed::hash;

use super::format::FormatError;
use super::x509::{Certificate, Period};
use crate::hardware::Der;

/// A vendor's root, whose certificate comes with whatever is signed under it.
pub struct PinnedRoot {
    /// As in "AWS's root".
    pub whose: &'static str,
    /// The SHA-256 of its DER.
    pub hash: &'static str,
}

/// Certificates of which each may sign, and has signed, the next. Their dates are not yet judged.
pub struct Chain {
    pub leaf: Certificate,
    /// Those above it, starting with the root.
    pub authorities: Vec<Certificate>,
    pub periods: Vec<Period>,
    /// Whose root it starts at, and that root's name.
    pub root: String,
}

#[derive(Debug, thiserror::Error)]
pub enum ChainError {
    #[error(transparent)]
    Format(#[from] FormatError),
    #[error("its certificates do not start at {0}")]
    Root(&'static str),
    #[error("the signature of {issuer} on the certificate {subject} does not hold")]
    Signature { issuer: String, subject: String },
    #[error("the certificate {issuer} may not certify {subject}")]
    NotAnAuthority { issuer: String, subject: String },
}

impl PinnedRoot {
    /// `authorities` start with the root, or with the one that is `given` in its place.
    pub fn follow(
        &self,
        given: Option<&Der>,
        authorities: &[Der],
        leaf: &Der,
    ) -> Result<Chain, ChainError> {
        let whose = if given.is_some() { "the given root" } else { self.whose };
        let is_trusted = |root: &&Certificate| match given {
            Some(given) => root.der == *given,
            None => hash(&[&root.der.0]).to_string() == self.hash,
        };
        let authorities = Certificate::parse_all(authorities)?;
        let root = authorities.first().filter(is_trusted).ok_or(ChainError::Root(whose))?;
        let leaf = Certificate::parse(leaf)?;

        let subjects = authorities.iter().skip(1).chain([&leaf]);
        let authorities_below = (0..authorities.len()).rev();
        for ((issuer, subject), below) in authorities.iter().zip(subjects).zip(authorities_below) {
            let is_signed = issuer.signed(subject);
            if !is_signed || !issuer.may_certify(below) {
                let (issuer, subject) = (issuer.name(), subject.name());
                return Err(match is_signed {
                    true => ChainError::NotAnAuthority { issuer, subject },
                    false => ChainError::Signature { issuer, subject },
                });
            }
        }
        let periods = authorities.iter().chain([&leaf]).map(Certificate::period).collect();
        Ok(Chain { root: format!("{whose} {}", root.name()), leaf, authorities, periods })
    }
}
