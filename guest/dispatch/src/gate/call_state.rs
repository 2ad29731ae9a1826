//! What the gate knows about one call in progress.

use std::rc::Rc;

use anchorite_audit::receipt::Salts;
use anchorite_audit::record::Record;
use anchorite_labels::Label;
use anchorite_wire::fixed::{Digest, Id};

use super::grants::{Fit, Standing};
use super::keeping::Keeping;
use super::lasting::LastingEffects;
use super::retention::Retaining;
use crate::compose::{Draft, ModelRoute};
use crate::idempotency::Key;
use crate::refusal::Refusal;
use crate::transaction::Transaction;

/// Names a call in progress. An older call has a lower id.
///
/// Ids count the calls of all cells, so one would tell a cell about others. It is never shown or logged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CallId(pub(super) u64);

#[derive(Clone)]
pub(crate) struct CallState {
    pub(super) cell: Id,
    /// The name of the tool, as the log has it.
    pub(super) tool: Rc<str>,
    /// The salted hash of the arguments.
    pub(super) arguments: Digest,
    pub(super) salts: Salts,
    /// Its idempotency key, once it has taken one.
    pub(super) key: Option<Key>,
    /// Whether an earlier call has spent the key that it came with.
    pub(super) is_repeat: bool,

    /// Its place among the cell's calls, counted from 1. It is zero until the call starts.
    pub(super) number: u64,
    /// The number of the call that invoked or spawned it.
    pub(super) parent: Option<u64>,
    /// The outermost call that waits for this one's answer, or else this call itself.
    pub(super) root: CallId,
    /// The indexes of the tools that led to it, outermost first, and last that of its own tool.
    pub(super) chain: Rc<[usize]>,
    /// How the arguments of each of those calls, but its own, stood to the cell's grants.
    pub(super) callers_fits: Vec<Fit>,
    /// What its own arguments entitle it to.
    pub(super) standing: Standing,
    /// Whether a person has approved it as a whole, or a call that led to it.
    pub(super) start_was_approved: bool,
    /// Whether it was spawned, so that no call waits for it.
    pub(super) background: bool,
    /// How many calls the present run has started.
    pub(super) children: u32,

    /// How many times it has been run again after a conflict.
    pub(super) reruns: u32,
    /// The fuel of all its runs.
    pub(super) fuel: u64,
    /// The part of `fuel` that earlier runs used.
    pub(super) earlier_fuel: u64,
    /// How many effects the present run has asked for.
    pub(super) effects: u32,
    /// The writes that the present run has staged.
    pub(crate) transaction: Transaction,
    pub(super) lasting: LastingEffects,
    pub(super) retaining: Retaining,

    /// What composing and screening made of the effect that it is asking for now.
    pub(super) draft: Draft,
    /// Whether that effect is a write that counts as irreversible, since its undo cannot be kept.
    pub(super) waives_undo: bool,
    /// The id under which that effect has waited for an approver.
    pub(super) waited_as: Option<Id>,
    /// The heap that that effect takes while it waits.
    pub(super) waiting_bytes: usize,
    /// Whether the reply to its request is passed to the client as it comes.
    pub(super) streams: bool,
    /// The route by which an agent has asked a model.
    pub(super) model_route: Option<Rc<ModelRoute>>,
    /// Its request to a destination, from its admission until its outcome is logged.
    pub(super) outbound: Option<Unsettled>,

    /// For a root: the effect with which it, or a call that it invoked, waits for an approver.
    pub(super) intent: Option<Id>,
    /// For a root: whether any of its runs has had such an effect.
    pub(super) has_asked_approver: bool,
    /// For a root: whether it has waited so long for a person that no call waits for it while it does.
    pub(super) steps_aside: bool,
    /// For an agent's call that is to outlive its client if it waits.
    pub(super) keeping: Option<Box<Keeping>>,
    /// For a root: the conflict with which a call that it invoked has ended in the present run.
    pub(super) child_conflict: Option<Refusal>,
}

/// A request to a destination whose outcome is not yet known.
#[derive(Clone, Copy)]
pub(super) struct Unsettled {
    pub(super) intent: Id,
    /// The money that was taken for it.
    pub(super) amount: u64,
    /// The cell's label when it was admitted.
    pub(super) label: Label,
    /// Whether it has been cleared for sending, and so may have arrived.
    pub(super) is_cleared: bool,
}

impl CallState {
    pub(super) fn new(id: CallId, cell: Id, tool: &str, arguments: &[u8], salts: Salts) -> Self {
        Self {
            cell,
            tool: Record::tool_name(tool).into(),
            arguments: salts.arguments.hide(arguments),
            salts,
            key: None,
            is_repeat: false,
            number: 0,
            parent: None,
            root: id,
            chain: Rc::new([]),
            callers_fits: Vec::new(),
            standing: Standing::default(),
            start_was_approved: false,
            background: false,
            children: 0,
            reruns: 0,
            fuel: 0,
            earlier_fuel: 0,
            effects: 0,
            transaction: Transaction::default(),
            lasting: LastingEffects::default(),
            retaining: Retaining::default(),
            draft: Draft::default(),
            waives_undo: false,
            waited_as: None,
            waiting_bytes: 0,
            streams: false,
            model_route: None,
            outbound: None,
            intent: None,
            has_asked_approver: false,
            steps_aside: false,
            keeping: None,
            child_conflict: None,
        }
    }

    /// The index of its own tool, once it has started.
    pub(super) fn own_tool(&self) -> Option<usize> {
        self.chain.last().copied()
    }
}
