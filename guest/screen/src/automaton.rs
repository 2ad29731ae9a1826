//! Searches for the built-in rules and for a project's patterns, with finite automata in linear
//! time.

use std::sync::OnceLock;

use regex_automata::dfa::{Automaton, StartKind, dense};
use regex_automata::nfa::thompson;
use regex_automata::util::primitives::StateID;
use regex_automata::util::start;
use regex_automata::{Anchored, MatchKind};
use regex_syntax::hir::Hir;

use crate::error::PolicyProblem;
use crate::rule::{Family, ScreenRule};
use crate::span::Span;
use crate::view::PlainText;

/// What the automata of a project's patterns may take together.
pub(crate) const AUTOMATA_BYTES: usize = 2 << 20;

type Dfa = dense::DFA<Vec<u32>>;

/// One form of a built-in rule. It is tried at every place that is not in the middle of a word. The
/// forms of a rule have its name, and stand next to each other in their table.
pub(crate) struct Detector {
    pub name: &'static str,
    pub family: Family,
    /// A regular expression for how a match starts. It spans a bounded number of words, which keeps
    /// the search linear.
    pub head: &'static str,
    /// Given the text and the head's match, returns the whole match if there is one. To keep the
    /// search linear, it may read only a bounded number of bytes past what it returns, or bytes
    /// that no other head of its rule makes it read.
    pub extent: fn(&[u8], Span) -> Option<Span>,
}

/// Detectors that are searched for together, in one pass.
pub(crate) struct DetectorSet {
    detectors: &'static [Detector],
    compiled: OnceLock<Heads>,
}

/// The heads of a table's detectors, compiled.
struct Heads {
    dfa: Dfa,
    start: StateID,
    /// [`WORD`] and [`STARTS`], for each byte and the one after it.
    pairs: Vec<[u8; 256]>,
    /// The index of each detector's rule.
    rules: Vec<usize>,
}

/// Set if the first byte of a pair is a letter or a digit.
const WORD: u8 = 1;
/// Set if some head starts with the pair. Every head matches at least two bytes.
const STARTS: u8 = 2;

/// A project's pattern, which may match anywhere.
#[derive(Debug)]
pub(crate) struct Expression {
    forward: Dfa,
    backward: Dfa,
}

/// A search for built-in rules, which goes on from window to window. Its offsets are global.
pub(crate) struct DetectorSearch<'a> {
    set: &'a DetectorSet,
    searched_to: usize,
    /// For each rule, where its latest match ended.
    resume: Vec<usize>,
}

impl DetectorSet {
    pub(crate) const fn new(detectors: &'static [Detector]) -> Self {
        Self { detectors, compiled: OnceLock::new() }
    }

    pub(crate) fn rules(&self) -> impl Iterator<Item = ScreenRule> + use<> {
        let firsts = self.by_rule().filter_map(<[_]>::first);
        firsts.map(|detector| ScreenRule::new(detector.name.into(), detector.family))
    }

    pub(crate) fn begin(&self) -> DetectorSearch<'_> {
        DetectorSearch { set: self, searched_to: 0, resume: vec![0; self.detectors.len()] }
    }

    fn by_rule(&self) -> impl Iterator<Item = &'static [Detector]> + use<> {
        self.detectors.chunk_by(|one, next| one.name == next.name)
    }

    fn compile(&self) -> Heads {
        let heads = self.detectors.iter().map(|detector| parse(detector.head));
        let heads: Vec<_> = heads.map(|head| head.expect("built-in heads are valid")).collect();
        let config = dense::Config::new().start_kind(StartKind::Anchored).accelerate(false);
        let dfa = build(&heads, false, config.match_kind(MatchKind::All), AUTOMATA_BYTES);
        let dfa = dfa.expect("built-in heads are small");
        let start = dfa.universal_start_state(Anchored::Yes).expect("no head looks behind");
        let row = |first: u8| {
            let mut row = [if first.is_ascii_alphanumeric() { WORD } else { 0 }; 256];
            let state = dfa.next_state(start, first);
            for (second, class) in (0..=u8::MAX).zip(&mut row) {
                if !dfa.is_dead_state(dfa.next_state(state, second)) {
                    *class |= STARTS;
                }
            }
            row
        };
        let rules = self.by_rule().enumerate();
        let rules = rules.flat_map(|(rule, forms)| forms.iter().map(move |_| rule)).collect();
        Heads { pairs: (0..=u8::MAX).map(row).collect(), dfa, start, rules }
    }
}

impl DetectorSearch<'_> {
    /// Reports each match that starts in the window's new part: its rule's index, its head, and all of
    /// it. Those of one rule do not overlap. The last `ahead` bytes are left to the next window, if there
    /// is one.
    #[expect(
        clippy::arithmetic_side_effects,
        clippy::indexing_slicing,
        reason = "this loop is hot; offsets lie within the text, a byte indexes a table of 256, and a pattern the detectors that it was built from"
    )]
    pub(crate) fn search(
        &mut self,
        window: &PlainText,
        ahead: usize,
        found: &mut dyn FnMut(usize, Span, Span),
    ) {
        let Self { set, searched_to, resume } = self;
        let Heads { dfa, start, pairs, rules } = set.compiled.get_or_init(|| set.compile());
        let text = window.text();
        let stop = if window.is_last() { text.len() } else { text.len() - ahead };
        let mut matched = |state, head: Span| {
            for index in 0..dfa.match_len(state) {
                let detector = dfa.match_pattern(state, index).as_usize();
                let rule = rules[detector];
                if window.global(head.start) >= resume[rule]
                    && let Some(span) = (set.detectors[detector].extent)(text, head.clone())
                {
                    resume[rule] = window.global(span.end);
                    found(rule, head.clone(), span);
                }
            }
        };
        let first = window.local(*searched_to);
        let mut before =
            u8::from(text[..first].last().is_some_and(u8::is_ascii_alphanumeric)) * WORD;
        let part = &text[first..text.len().min(stop + 1)];
        for (offset, pair) in part.windows(2).enumerate() {
            let class = pairs[usize::from(pair[0])][usize::from(pair[1])];
            if class & (STARTS | before) == STARTS {
                let from = first + offset;
                walk(dfa, *start, text, from..text.len() + 1, |state, end| {
                    matched(state, from..end)
                });
            }
            before = class & WORD;
        }
        *searched_to = window.global(stop);
    }
}

impl Expression {
    /// Compiles a pattern, and subtracts the size of its automata from `room`.
    pub(crate) fn new(source: &str, room: &mut usize) -> Result<Self, PolicyProblem> {
        // The host's build of the parser may have Unicode tables that the guest's lacks.
        let unicode = |group: &str| {
            group.bytes().take_while(u8::is_ascii_alphabetic).any(|flag| flag == b'u')
        };
        if source.split("(?").skip(1).any(unicode) {
            return Err(PolicyProblem::UnicodeFlag);
        }
        let syntax = [parse(source)?];
        if syntax[0].properties().minimum_len() == Some(0) {
            return Err(PolicyProblem::MatchesEverything);
        }
        let mut build = |reverse, start, kind| {
            let config = dense::Config::new().start_kind(start).match_kind(kind);
            let dfa = build(&syntax, reverse, config, *room);
            let dfa = dfa.ok_or(PolicyProblem::TooLarge)?;
            *room = room.saturating_sub(dfa.memory_usage());
            Ok(dfa)
        };
        Ok(Self {
            forward: build(false, StartKind::Unanchored, MatchKind::LeftmostFirst)?,
            backward: build(true, StartKind::Anchored, MatchKind::All)?,
        })
    }

    /// Reports the global span of each match in a text of `length` bytes. A pattern such as `a.*b|a`
    /// reads far past each match, so the search gives up once it has read the text four times over. It
    /// then returns its last match in place of reporting it.
    pub(crate) fn search(
        &self,
        view: &mut PlainText,
        length: usize,
        found: &mut dyn FnMut(&mut PlainText, Span),
    ) -> Option<Span> {
        let mut steps_left = length.saturating_mul(4).saturating_add(4096);
        // Moving the window takes steps too, and invisible characters can make those many.
        let most_cost = view.cost.saturating_add(steps_left.saturating_mul(4));
        let mut from = 0;
        loop {
            let (end, read_to) = self.end(view, from)?;
            steps_left = steps_left.saturating_sub((from..read_to).len());
            let span = self.start(view, from..end)..end;
            if steps_left == 0 || view.cost > most_cost {
                return Some(span);
            }
            found(view, span);
            from = end;
        }
    }

    /// Where the next match ends, and how far the text was read to know that.
    fn end(&self, view: &mut PlainText, mut at: usize) -> Option<(usize, usize)> {
        let before = at.checked_sub(1).and_then(|before| view.byte(before));
        let config = start::Config::new().look_behind(before);
        let mut state = self.forward.start_state(&config).expect("it has no quit bytes");
        let mut end = None;
        loop {
            let part = view.seek(at)..view.text().len().saturating_add(view.is_last().into());
            let matched = |_, at| end = Some(view.global(at));
            (state, at) = walk(&self.forward, state, view.text(), part, matched);
            at = view.global(at);
            if view.is_last() || self.forward.is_dead_state(state) {
                return Some((end?, at));
            }
        }
    }

    /// Where the match starts that ends with `span`.
    fn start(&self, view: &mut PlainText, span: Span) -> usize {
        let dfa = &self.backward;
        let config = start::Config::new().anchored(Anchored::Yes).look_behind(view.byte(span.end));
        let mut state = dfa.start_state(&config).expect("it has no quit bytes");
        let mut start = span.start;
        for at in (span.start..=span.end).rev() {
            state = match at.checked_sub(1).and_then(|before| view.byte(before)) {
                Some(byte) => dfa.next_state(state, byte),
                None => dfa.next_eoi_state(state),
            };
            if dfa.is_match_state(state) {
                start = at;
            } else if dfa.is_dead_state(state) {
                break;
            }
        }
        start
    }
}

/// Runs an automaton over `part` or until it dies, reporting where matches end. Returns its state, and
/// how far it read. These automata report a match one byte after its end, so `part` may end one past
/// the text.
#[inline(always)]
#[expect(clippy::arithmetic_side_effects, reason = "this loop is hot, and `at` lies within `part`")]
fn walk(
    dfa: &Dfa,
    mut state: StateID,
    text: &[u8],
    part: Span,
    mut matched: impl FnMut(StateID, usize),
) -> (StateID, usize) {
    let mut at = part.start;
    while at < part.end {
        state = match text.get(at) {
            Some(&byte) => dfa.next_state(state, byte),
            None => dfa.next_eoi_state(state),
        };
        if dfa.is_special_state(state) {
            if dfa.is_dead_state(state) {
                break;
            } else if dfa.is_match_state(state) {
                matched(state, at);
            } else if let Some(rest) = text.get(at + 1..part.end.min(text.len())) {
                at += skip(dfa.accelerator(state), rest);
            }
        }
        at += 1;
    }
    (state, at)
}

/// How much of `text` leaves an automaton as it is, if only the bytes `exits` change its state.
fn skip(exits: &[u8], text: &[u8]) -> usize {
    let exit = match *exits {
        [one] => memchr::memchr(one, text),
        [one, two] => memchr::memchr2(one, two, text),
        [one, two, three] => memchr::memchr3(one, two, three, text),
        _ => Some(0),
    };
    exit.unwrap_or(text.len())
}

fn parse(source: &str) -> Result<Hir, PolicyProblem> {
    let mut parser = regex_syntax::ParserBuilder::new().unicode(false).utf8(false).build();
    parser.parse(source).map_err(|error| {
        let cause = match error {
            regex_syntax::Error::Parse(error) => error.kind().to_string(),
            regex_syntax::Error::Translate(error) => error.kind().to_string(),
            error => error.to_string(),
        };
        PolicyProblem::Syntax { cause }
    })
}

fn build(patterns: &[Hir], reverse: bool, config: dense::Config, room: usize) -> Option<Dfa> {
    let nfa = thompson::Config::new()
        .which_captures(thompson::WhichCaptures::None)
        .utf8(false)
        .reverse(reverse)
        .nfa_size_limit(Some(room));
    let nfa = thompson::Compiler::new().configure(nfa).build_many_from_hir(patterns).ok()?;
    let config = config.dfa_size_limit(Some(room)).determinize_size_limit(Some(AUTOMATA_BYTES));
    dense::Builder::new().configure(config).build_from_nfa(&nfa).ok()
}
