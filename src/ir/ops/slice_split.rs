//! Operators that cut parts out of a tensor.

use itertools::Itertools;
use ndarray::Axis;

use super::concat_reshape_transpose::{check_axis, copied, draw_axis, is_movable, resized};
use super::expand_squeeze::distinct_axes;
use super::prelude::*;

/// An index that lies past either end of any generated axis.
const FAR: i64 = 999;

attributes!(
    /// Cuts a tensor before index `at`, and before each of `then`.
    Split {
        axis: i64 = 0,
        at: usize = 1,
        then: Vec<usize> = vec![],
        /// In place of those, into this many parts, all of one size but a smaller last one.
        parts: Option<usize> = None,
    }
);
attributes!(
    /// Python's `start:end:step` along one axis.
    Slice {
        axis: i64 = 0,
        start: i64 = 0,
        end: Option<i64> = None,
        step: i64 = 1,
        /// The axis, start, end and step of further cuts.
        also: Vec<[i64; 4]> = vec![],
        /// ONNX: leave out the axes, which are then the first ones in order.
        omit_axes: bool = false,
    }
);

/// Whether the generator goes beyond the one form that every framework has.
fn is_rich(site: &Site) -> bool {
    site.is_onnx() || site.is_aten()
}

impl Split {
    fn sizes(&self, shape: &[usize]) -> Result<Vec<usize>, String> {
        let length = shape[axis_of(self.axis, shape.len())?];
        let cuts = match self.parts {
            Some(parts) => {
                require!((1..=length).contains(&parts), "{length} has no {parts} parts");
                (1..parts).map(|part| part * length.div_ceil(parts)).collect_vec()
            }
            None => [&[self.at], &self.then[..]].concat(),
        };
        let bounds = [&[0], &cuts[..], &[length]].concat();
        require!(bounds.is_sorted_by(|a, b| a < b), "it cannot cut {length} at {cuts:?}");
        Ok(bounds.iter().tuple_windows().map(|(start, end)| end - start).collect())
    }
}

impl Operator for Split {
    fn fits(site: &Site) -> bool {
        is_movable(site) && site.shape().iter().any(|size| *size > 1) && site.dialect.flow != Flow::Fx
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let axis = choices.pick(&site.shape().iter().positions(|size| *size > 1).collect_vec());
        let (length, axis) = (site.shape()[axis], draw_axis(choices, site, axis));
        let even = Self { axis, parts: Some(choices.pick(&[2, 3, 3, 4])), ..Self::default() };
        let sizes = even.sizes(site.shape()).ok().filter(|sizes| sizes.iter().all_equal() || site.has_opset(18));
        if is_rich(site) && sizes.is_some() && choices.evenly() {
            return (even, vec![]);
        }
        let at = choices.between(1, length - 1);
        let then =
            (is_rich(site) && at + 1 < length && choices.sometimes()).then(|| choices.between(at + 1, length - 1));
        (Self { axis, at, then: then.into_iter().collect(), parts: None }, vec![])
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let [x] = exactly(operands)?;
        let axis = axis_of(self.axis, x.rank())?;
        Ok(self.sizes(&x.shape)?.into_iter().map(|size| resized(&x.shape, axis, size)).collect())
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let (axis, mut rest) = (valid_axis(self.axis, operands[0].ndim()), operands[0].view());
        let part = |result: &&TensorType| {
            let (front, back) = rest.clone().split_at(Axis(axis), result.shape[axis]);
            rest = back;
            front.as_standard_layout().into_owned()
        };
        eval.results.iter().map(part).collect()
    }

    fn variants(&self, operands: &[&TensorType]) -> Vec<Variant> {
        let is_uneven =
            self.parts.is_some() && self.sizes(&operands[0].shape).is_ok_and(|sizes| !sizes.iter().all_equal());
        holding([(Variant::Uneven, is_uneven)])
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        check_axis(node, self.axis)?;
        let sizes = self.sizes(node.site.shape())?;
        let call = match (node.opset(), sizes.iter().all_equal()) {
            (18.., is_even) if is_even || self.parts.is_some() => node.call("Split").set("num_outputs", sizes.len()),
            (_, true) => node.call("Split"),
            _ if self.parts.is_some() => return Err("uneven parts need opset 18".into()),
            (13.., _) => Call::new("Split", [node.input(0), node.integers("sizes", sizes)]),
            _ => node.call("Split").set("split", sizes),
        };
        node.finish(call.unless("axis", self.axis, 0))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        match self.parts {
            Some(1) => Err("PyTorch needs two parts".into()),
            Some(parts) => node.call("torch.chunk", &format!("{parts}, {}", self.axis)),
            None => node.call("torch.split", &format!("{:?}, {}", self.sizes(node.site.shape())?, self.axis)),
        }
    }
}

/// The cut along one axis.
#[derive(Clone, Copy)]
struct Cut {
    axis: i64,
    start: i64,
    end: Option<i64>,
    step: i64,
}

impl Cut {
    fn draw(choices: &mut Choices, site: &Site, axis: usize) -> Self {
        let size = site.shape()[axis];
        let first = choices.between(0, size - 1);
        let last = choices.between(first, size - 1);
        let (axis, is_far) = (draw_axis(choices, site, axis), is_rich(site) && choices.sometimes());
        if site.is_onnx() && choices.rarely() {
            let start = if is_far && last + 1 == size { FAR } else { choices.signed(last, size) };
            let end = if first > 0 { Some(choices.signed(first - 1, size)) } else { is_far.then_some(-FAR) };
            return Self { axis, start, end, step: choices.mostly(&[-1, -2]) };
        }
        let start = if is_far && first == 0 { -FAR } else { choices.signed(first, size) };
        let end = if last + 1 < size { Some(choices.signed(last + 1, size)) } else { is_far.then_some(FAR) };
        Self { axis, start, end, step: choices.mostly(&[1, 2, 2, 3]) }
    }

    /// What it takes of an axis of this size, in ndarray's terms: a range, walked from its end if the step is negative.
    fn range(self, size: usize) -> std::ops::Range<usize> {
        let (size, back) = (size as i64, i64::from(self.step < 0));
        let resolve = |index: i64| ((if index < 0 { index + size } else { index }) + back).clamp(0, size) as usize;
        match self.step < 0 {
            false => resolve(self.start)..self.end.map_or(size as usize, resolve),
            true => self.end.map_or(0, resolve)..resolve(self.start),
        }
    }
}

impl Slice {
    fn cuts(&self) -> Vec<Cut> {
        let Self { axis, start, end, step, .. } = *self;
        let further = self.also.iter().map(|&[axis, start, end, step]| Cut { axis, start, end: Some(end), step });
        [Cut { axis, start, end, step }].into_iter().chain(further).collect()
    }
}

impl Operator for Slice {
    fn fits(site: &Site) -> bool {
        // FX slices floats, and quantizes them again at the scale of their reader's result.
        is_movable(site) && site.rank() > 0 && !(site.is_quantized_byte() && site.dialect.flow == Flow::Fx)
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let rank = site.rank();
        let first = rank - 1 - choices.between(0, rank - 1);
        let Cut { axis, start, end, step } = Cut::draw(choices, site, first);
        let mut also = vec![];
        if is_rich(site) && rank > 1 && choices.sometimes() {
            let second = (first + choices.between(1, rank - 1)) % rank;
            let Cut { axis, start, end, step } = Cut::draw(choices, site, second);
            also.push([axis, start, end.unwrap_or(FAR * step.signum()), step]);
        }
        let omit_axes = site.is_onnx() && axis == 0 && also.iter().all(|cut| cut[0] == 1) && choices.evenly();
        (Self { axis, start, end, step, also, omit_axes }, vec![])
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let (mut shape, cuts) = (exactly::<1>(operands)?[0].shape.clone(), self.cuts());
        let axes = distinct_axes(&cuts.iter().map(|cut| cut.axis).collect_vec(), shape.len())?;
        for (axis, cut) in axes.into_iter().zip(cuts) {
            require!(cut.step != 0, "its step cannot be 0");
            shape[axis] = cut.range(shape[axis]).len().div_ceil(cut.step.unsigned_abs() as usize);
        }
        Ok(vec![shape])
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        let mut x = operands[0].view();
        for cut in self.cuts() {
            let axis = Axis(valid_axis(cut.axis, x.ndim()));
            x.slice_axis_inplace(axis, ndarray::Slice::from(cut.range(x.len_of(axis))).step_by(cut.step as isize));
        }
        copied(eval, x)
    }

    fn variants(&self, _: &[&TensorType]) -> Vec<Variant> {
        holding([(Variant::Backwards, self.cuts().iter().any(|cut| cut.step < 0))])
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        let cuts = self.cuts();
        cuts.iter().try_for_each(|cut| check_axis(node, cut.axis))?;
        let is_in_order = cuts.iter().map(|cut| cut.axis).eq(0..cuts.len() as i64);
        require!(!self.omit_axes || is_in_order, "only the first axes can be left out");
        let mut list = |role, is_given: bool, field: fn(&Cut) -> i64| {
            if is_given { node.integers(role, cuts.iter().map(field).collect_vec()) } else { String::new() }
        };
        let parameters = [
            list("start", true, |cut| cut.start),
            list("end", true, |cut| cut.end.unwrap_or(i64::MAX * cut.step.signum())),
            list("axis", !self.omit_axes, |cut| cut.axis),
            list("step", cuts.iter().any(|cut| cut.step != 1), |cut| cut.step),
        ];
        node.finish(Call::new("Slice", [node.input(0)].into_iter().chain(parameters)))
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        let mut parts = vec![];
        for Cut { axis, start, end, step } in self.cuts() {
            require!(step > 0, "PyTorch does not slice backwards");
            let axis = valid_axis(axis, node.site.rank());
            parts.resize(parts.len().max(axis + 1), ":".to_string());
            parts[axis] = format!("{start}:{}:{step}", end.iter().join(""));
        }
        Ok(Spelling::Expression(format!("{}[{}]", node.x(), parts.join(", "))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backward_cut_starts_at_its_start_and_stops_before_its_end() {
        let range = |start, end| Cut { axis: 0, start, end, step: -1 }.range(5);
        assert_eq!([range(3, Some(0)), range(-1, None), range(FAR, Some(-FAR))], [1..4, 0..5, 0..5]);
    }
}
