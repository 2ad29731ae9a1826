//! The steps that the runtime takes in `_prepare`, each of which gives a layer or a reply.
//!
//! Code that reads a clock or random bytes as it loads cannot be kept loaded in a layer, for every call
//! would then find the same values. Its step is taken again, with the loading deferred to each call.

use std::io::{self, Write as _};

use anchorite_engine::{Account, Destination, Stack};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::toolchain::Bundle;
use crate::{Deferral, Error, quickjs};

/// A tool that the source exports.
#[derive(Deserialize)]
pub(crate) struct Export {
    pub name: String,
    pub account: Account,
}

/// Adds the layer of the bundle's packages.
pub(crate) fn packages(runtime: &Stack, bundle: &Bundle) -> Result<Stack, Error> {
    let bytecode = quickjs::compile(runtime, &Step::Compile.input(bundle.packages.as_bytes())?)?;
    let mut deferred = Vec::new();
    // Packages can have code in common, so deferring one can leave its reading to another.
    loop {
        let (stack, observers): (_, Vec<Observer>) =
            Step::Packages { deferred: &deferred }.take(runtime, &bytecode)?;
        if observers.is_empty() {
            return Ok(stack);
        }
        for Observer { name, fuel } in observers {
            let deferral = Deferral { package: name.clone(), fuel };
            if fuel > MOST_DEFERRED_FUEL {
                return Err(Error::SlowToLoad(deferral));
            }
            _ = writeln!(io::stderr(), "note: {deferral}");
            deferred.push(name);
        }
    }
}

/// Adds the layer of the user's own code.
pub(crate) fn source(packages: &Stack, bundle: &Bundle) -> Result<Stack, Error> {
    let load = |defer| {
        let step = Step::Source { line_map: &bundle.line_map, defer };
        step.take::<bool>(packages, bundle.source.as_bytes())
    };
    let (stack, has_observed) = load(false)?;
    Ok(if has_observed { load(true)?.0 } else { stack })
}

/// Lists the tools. The stack has the deferred code loaded too, as a call will have it.
pub(crate) fn describe(source: &Stack) -> Result<(Stack, Vec<Export>), Error> {
    let (stack, (first, has_observed)) =
        Step::Describe.take::<(Box<RawValue>, bool)>(source, &[])?;
    if has_observed {
        return Step::Compare.take(source, first.get().as_bytes());
    }
    Ok((stack, serde_json::from_str(first.get())?))
}

/// Adds the layer that makes the export `name` the one that is called.
pub(crate) fn select(
    source: &Stack,
    name: &str,
    destinations: &[Destination],
) -> Result<Stack, Error> {
    Ok(Step::Select { name, destinations }.take::<()>(source, &[])?.0)
}

/// To spend more than this on one package in every call takes seconds.
const MOST_DEFERRED_FUEL: u64 = 1_000_000_000;

/// A package that read a clock or random bytes, and the fuel that it took to load.
#[derive(Deserialize)]
struct Observer {
    name: String,
    fuel: u64,
}

/// The first line of `_prepare`'s input, which node/runtime/main.ts reads. A body follows it.
#[derive(Serialize)]
#[serde(tag = "step", rename_all = "snake_case")]
enum Step<'a> {
    /// Emits the bytecode of the packages' text.
    Compile,
    /// Loads that bytecode, and replies with each [`Observer`].
    Packages { deferred: &'a [String] },
    /// Loads the user's code, and replies whether it read one of them.
    Source { line_map: &'a RawValue, defer: bool },
    /// Replies with each [`Export`], and whether that read a clock or random bytes.
    Describe,
    /// Describes them with other readings, and replies with what agrees with the exports in the body.
    Compare,
    /// Keeps what one tool's calls need.
    Select { name: &'a str, destinations: &'a [Destination] },
}

impl Step<'_> {
    fn take<T: DeserializeOwned>(&self, stack: &Stack, body: &[u8]) -> Result<(Stack, T), Error> {
        let (stack, reply) = stack.prepare(&self.input(body)?)?;
        Ok((stack, serde_json::from_slice(&reply)?))
    }

    fn input(&self, body: &[u8]) -> Result<Vec<u8>, Error> {
        Ok([&serde_json::to_vec(self)?[..], b"\n", body].concat())
    }
}
