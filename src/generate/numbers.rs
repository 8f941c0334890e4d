//! Work on plain numbers: the theme of a graph, integer tensors, and operands that must stay in a domain.

use itertools::Itertools;
use serde_json::{Value, json};

use super::builder::Builder;
use super::config::{self, Theme};
use super::inputs::folded;
use crate::ir::{DType, Data, Element, Interval, Op, OpKind, Shape, Site, Tag, TensorType, ValueId};
use crate::target::{Options, Toolkit, Tvm};

/// Whether ONNX Runtime has a kernel for these integers, without which nothing confirms a finding.
fn has_kernel(name: &str, dtype: DType) -> bool {
    match dtype {
        DType::Int16 => !["maximum", "minimum", "clip", "relu", "where", "argmax"].contains(&name),
        DType::Int8 => name != "where",
        _ => true,
    }
}

impl Builder<'_> {
    /// The operator of this name, if the user allows it.
    pub fn allowed(&self, name: &str) -> Option<&'static OpKind> {
        self.style.allowed.iter().copied().find(|kind| kind.name == name)
    }

    /// A node of the named operator, with one result.
    pub fn named(&mut self, name: &str, attributes: Value, inputs: &[ValueId]) -> ValueId {
        let op = if self.style.is_tflite() { json!({"tflite": {name: attributes}}) } else { json!({name: attributes}) };
        let op: Op = serde_json::from_value(op).expect("the generator names operators rightly");
        self.node(op, inputs.to_vec(), None)[0]
    }

    /// Draws the theme, and keeps the style's operators that suit it, if it has any.
    pub fn choose_theme(&mut self, tvm: Tvm, options: &Options) {
        if options.toolkit == Toolkit::Torchao {
            (self.theme, self.style.openers) = (Theme::WeightOnly, &["linear"]);
            return self.style.kinds.extend(self.allowed("linear"));
        }
        let is_beyond = |kind: &&OpKind| !kind.has(Tag::Layers);
        let has_integers = tvm == Tvm::Relax && self.style.is_qdq();
        // Without a cast, integers can stand only among operators that take them.
        let may_cast = self.allowed("cast").is_some();
        let mut themes = match has_integers {
            true => config::RELAX_THEMES.to_vec(),
            false => {
                vec![if self.choices.chance(config::OTHER_TRANSFORMERS) { Theme::Transformer } else { Theme::Layers }]
            }
        };
        // The user's choice of operators comes before any theme.
        if self.style.allowed.iter().all(is_beyond) {
            themes.retain(|theme| *theme != Theme::Layers);
            themes.push(Theme::Transformer);
        }
        themes.retain(|theme| *theme != Theme::Integers || may_cast || self.style.allowed.iter().any(is_beyond));
        self.theme = self.choices.pick(&themes);
        let is_narrow = self.style.allowed.len() <= config::FEW_OPERATORS || self.style.is_tflite();
        let suits = |kind: &&OpKind| match self.theme {
            _ if is_narrow => true,
            Theme::Layers => !is_beyond(kind) || self.style.openers.contains(&kind.name),
            _ => kind.has(Tag::Transformers) || self.style.openers.contains(&kind.name),
        };
        let mut kinds = self.style.kinds.iter().copied().filter(suits).collect_vec();
        if self.theme != Theme::Layers {
            let again = config::MANY_FORMS.iter().filter_map(|name| kinds.iter().find(|kind| kind.name == *name));
            kinds.extend(again.copied().collect_vec());
        }
        if !kinds.is_empty() {
            self.style.kinds = kinds;
        }
    }

    /// Whether `kind` works on plain numbers of this type and shape.
    pub fn takes_plain(&self, kind: &OpKind, shape: &[usize], dtype: DType) -> bool {
        let x = &TensorType::new(shape.to_vec(), Element::plain(dtype));
        (kind.has(Tag::Transformers) || ["relu", "abs"].contains(&kind.name))
            && (has_kernel(kind.name, dtype) || !self.is_onnx())
            && kind.fits(&Site { dialect: self.style.dialect, x })
    }

    fn is_plain(&self, value: ValueId, dtype: DType) -> bool {
        self.types[value].element == Element::plain(dtype)
    }

    /// An activation without a scale: one that the graph has, a comparison, the quantized values of a quantize, or an
    /// input.
    pub fn plain(&mut self, shape: Shape, dtype: DType) -> ValueId {
        let has_shape = |value: &ValueId| self.types[*value].shape == shape;
        let alike = self.live.iter().rev().copied().filter(has_shape).collect_vec();
        if let Some(value) = alike.iter().find(|value| self.is_plain(**value, dtype)).filter(|_| self.choices.evenly())
        {
            return *value;
        }
        let compare = self.allowed("compare").filter(|_| dtype == DType::Bool && self.choices.usually());
        if let Some(compare) = compare {
            let x = alike.first().copied().unwrap_or_else(|| self.source(shape, None));
            let x = self.as_float(x);
            return self.apply(compare, x)[0];
        }
        let is_integer = !dtype.is_float() && dtype != DType::Bool;
        if self.style.is_qdq() && is_integer && self.allowed("cast").is_some() && self.choices.sometimes() {
            let quantized = if dtype.is_byte() { dtype } else { self.choices.pick(&[DType::Uint8, DType::Int8]) };
            let quantized = alike
                .iter()
                .find_map(|x| self.existing_quantized(*x))
                .unwrap_or_else(|| self.source(shape, Some(quantized)));
            return self.cast(quantized, dtype);
        }
        self.input(shape, Element::plain(dtype))
    }

    /// Applies an operator to integers or truth values: the newest that the graph has, or new ones.
    fn add_integer_operator(&mut self) -> Option<()> {
        let is_whole = |value: &&ValueId| config::INTEGER_TYPES.iter().any(|dtype| self.is_plain(**value, *dtype));
        let newest = self.live.iter().rev().find(is_whole).copied();
        let (shape, dtype) = match newest {
            Some(x) => (self.types[x].shape.clone(), self.types[x].dtype()),
            None => {
                let rank = self.choices.pick(config::RANKS);
                (self.shape(rank), self.choices.pick(config::INTEGER_TYPES))
            }
        };
        let kinds = self.style.kinds.iter().copied().filter(|kind| self.takes_plain(kind, &shape, dtype)).collect_vec();
        let kind = *kinds.get(self.choices.between(0, kinds.len().checked_sub(1)?))?;
        let x = newest.unwrap_or_else(|| self.plain(shape, dtype));
        let results = self.apply(kind, x);
        self.offer(results);
        Some(())
    }

    /// Takes a step that only this theme has, or says that an ordinary one is due.
    pub fn add_to_theme(&mut self) -> bool {
        let has_idioms = matches!(self.theme, Theme::Transformer | Theme::Integers);
        if has_idioms && self.choices.chance(config::IDIOMS) && self.add_idiom().is_some() {
            return true;
        }
        self.theme == Theme::Integers
            && self.choices.chance(config::ON_INTEGERS)
            && self.add_integer_operator().is_some()
    }

    /// `x` brought into `domain` as models do it, by a clip. An input of its own stands in where that cannot be.
    fn within(&mut self, x: ValueId, domain: Interval) -> ValueId {
        let ty = self.types[x].clone();
        if ty.element == Element::FLOAT && self.allowed("clip").is_some() && self.choices.usually() {
            let is_folded = domain.lo >= 0.0 && self.allowed("abs").is_some() && self.choices.usually();
            let x = if is_folded { self.named("abs", json!({}), &[x]) } else { x };
            let max = (domain.lo < 0.0).then_some(domain.hi);
            return self.named("clip", json!({"min": domain.lo, "max": max}), &[x]);
        }
        let input = self.input(ty.shape.clone(), ty.element.clone());
        let example = self.examples[&input].mapv(|x| Interval::point(folded(x.lo, domain, ty.dtype())));
        self.examples.insert(input, example);
        input
    }

    /// As `within`, for TFLite, which has no such clip but takes the maximum and the minimum of quantized values too.
    fn confined(&mut self, mut x: ValueId, domain: Interval) -> ValueId {
        /// No generated float comes near this.
        const FAR: f64 = 1e5;
        let element = self.types[x].element.clone();
        let ((min, max), Interval { lo, hi }) = (element.dtype.range(), domain);
        let (low, high) =
            element.qparams().map_or((lo, hi), |qparams| (qparams.position(lo).ceil(), qparams.position(hi).floor()));
        for (name, bound, is_needed) in [("maximum", low, low > min), ("minimum", high, high < max.min(FAR))] {
            if is_needed {
                let bound = Data::Values([element.dtype.nearest(bound)].into());
                let bound = self.constant(TensorType::new(vec![], element.clone()), bound);
                x = self.named(name, json!({}), &[x, bound]);
            }
        }
        x
    }

    /// Replaces each activation that could leave the operator's domain. Constants are drawn within it.
    pub fn keep_within_domain(&mut self, op: &Op, inputs: &mut [ValueId]) {
        for (position, x) in inputs.iter_mut().enumerate() {
            let is_free = self.graph.constant(*x).is_none() && !self.types[*x].is_quantized();
            if self.style.is_tflite() && (self.types[*x].is_quantized() || self.types[*x].dtype().is_float()) {
                *x = op.domain(position, DType::Float32).map_or(*x, |domain| self.confined(*x, domain));
            } else if let Some(domain) = op.domain(position, self.types[*x].dtype()).filter(|_| is_free) {
                *x = self.within(*x, domain);
            }
        }
    }
}
