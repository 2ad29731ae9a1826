//! The ways in which effects and admissions can disagree.

/// How a record contradicts those before it. Its text continues "record 7 ...".
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Mismatch {
    #[error("goes on although an earlier boot's request, record {0}, has no outcome")]
    NoOutcomeAtBoot(u64),
    #[error("commits {writes} writes, and its call has staged {staged}")]
    WrongCommit { writes: u64, staged: u64 },
    #[error("makes a cell that exists")]
    CellExists,
    #[error("changes a cell that has ended, or was never made")]
    StatusOfNoCell,
    #[error("is a call of a cell that was never made")]
    CallOfNoCell,
    #[error("lets a cell act that is not active")]
    InactiveCell,
    #[error("is an effect of a call that has ended")]
    EffectAfterEnd,
    #[error("is an effect of a call whose request has no outcome")]
    EffectBeforeOutcome,
    #[error("is not the effect that its call waited with")]
    OtherEffectThanWaited,
    #[error("admits an effect that was not approved")]
    NotApproved,
    #[error("waits with no intent")]
    WaitWithoutIntent,
    #[error("has a verdict that its operation cannot have")]
    ImpossibleVerdict,
    #[error("admits a request with no intent")]
    RequestWithoutIntent,
    #[error("admits an intent a second time")]
    IntentRepeated,
    #[error("decides on an effect that is not waiting")]
    DecisionWithoutWait,
    #[error("decides on another effect than the one that waits")]
    DecisionOnOtherEffect,
    #[error("decides on an effect a second time")]
    DecisionRepeated,
    #[error("asks for a quorum on an effect that is not waiting")]
    QuorumWithoutWait,
    #[error("changes the quorum of an effect that waits")]
    QuorumChanged,
    #[error("drops an effect that did not wait when a boot ended")]
    DroppedWithoutWait,
    #[error("ends a call, and says nothing of the effect with which it waited when a boot ended")]
    EndBeforeDrop,
    #[error("is the outcome of no admitted request")]
    OutcomeWithoutRequest,
    #[error("knows the outcome of an earlier boot's request")]
    OutcomeAcrossBoots,
    #[error("counts tokens for no request, or out of turn")]
    TokensOutOfTurn,
    #[error("runs a call again that has ended")]
    RerunAfterEnd,
    #[error("runs a call again that has acted")]
    RerunAfterActing,
    #[error("runs a call again whose effect still waits")]
    RerunWhileWaiting,
    #[error("is a call that no admitted effect started")]
    CallNotStarted,
    #[error("ends a call whose request has no outcome")]
    EndBeforeOutcome,
    #[error("says that a call succeeded, whose writes were not committed")]
    SuccessWithoutCommit,
    #[error("says that a call succeeded, whose effect still waits")]
    SuccessWhileWaiting,
    #[error("says that a call did not succeed, whose writes were committed")]
    FailureAfterCommit,
    #[error("ends a call a second time")]
    EndRepeated,
}
