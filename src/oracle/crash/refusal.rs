//! Tells a refusal from a crash, by who raised the error, by its class and by its words.
//! `tests/errors` holds real errors of both sorts.

use std::sync::LazyLock;

use regex::Regex;

use super::{Crash, regex};
use crate::runner::{Failure, Origin};

const CLASSES: [&str; 3] = ["NotImplementedError", "OpNotImplemented", "OpAttributeUnImplemented"];

/// TVM's ways of saying that it does not support something. The last two are how
/// `FakeQuantizationToInteger` speaks of an operator for which it has no rewrite.
static LACK: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"(?i)not (yet |currently )?(supported|implemented)|unsupported|unimplemented|n['o]t (yet )?support|only supports?|supports? only|only .{1,60} (is|are) (currently )?supported|found an invalid node|Found no rewrite rule",
    )
});

/// An importer's ways of stating its limits. Further in, the same words tell of a broken assumption.
static LIMIT: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"(?i)\bonly\b.*\b(support|implemented|statically)|(must|needs? to|has to|should) be (an? )?(constant|static)|requires .*\b(statically|constant|static|known)\b|can(no|')t handle|is deprecated|for Relax frontend",
    )
});

/// Python's own complaints, which TVM may pass on inside an error of its own.
static SLIP: LazyLock<Regex> =
    LazyLock::new(|| regex("unsupported (operand|format)|not supported between instances|does not support item"));

fn is_raised_in(failure: &Failure, place: &str) -> bool {
    failure.frames.last().is_some_and(|frame| frame.contains(place))
}

pub fn is_refusal(Crash { failure, gist }: &Crash) -> bool {
    let is_stated = CLASSES.contains(&&*failure.kind) || LACK.is_match(gist) && !SLIP.is_match(gist);
    match failure.origin {
        Origin::Statement => is_stated || is_raised_in(failure, "/frontend/") && LIMIT.is_match(gist),
        // The block builder checks types. What it rejects, TVM itself had accepted and then built wrongly.
        Origin::Native => is_stated && !is_raised_in(failure, "relax/block_builder.py"),
        Origin::Elsewhere => false,
    }
}
