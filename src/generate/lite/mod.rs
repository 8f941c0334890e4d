//! Grows TFLite graphs. Unlike the other sources', their operators read codes unless they must not,
//! and their images have the channels last.

mod config;
mod draw;
mod operands;
#[cfg(test)]
mod tests;

use itertools::Itertools;

use super::builder::Builder;
use super::{Settings, config as common, inputs};
use crate::case::Case;
use crate::graph::ValueId;
use crate::ops::lite::{BUILTINS, Builtin};
use crate::ops::{Dice, Op, Site};
use crate::options::{Key, Motif, Options, Pass, Phase};
use crate::tensor::{DType, Element, Grid, TensorType};

struct Grower<'a> {
    builder: Builder<'a>,
    /// The operators to pick from, with repeats.
    builtins: Vec<&'static Builtin>,
    codes: DType,
    /// The percentage of operators that read floats though they could read codes.
    floats: u8,
}

/// The operators that make a pass fire on what the importer gives, and whether each reads the
/// result before it or all read one tensor. The passes look for floats.
fn recipe(motif: Motif) -> (&'static [&'static str], bool) {
    match motif {
        Motif::ParallelProducts => (&["linear", "linear"], false),
        Motif::ChainedProducts => (&["linear", "matmul", "matmul"], true),
        Motif::ProductOfSum => (&["add", "matmul"], true),
        Motif::ProductOfTranspose => (&["transpose", "matmul", "linear"], true),
        Motif::ConcatOfTransposes => (&["transpose", "concat"], true),
        Motif::DyingOperand => (&["mul", "reshape", "add", "sub"], true),
        Motif::ProductOfGather => (&["gather", "matmul"], true),
        Motif::Reshapes => (&["reshape", "reshape"], true),
        _ => (&[], true),
    }
}

/// Whether any operator could read this: it is no index, truth value or weight with a scale for each channel.
fn is_data(ty: &TensorType) -> bool {
    ty.element.grid().is_some() || ty.dtype().is_float()
}

impl Grower<'_> {
    fn fits(&self, builtin: &Builtin, shape: &[usize], codes: Option<DType>) -> bool {
        let element = codes.map_or(Element::FLOAT, |dtype| Element::quantized(dtype, Grid::new(1.0, 0)));
        builtin.fits(&Site { dialect: self.builder.style.dialect, x: &TensorType::new(shape.to_vec(), element) })
    }

    fn fits_somehow(&self, builtin: &Builtin, shape: &[usize]) -> bool {
        self.fits(builtin, shape, None) || self.fits(builtin, shape, Some(self.codes))
    }

    /// `value` as `builtin` is to read it: as codes, or as floats between a dequantize and a quantize.
    fn prepare(&mut self, builtin: &Builtin, value: ValueId, floats: u8) -> ValueId {
        let TensorType { shape, element } = self.builder.types[value].clone();
        let dtype = if element.quant.is_some() { element.dtype } else { self.codes };
        let is_shunned = (config::REFUSED.contains(&builtin.op) || builtin.unsound.contains(&dtype))
            && !self.builder.dice.chance(config::CODES_ANYWAY);
        let prefers_floats = is_shunned || self.builder.dice.chance(floats) || !self.fits(builtin, &shape, Some(dtype));
        if prefers_floats && self.fits(builtin, &shape, None) {
            self.as_float(value)
        } else {
            self.as_codes(value, dtype)
        }
    }

    fn apply(&mut self, builtin: &Builtin, x: ValueId) -> Vec<ValueId> {
        let site = Site { dialect: self.builder.style.dialect, x: &self.builder.types[x].clone() };
        let (kernel, wanted) = draw::kernel(&mut self.builder.dice, builtin, &site);
        let mut inputs = vec![x];
        for operand in wanted {
            inputs.push(self.operand(&kernel, operand, &inputs));
        }
        for (position, input) in inputs.iter_mut().enumerate().filter(|_| builtin.op != "gather") {
            let domain = kernel.op.domain(position, DType::Float32);
            *input = domain.map_or(*input, |domain| self.confined(*input, domain));
        }
        let element = self.declared(&kernel, &inputs);
        let mut results = self.builder.node(kernel.into(), inputs, element);
        results
            .retain(|id| is_data(&self.builder.types[*id]) && self.builder.types[*id].size() <= common::MAX_ELEMENTS);
        self.builder.live.extend(&results);
        results
    }

    /// A new input that all these operators fit.
    fn start(&mut self, builtins: &[&Builtin]) -> Option<ValueId> {
        let fits = |rank: &usize| builtins.iter().all(|builtin| self.fits_somehow(builtin, &vec![2; *rank]));
        let ranks = common::RANKS.iter().copied().filter(fits).collect_vec();
        let rank = *ranks.get(self.builder.dice.between(0, ranks.len().checked_sub(1)?))?;
        let shape = self.shape(rank);
        let source = builtins.iter().all(|builtin| self.fits_somehow(builtin, &shape)).then(|| self.source(shape))?;
        self.builder.live.push(source);
        Some(source)
    }

    /// One of these operators on a live tensor, usually the newest, or else on a new input.
    fn add_operator(&mut self, builtins: &[&'static Builtin]) -> Option<()> {
        let (live, dice) = (&self.builder.live, &mut self.builder.dice);
        let value = live.last().map(|newest| if dice.sometimes() { dice.pick(live) } else { *newest });
        let fits =
            |builtin: &&Builtin| value.is_some_and(|id| self.fits_somehow(builtin, &self.builder.types[id].shape));
        let fitting = builtins.iter().copied().filter(fits).collect_vec();
        let choices = if fitting.is_empty() { builtins } else { &fitting };
        let builtin = *choices.get(self.builder.dice.between(0, choices.len().checked_sub(1)?))?;
        let value = if fitting.is_empty() { self.start(&[builtin])? } else { value? };
        let x = self.prepare(builtin, value, self.floats);
        self.apply(builtin, x);
        Some(())
    }

    fn allowed(&self, names: &[&str]) -> Vec<&'static Builtin> {
        let is_allowed = |name: &&&str| self.builder.style.allowed.iter().any(|kind| kind.name == **name);
        names.iter().filter(is_allowed).filter_map(|name| Builtin::of(name)).collect()
    }

    fn add_motif(&mut self, motif: Motif) -> Option<()> {
        match motif {
            Motif::After(names) => {
                self.builder.live.clear();
                return self.add_operator(&self.allowed(names));
            }
            Motif::Repetition => {
                self.add_operator(&self.builtins.clone())?;
                let node = self.builder.graph.nodes.last()?.clone();
                self.builder.node(node.op, node.inputs, node.element);
                return Some(());
            }
            _ => {}
        }
        let (names, is_chain) = recipe(motif);
        let builtins = Some(self.allowed(names)).filter(|builtins| !builtins.is_empty())?;
        let mut value = self.start(&builtins)?;
        for builtin in builtins {
            self.fits_somehow(builtin, &self.builder.types[value].shape).then_some(())?;
            let x = self.prepare(builtin, value, Dice::USUALLY);
            let result = *self.apply(builtin, x).first()?;
            value = if is_chain { result } else { x };
        }
        Some(())
    }

    /// Takes a result that nothing reads to the form in which the graph returns it.
    fn finish(&mut self, value: ValueId) -> ValueId {
        match self.builder.types[value].element {
            Element { dtype: DType::Float32, .. } if self.builder.dice.usually() => self.as_codes(value, self.codes),
            Element { quant: Some(_), .. } if self.builder.dice.rarely() => self.as_float(value),
            _ => value,
        }
    }

    fn choose_outputs(&mut self) {
        let (graph, activations) = (&self.builder.graph, self.builder.graph.activations());
        let is_unread = |value: &ValueId| activations.contains(value) && graph.consumers(*value).next().is_none();
        let unread = graph.results().filter(is_unread).collect_vec();
        let mut outputs = unread.into_iter().map(|value| self.finish(value)).collect_vec();
        if outputs.is_empty() {
            let rank = self.builder.dice.pick(common::RANKS);
            let shape = self.shape(rank);
            let source = self.source(shape);
            outputs.push(self.as_float(source));
        }
        if self.builder.dice.rarely() {
            let again = [outputs[0], self.builder.live.first().copied().unwrap_or(outputs[0])];
            outputs.push(self.builder.dice.pick(&again));
        }
        self.builder.graph.outputs = outputs;
    }

    /// Usually gives a transposed convolution the pass without which TVM cannot build it.
    fn convert_layout(&mut self, options: &mut Options) {
        let has_one = self.builder.graph.nodes.iter().any(|node| node.op.name() == "conv_transpose2d");
        let pass: Pass = "ConvertLayoutToNCHW".parse().expect("a declared pass");
        if has_one && !options.passes.contains(&pass) && self.builder.dice.chance(config::CONVERTED_TO_NCHW) {
            options.passes.insert(options.passes.partition_point(|pass| pass.phase() <= Phase::Operators), pass);
        }
    }
}

pub fn grow(mut builder: Builder, settings: &Settings, mut options: Options) -> Case {
    builder.live.retain(|id| is_data(&builder.types[*id]));
    let is_new = builder.live.is_empty();
    let count = builder.dice.pick(if is_new { common::OPERATORS } else { common::ADDED_OPERATORS });
    let is_drawn = |builtin: &&Builtin| builder.style.kinds.iter().any(|kind| kind.name == builtin.op);
    let favoured = config::FAVOURED.iter().filter_map(|name| Builtin::of(name));
    let builtins = BUILTINS.iter().chain(favoured).filter(is_drawn).collect_vec();
    let inherited = builder.live.iter().map(|value| &builder.types[*value]).find(|ty| ty.is_quantized());
    let codes = inherited.map(TensorType::dtype).unwrap_or_else(|| builder.dice.pick(config::CODES));
    let floats = builder.dice.pick(config::FLOATS);
    let mut grower = Grower { builder, builtins: builtins.clone(), codes, floats };

    let motif = options.passes.iter().map(|pass| pass.motif()).find(|motif| *motif != Motif::Any);
    let has_motif = motif.is_some_and(|motif| grower.add_motif(motif).is_some());
    for _ in 0..if has_motif { count / 3 } else { count } {
        grower.add_operator(&builtins);
    }
    grower.choose_outputs();
    grower.builder.graph.prune();
    if !settings.fixed.has(Key::Passes) {
        grower.convert_layout(&mut options);
    }
    let Builder { mut dice, graph, .. } = grower.builder;
    let sample = inputs::first(&graph);
    let mut case = Case::new(settings.route, options, graph, vec![sample]);
    case.renumber();
    super::open::draw(&mut dice, &mut case);
    case
}

/// Whether TFLite has this operator.
pub fn has(op: &Op) -> bool {
    op.is_boundary() || Builtin::of(op.name()).is_some()
}
