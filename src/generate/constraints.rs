//! What the user fixes for a campaign, and the options that are drawn around it.

use crate::ir::{Choices, OpKind};
use crate::route::Route;
use crate::target::{Fixed, Key, Offer, Options, Role};

/// What the user fixes.
#[derive(Clone, Debug)]
pub struct Constraints {
    pub route: Route,
    /// The operators allowed besides quantize and dequantize; all of them if `None`.
    pub ops: Option<Vec<&'static str>>,
    pub fixed: Fixed,
}

impl Constraints {
    pub fn new(route: Route) -> Self {
        Self { route, ops: None, fixed: Fixed::default() }
    }

    /// Whether a campaign may choose LLVM's level for each graph.
    pub fn leaves_level_open(&self) -> bool {
        !self.fixed.forbids_drawing(Key::FastCodegen) && !self.fixed.has(Key::FastCodegen)
    }

    pub fn allows(&self, kind: &OpKind) -> bool {
        // ONNX spells a dynamic linear layer as a dynamic quantize and an integer product.
        let stands_for = if kind.name == "dynamic_quantize" { "dynamic_linear" } else { kind.name };
        self.ops.as_ref().is_none_or(|ops| ops.contains(&kind.name) || ops.contains(&stands_for))
    }
}

/// Draws those of the route's options for which `is_drawn` holds, and sets what the user fixes.
fn draw_options(
    choices: &mut Choices,
    constraints: &Constraints,
    options: &mut Options,
    is_drawn: impl Fn(Key) -> bool,
) {
    let offer = Offer { keys: &constraints.route.options(), tvm: constraints.route.tvm() };
    offer.keys.iter().filter(|key| constraints.fixed.forbids_drawing(**key)).for_each(|key| key.reset(options));
    for &key in offer.keys {
        if is_drawn(key) && !constraints.fixed.forbids_drawing(key) {
            key.draw(choices, &offer, options);
        }
        constraints.fixed.apply_to(key, options);
    }
    // The VM that the user asks for does not go with every level that is drawn.
    if options.check(offer.keys).is_err() && !constraints.fixed.has(Key::OptLevel) {
        Key::OptLevel.reset(options);
    }
}

pub fn options(choices: &mut Choices, constraints: &Constraints) -> Options {
    let mut options = Options::default();
    draw_options(choices, constraints, &mut options, |_| true);
    options
}

/// Options that keep a graph's dialect, and may compile it in another way.
pub fn recompile(choices: &mut Choices, constraints: &Constraints, parent: &Options) -> Options {
    let (mut options, is_due) = (parent.clone(), choices.sometimes());
    draw_options(choices, constraints, &mut options, |key| is_due && key.role() != Role::Model);
    options
}
