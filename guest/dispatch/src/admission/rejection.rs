//! Why a policy or one of its tools was refused.
//!
//! Each problem's message is the end of a sentence that [`Rejection`] begins.
#![expect(missing_docs, reason = "each variant's message describes it")]

use anchorite_labels::{BannerError, SchemeError};
use anchorite_sandbox::{ABI, Failure, LoadError};
use anchorite_schema::{SchemaError, Violation};
use anchorite_screen::PolicyError;
use anchorite_wire::effect::{Capability, Effect, Op};
use anchorite_wire::keys::PublicKey;
use anchorite_wire::manifest::{Level, Package};
use anchorite_wire::name::NameError;
use anchorite_wire::text::quoted;

use super::output::OutputProblem;
use crate::compose::PathError;
use crate::grant::GrantProblem;

/// A part of a policy that was refused, and why.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{subject} is refused: {problem}")]
pub struct Rejection {
    /// The part, in words such as `tool "echo"`.
    pub subject: String,
    /// What is wrong with it.
    pub problem: Box<AdmissionProblem>,
}

/// What is wrong with a part of a policy.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AdmissionProblem {
    #[error(transparent)]
    Name(#[from] NameError),
    #[error(transparent)]
    Scheme(#[from] SchemeError),
    #[error(transparent)]
    Label(#[from] BannerError),
    #[error(transparent)]
    Screening(#[from] PolicyError),
    #[error(transparent)]
    Tool(#[from] ToolProblem),
    #[error(transparent)]
    Signature(#[from] SignatureProblem),
    #[error(transparent)]
    Bundle(#[from] BundleProblem),
    #[error(transparent)]
    Destination(#[from] DestinationProblem),
    #[error(transparent)]
    Preapproval(#[from] PreapprovalProblem),
    #[error(transparent)]
    Template(#[from] TemplateProblem),
    #[error(transparent)]
    Lists(#[from] ListsProblem),
    #[error(transparent)]
    Approval(#[from] ApprovalProblem),
    #[error("only a cell's label can name one subject; for a collection or an upstream, use `per`")]
    OneSubject,
    #[error("a family of collections cannot have `per`")]
    PerFamily,
    #[error("it has the same key as \"{other}\"")]
    PrincipalKeyTaken { other: String },
    #[error("the project has no role {}\n  help: declare it under [roles]", quoted(.0))]
    UnknownRole(String),
    #[error("another signer has the same key")]
    SignerKeyTaken,
    #[error("it overlaps \"{other}\", so a name could have two labels")]
    CollectionsOverlap { other: String },
    #[error("size_mib must be from 1 to 4096")]
    CollectionSize,
}

/// What is wrong with a rule on approvals.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ApprovalProblem {
    #[error("the project has no such destination, collection or tool")]
    UnknownTarget,
    #[error("`above` is for payments, and that target neither takes nor makes any")]
    AboveWithoutPay,
    #[error("`people` must be from 1 to {most}")]
    People { most: u32 },
    #[error("the project has no role {}\n  help: declare it under [roles]", quoted(.0))]
    UnknownRole(String),
    #[error("the role {0} may not approve\n  help: add \"approve\" to its `may`")]
    RoleMayNotApprove(String),
    #[error(
        "it needs {people} to approve, and only {eligible} could\n  \
         help: let more principals, or a role, \"approve\""
    )]
    TooFewPeople { people: u32, eligible: usize },
}

/// What is wrong with a tool's manifest, module or cases.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ToolProblem {
    #[error(transparent)]
    Name(#[from] NameError),
    #[error("it is listed twice")]
    ListedTwice,
    #[error("that is the name of a built-in tool")]
    BuiltInName,
    #[error("its description is over {limit} bytes")]
    LongDescription { limit: usize },
    #[error("its schema must have \"type\": \"object\", as MCP requires")]
    SchemaNotAnObject,
    #[error("its schema uses x-mcp-header, which would copy labelled arguments into HTTP headers")]
    SchemaSetsHeaders,
    #[error("the server's name for it must have 1 to {limit} bytes, and no control character")]
    UpstreamName { limit: usize },
    #[error(transparent)]
    ParamHeaders(#[from] anchorite_mcp::ParamHeaderError),
    #[error("its schema is not usable: {0}")]
    Schema(SchemaError),
    #[error("its output schema must have \"type\": \"object\", as MCP requires")]
    OutputSchemaNotAnObject,
    #[error("its output schema is not usable: {0}")]
    OutputSchema(SchemaError),
    #[error("it is for ABI {0}, and this release has ABI {ABI}")]
    Abi(u32),
    #[error(transparent)]
    Module(#[from] LoadError),
    #[error(
        "it imports anchorite.{import}, and its manifest does not declare {capability}\n  \
         help: under [capabilities], add the line \"{capability}\" = [\"TARGET\"]",
        import = .0.import(), capability = .0.capability()
    )]
    UndeclaredImport(Op),
    #[error("it declares {capability} on {target:?}, and the project has no such {kind}")]
    UnknownTarget { capability: Capability, target: String, kind: &'static str },
    #[error("from level tested up it needs at least one of [[cases]] in its manifest")]
    NoCases,
    #[error("its case {} fails: {failure}", quoted(name))]
    CaseFails { name: String, failure: Box<CaseFailure> },
}

/// Why one of a tool's cases failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CaseFailure {
    #[error("it must have either a result or an error")]
    NoExpectation,
    #[error("its arguments break the schema: {0}")]
    Arguments(Violation),
    #[error("the tool printed {}", quoted(&String::from_utf8_lossy(.0)))]
    WrongOutput(Vec<u8>),
    #[error("the tool failed with {}", quoted(&.0.to_string()))]
    WrongFailure(Failure),
    #[error(transparent)]
    Output(OutputProblem),
    #[error("{}, which its manifest does not declare", describe(.0))]
    UndeclaredEffect(Effect),
    #[error("{}, which is not the next of the case's effects", describe(.0))]
    UnexpectedEffect(Effect),
    #[error("the tool never used {} on {target:?}", op.import())]
    MissingEffect { op: Op, target: String },
}

/// What is wrong with a tool's signature, or with what its signer claims.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SignatureProblem {
    #[error("it is not signed, and the flavour is enclaved\n  help: `anchorite tool sign {tool}`")]
    Unsigned { tool: String },
    #[error("its signer {0} is not among the project's signers")]
    UnknownSigner(PublicKey),
    #[error("its signature is not one that \"{signer}\" made")]
    Forged { signer: String },
    #[error(
        "its {part} has changed since it was signed\n  help: `anchorite tool sign {tool}`, if you meant that"
    )]
    Changed { part: &'static str, tool: String },
    #[error("it claims level {claimed}, and \"{signer}\" may vouch for {allowed} at most")]
    LevelTooHigh { claimed: Level, signer: String, allowed: Level },
    #[error("it is unverified, and the flavour is enclaved")]
    Unverified,
    #[error("it claims clearance {claimed}, and its signer is approved for {allowed} only")]
    ClearanceTooHigh { claimed: String, allowed: String },
    #[error("its signer \"{signer}\" has expired")]
    Expired { signer: String },
}

/// What is wrong with a formal tool's evidence.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BundleProblem {
    #[error("it claims level formal, and has no evidence")]
    Missing,
    #[error("its evidence has version {0}, which needs a later release")]
    UnknownVersion(u64),
    #[error("its manifest.attest.json is not its signer's for this tool")]
    NotSigned,
    #[error("its {file} is not what checking the tool again gives")]
    NotReproduced { file: &'static str },
    #[error("its smt.unsat.json has changed since it was signed")]
    SearchReportChanged,
    /// Only the host's commands run the model check, so this holds its finding in words.
    #[error("{finding}")]
    ModelCheckFails { finding: String },
}

/// What is wrong with a destination, an upstream server or a model.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DestinationProblem {
    #[error(transparent)]
    Name(#[from] NameError),
    #[error("its capability must be net.egress, publish or pay")]
    NotOutbound,
    #[error("seconds must be from 1 to 3600")]
    Timeout,
    #[error("it is not the kind of server that {0} reaches")]
    WrongService(Capability),
    #[error("the header {0} is the gateway's to set")]
    ReservedHeader(String),
    #[error("the header {0} is set in two ways")]
    RepeatedHeader(String),
    #[error("the header {0} must be printable ASCII")]
    UnprintableHeader(String),
    #[error("it needs at least one method and one path")]
    NothingAllowed,
    #[error("{} is not one of {}", quoted(method), known.join(", "))]
    UnknownMethod { method: String, known: &'static [&'static str] },
    #[error("the path {} has ? or *; it is a plain prefix", quoted(.0))]
    PathIsAPattern(String),
    #[error("write the path {} as {}", quoted(path), quoted(normal))]
    PathNotNormal { path: String, normal: String },
    #[error("the path {} {problem}", quoted(path))]
    BadPath { path: String, problem: PathError },
    #[error("in its tool {}, {problem}", quoted(name))]
    UpstreamTool { name: String, problem: Box<ToolProblem> },
    #[error("max_tokens_field is max_tokens or max_completion_tokens")]
    MaxTokensField,
    #[error(
        "its fields name one that the gateway must check, such as messages, tools, store or a limit"
    )]
    RepeatedField,
    #[error(
        "it returns {returns}, but {origin} {label}, which could come back in a reply\n  \
         help: raise its `returns` to cover that, or give it `declassifies = true` if its replies never hold such data"
    )]
    Declassifies { returns: String, origin: String, label: String },
}

/// Why an effect cannot be pre-approved.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PreapprovalProblem {
    #[error("the project lists no such tool")]
    UnknownTool,
    #[error("its own table says whether it waits")]
    RemoteTool,
    #[error("{0} is reversible, so a signed tool needs no approval for it")]
    Reversible(Capability),
    #[error("its manifest does not declare {capability} on \"{target}\"")]
    Undeclared { capability: Capability, target: String },
    #[error("{capability} can be pre-approved from level {needed} up, and the tool is {level}")]
    LevelTooLow { capability: Capability, needed: Level, level: Level },
    #[error("pay must have a cap, and nothing else may")]
    Cap,
    #[error("only pay can have a total")]
    TotalWithoutPay,
    #[error("a day's total is one destination's, so the target cannot be a pattern")]
    DayTotalOnAPattern,
}

/// What is wrong with a template.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TemplateProblem {
    #[error("it may have {limit} bindings, of which only one is the `per` of something")]
    Bindings { limit: usize },
    #[error("its clearance may say ALL SUBJECTS if it binds no subject, and otherwise names none")]
    Subjects,
    #[error("its label is above its clearance")]
    StartsAboveClearance,
    #[error("\"{principal}\" may make cells from it, and is not cleared for its clearance")]
    AboveMaker { principal: String },
    #[error("the project has no tool {}", quoted(.0))]
    UnknownTool(String),
    #[error("it has a grant for {}, which is not among its tools", quoted(.0))]
    GrantWithoutTool(String),
    #[error("in its grant for {tool}, {problem}")]
    Grant { tool: String, problem: GrantProblem },
}

/// Why a tool may not write down with arguments from fixed lists.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ListsProblem {
    #[error("the project lists no such tool")]
    UnknownTool,
    #[error(
        "it must declare net.egress on one destination and nothing else, or it could send what it reads"
    )]
    DoesMore,
    #[error("a model, or an upstream with `per`, is sent more than its arguments")]
    SendsMore,
    #[error("it must be at level tested or above, and is {0}")]
    LevelTooLow(Level),
    #[error("it has no argument {}", quoted(.0))]
    UnknownMember(String),
    #[error(
        "the list for {} needs at least one value, and each is under {limit} bytes",
        quoted(member)
    )]
    BadList { member: String, limit: usize },
}

impl Rejection {
    /// Refuses a tool.
    pub fn of_tool(package: &Package, problem: impl Into<AdmissionProblem>) -> Self {
        Self::named("tool", &package.manifest.name, problem)
    }

    /// Refuses the `kind` of thing that has this name.
    pub(super) fn named(kind: &str, name: &str, problem: impl Into<AdmissionProblem>) -> Self {
        Self::new(format!("{kind} {}", quoted(name)), problem)
    }

    pub(super) fn new(subject: impl Into<String>, problem: impl Into<AdmissionProblem>) -> Self {
        Self { subject: subject.into(), problem: Box::new(problem.into()) }
    }
}

fn describe(effect: &Effect) -> String {
    let payload = String::from_utf8_lossy(&effect.payload);
    let [target, key, payload] = [&effect.target, &effect.key, &*payload].map(quoted);
    format!("the tool used {} on {target} with key {key} and payload {payload}", effect.op.import())
}
