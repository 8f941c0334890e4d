//! What the user fixes for a campaign, and the options that are drawn around it.

use crate::ir::{Dice, OpKind};
use crate::route::Route;
use crate::target::{Fixed, Key, Offer, Options, Role};

/// What the user fixes.
#[derive(Clone, Debug)]
pub struct Settings {
    pub route: Route,
    /// The operators allowed besides quantize and dequantize; all of them if `None`.
    pub ops: Option<Vec<&'static str>>,
    pub fixed: Fixed,
}

impl Settings {
    pub fn new(route: Route) -> Self {
        Self { route, ops: None, fixed: Fixed::default() }
    }

    pub fn allows(&self, kind: &OpKind) -> bool {
        // ONNX spells a dynamic linear layer as a dynamic quantize and an integer product.
        let stands_for = if kind.name == "dynamic_quantize" { "dynamic_linear" } else { kind.name };
        self.ops.as_ref().is_none_or(|ops| ops.contains(&kind.name) || ops.contains(&stands_for))
    }
}

/// Draws those of the route's options for which `is_open` holds, and sets what the user fixes.
fn draw_options(dice: &mut Dice, settings: &Settings, options: &mut Options, is_open: impl Fn(Key) -> bool) {
    let offer = Offer { keys: &settings.route.options(), tvm: settings.route.tvm() };
    offer.keys.iter().filter(|key| settings.fixed.forbids_drawing(**key)).for_each(|key| key.reset(options));
    for &key in offer.keys {
        if is_open(key) && !settings.fixed.forbids_drawing(key) {
            key.draw(dice, &offer, options);
        }
        settings.fixed.apply_to(key, options);
    }
    // The VM that the user asks for does not go with every level that is drawn.
    if options.check(offer.keys).is_err() && !settings.fixed.has(Key::OptLevel) {
        Key::OptLevel.reset(options);
    }
}

pub fn options(dice: &mut Dice, settings: &Settings) -> Options {
    let mut options = Options::default();
    draw_options(dice, settings, &mut options, |_| true);
    options
}

/// Options that keep a graph's dialect, and may compile it in another way.
pub fn recompile(dice: &mut Dice, settings: &Settings, parent: &Options) -> Options {
    let (mut options, is_due) = (parent.clone(), dice.sometimes());
    draw_options(dice, settings, &mut options, |key| is_due && key.role() != Role::Model);
    options
}
