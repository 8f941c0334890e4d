//! Tells a refusal from a crash, by its class and by its words.

use std::sync::LazyLock;

use regex::Regex;

use super::{Crash, regex};

const CLASSES: [&str; 3] = ["NotImplementedError", "OpNotImplemented", "OpAttributeUnImplemented"];

/// TVM's ways of saying that it does not support something. The last two are how
/// `FakeQuantizationToInteger` speaks of an operator for which it has no rewrite.
static LACK: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"(?i)not (yet |currently )?(supported|implemented)|unsupported|unimplemented|n['o]t (yet )?support|only supports?|supports? only|only .{1,60} (is|are) (currently )?supported|found an invalid node|Found no rewrite rule",
    )
});

/// Python's own complaints, which TVM may pass on inside an error of its own.
static SLIP: LazyLock<Regex> =
    LazyLock::new(|| regex("unsupported (operand|format)|not supported between instances|does not support item"));

pub fn is_refusal(Crash { failure, gist }: &Crash) -> bool {
    let is_stated = CLASSES.contains(&&*failure.kind) || LACK.is_match(gist) && !SLIP.is_match(gist);
    is_stated && !failure.died
}
