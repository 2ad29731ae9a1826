//! Checks an XML signature of the one kind that NVIDIA makes: enveloped, over the whole document.
//!
//! A signature is wrapped by making a reader look at one element while the verifier hashes another.
//! So the document as it came is never read for its meaning: the digest is taken from the very
//! bytes that the key signed, and the caller gets only the very bytes that have that digest.

use aws_lc_rs::signature::ECDSA_P384_SHA384_FIXED;
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;

use super::xml::{Element, Xml};
use crate::digest::sha384;
use crate::evidence::FormatError;
use crate::evidence::x509::Certificate;
use crate::hardware::Der;

const DSIG: &str = "http://www.w3.org/2000/09/xmldsig#";
const C14N: &str = "http://www.w3.org/2006/12/xml-c14n11";
const ENVELOPED: &str = "http://www.w3.org/2000/09/xmldsig#enveloped-signature";
const ECDSA_SHA384: &str = "http://www.w3.org/2001/04/xmldsig-more#ecdsa-sha384";
const SHA384: &str = "http://www.w3.org/2001/04/xmldsig-more#sha384";

/// A document whose signature is yet to be checked.
pub struct SignedXml {
    /// Those that the signature offers, with the signer's first.
    pub certificates: Vec<Der>,
    signature: Vec<u8>,
    signed_info: String,
    digest: Vec<u8>,
    content: String,
}

#[derive(Debug, thiserror::Error)]
pub enum SignatureError {
    #[error("the signature of {0} on it does not hold")]
    Signature(String),
    #[error("it has been changed since it was signed")]
    Digest,
}

impl SignedXml {
    /// The outermost element must have this name.
    pub fn parse(text: &str, namespace: &str, name: &'static str) -> Result<Self, FormatError> {
        let xml = Xml::parse(text)?;
        let signature = xml.top(namespace, name)?.only(DSIG, "Signature")?;
        let signed_info = signature.only(DSIG, "SignedInfo")?.canonical()?;
        let chain = signature.only(DSIG, "KeyInfo")?.only(DSIG, "X509Data")?;
        let certificates = chain.all(DSIG, "X509Certificate").into_iter();
        Ok(Self {
            certificates: certificates.map(|it| binary(it).map(Der)).collect::<Result<_, _>>()?,
            signature: binary(signature.only(DSIG, "SignatureValue")?)?,
            digest: digest_in(&signed_info)?,
            signed_info,
            content: xml.canonical_without(signature)?,
        })
    }

    /// What `signer` signed: the document in canonical form, without its signature.
    pub fn signed_by(self, signer: &Certificate) -> Result<String, SignatureError> {
        let signed = self.signed_info.as_bytes();
        if !signer.made_signature(&ECDSA_P384_SHA384_FIXED, signed, &self.signature) {
            return Err(SignatureError::Signature(signer.name()));
        }
        let is_intact = sha384(&[self.content.as_bytes()]).0[..] == self.digest;
        is_intact.then_some(self.content).ok_or(SignatureError::Digest)
    }
}

fn digest_in(signed_info: &str) -> Result<Vec<u8>, FormatError> {
    let xml = Xml::parse(signed_info)?;
    let info = xml.top(DSIG, "SignedInfo")?;
    let reference = info.only(DSIG, "Reference")?;
    let mut steps = vec![
        info.only(DSIG, "CanonicalizationMethod")?,
        info.only(DSIG, "SignatureMethod")?,
        reference.only(DSIG, "DigestMethod")?,
    ];
    steps.extend(reference.only(DSIG, "Transforms")?.all(DSIG, "Transform"));
    let algorithms = steps.into_iter().map(|step| step.attribute(None, "Algorithm"));
    let is_known = algorithms.eq([C14N, ECDSA_SHA384, SHA384, ENVELOPED, C14N].map(Some));
    if !is_known || reference.attribute(None, "URI") != Some("") {
        return Err(FormatError::XmlSignature);
    }
    binary(reference.only(DSIG, "DigestValue")?)
}

fn binary(element: Element<'_>) -> Result<Vec<u8>, FormatError> {
    let digits = String::from_iter(element.text().split_ascii_whitespace());
    STANDARD.decode(digits).map_err(|_| FormatError::Document("base64 in its signature"))
}
