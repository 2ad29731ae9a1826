//! Why a report, a certificate, collateral or an event log cannot be read.

use anchorite_wire::text::quoted;

/// Input that is not in the form that its specification gives. No signature has been judged.
///
/// A `String` in it is another library's own message, which is kept as text so that this can be cloned.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FormatError {
    #[error("it is not {0}, either raw or as hex or base64 in UTF-8")]
    NotBinary(&'static str),
    #[error("it has over {0} bytes")]
    TooLong(usize),
    #[error("{field}: {cause}")]
    InField { field: &'static str, cause: Box<FormatError> },

    #[error("its PEM is malformed ({0})")]
    Pem(String),
    #[error("it holds no {0} in PEM or DER")]
    NoObject(&'static str),
    #[error("a certificate is malformed ({0})")]
    Certificate(String),
    #[error("there are over {0} certificates")]
    TooManyCertificates(usize),
    #[error("it holds {0} self-signed roots, not one")]
    NotOneRoot(usize),
    #[error("a revocation list is malformed ({0})")]
    Crl(String),
    #[error("it holds {0} revocation lists, not one")]
    NotOneCrl(usize),

    #[error("an SEV-SNP report has {expected} bytes, and this has {found}")]
    ShortReport { expected: usize, found: usize },
    #[error("the report has version {0}, and only 2 to 6 are known")]
    ReportVersion(u32),
    #[error("the report has version 6, from a chip that is no Milan, Genoa or Turin")]
    ReportOfUnknownChip,
    #[error("the host masks the chip's key, so the report has no signature")]
    UnsignedReport,
    #[error("the report names signing key {0}, which is neither a VCEK nor a VLEK")]
    SigningKey(u32),
    #[error("the report names the unknown signature algorithm {0}")]
    SignatureAlgorithm(u32),
    #[error("the {key} is for the unknown product {}", quoted(.product))]
    Product { key: &'static str, product: String },
    #[error("a {0} signs the report, and there is no certificate for one")]
    NoKeyCertificate(&'static str),
    #[error("an entry of the certificate table lies outside it")]
    TableEntry,

    #[error("the TDX quote is cut short, at {0} bytes")]
    ShortQuote(usize),
    #[error("the quote has version {0}, and only 4 and 5 are known")]
    QuoteVersion(u16),
    #[error("the quote is for TEE type {0:#x}, not for TDX")]
    QuoteOfOtherTee(u32),
    #[error("the quote's body is for SGX, not for TDX")]
    SgxQuote,
    #[error("the quote is malformed ({0})")]
    Quote(String),
    #[error(
        "the quote carries no platform certificate (PCK); the host's quoting service must supply one"
    )]
    NoPckChain,
    #[error("the quote's chain is unreadable: {0}")]
    PckChain(Box<FormatError>),
    #[error("the quote's chain has no well-formed platform certificate (PCK)")]
    NoPck,

    #[error("it is not an attestation document: {0}")]
    Cbor(String),
    #[error("it is not an attestation document, which is a COSE_Sign1")]
    NotSign1,
    #[error("the document's headers say more or other than that ES384 signs it")]
    CoseHeader,
    #[error("the document has no PCR{0} of SHA-384")]
    NoPcr(u8),

    #[error("the GPU's report {0}")]
    GpuReport(&'static str),
    #[error("the report has no well-formed {0}, as a GPU's would")]
    GpuField(&'static str),
    #[error("its JSON is malformed ({0})")]
    Json(String),
    #[error("it has no text in the field \"{0}\"")]
    NoField(&'static str),
    #[error("it holds no GPU's evidence, which is an object with \"evidence\" and \"certificate\"")]
    NoGpu,
    #[error("it holds the evidence of over {0} GPUs")]
    TooManyGpus(usize),
    #[error("its XML is malformed ({})", quoted(.0))]
    Xml(String),
    #[error("its XML has over {most} {what}")]
    TooMuchXml { what: &'static str, most: usize },
    #[error("it has {found} elements {name} where one belongs")]
    NotOneElement { name: &'static str, found: usize },
    #[error("its signature is not ECDSA with SHA-384 over the whole document in C14N 1.1")]
    XmlSignature,
    #[error("an attribute \"{0}\" is missing, malformed or repeated")]
    RimAttribute(&'static str),
    #[error("it gives no active measurement")]
    EmptyRim,
    #[error("it is not a usable OCSP reply ({0})")]
    Ocsp(String),

    #[error("it is not a launch endorsement in protobuf")]
    NotAnEndorsement,
    #[error("the firmware's file is not the one that the endorsement names")]
    OtherFirmwareFile,
    #[error("the firmware's file has no TDX metadata that names a variable store")]
    NoVariableStore,

    #[error("it is not TDX collateral: {0}")]
    CollateralJson(String),
    #[error("its signature is not hex")]
    SignatureNotHex,
    #[error("{0} is malformed")]
    Document(&'static str),
    #[error("{0} has a malformed date")]
    DocumentDate(&'static str),
    #[error("{0}")]
    DocumentJson(String),
    #[error("it has no {0} header")]
    NoHeader(&'static str),

    #[error("it is not an event log with SHA-384 digests")]
    NotAnEventLog,
    #[error("it is not a list of events: {0}")]
    EventListJson(String),
    #[error("event {0} of the event log is malformed or cut short")]
    Event(usize),
    #[error("event {0} of the event log has no SHA-384 digest")]
    EventWithoutDigest(usize),
    #[error("event {0} of the event log names no RTMR")]
    EventWithoutRegister(usize),
}
