//! The place of the greatest or the least element, with which a classifier ends.

use super::concat_reshape_transpose::{check_axis, draw_axis};
use super::prelude::*;
use super::reduction::{reduce, reduced_shape};

attributes!(Argmax {
    axis: i64 = 0,
    keep_dims: bool = false,
    least: bool = false,
    /// Of equal elements take the last, not the first.
    select_last_index: bool = false,
});

/// The places that may hold the first greatest element.
fn first_greatest(lane: &[Interval]) -> Interval {
    let floor = lane.iter().fold(f64::NEG_INFINITY, |floor, x| floor.max(x.lo));
    let mut earlier = f64::NEG_INFINITY;
    let may_win = |(_, x): &(usize, &Interval)| {
        let wins = x.hi >= floor && x.hi > earlier;
        earlier = earlier.max(x.lo);
        wins
    };
    let places = lane.iter().enumerate().filter(may_win).map(|(at, _)| Interval::point(at as f64));
    places.reduce(Interval::hull).unwrap_or(Interval::ANY)
}

impl Operator for Argmax {
    fn fits(site: &Site) -> bool {
        site.rank() > 0 && site.is_number(1) && site.dialect.framework != Framework::Float
    }

    fn draw(choices: &mut Choices, site: &Site) -> (Self, Vec<Operand>) {
        let axis = choices.between(0, site.rank() - 1);
        let select_last_index = site.is_onnx() && site.has_opset(12) && choices.sometimes();
        let axis = draw_axis(choices, site, axis);
        (Self { axis, keep_dims: choices.evenly(), least: choices.sometimes(), select_last_index }, vec![])
    }

    fn shapes(&self, operands: &[&TensorType]) -> Result<Vec<Shape>, String> {
        let [x] = exactly(operands)?;
        Ok(reduced_shape(x, &[axis_of(self.axis, x.rank())?], self.keep_dims))
    }

    fn element(&self, _: &NodeTypes, _: usize) -> Result<Element, String> {
        Ok(Element::plain(DType::Int64))
    }

    fn evaluate(&self, eval: &Evaluation, operands: &[&Intervals]) -> Vec<Intervals> {
        reduce(eval, operands[0], &[valid_axis(self.axis, operands[0].ndim())], |lane| {
            let mut lane: Vec<Interval> = lane.iter().map(|x| if self.least { -*x } else { *x }).collect();
            if !self.select_last_index {
                return first_greatest(&lane);
            }
            lane.reverse();
            Interval::point(lane.len() as f64 - 1.0) - first_greatest(&lane)
        })
    }

    fn variants(&self, operands: &[&TensorType]) -> Vec<Variant> {
        Variant::of_numbers(operands[0])
    }

    fn onnx(&self, node: &mut onnx::Node) -> Result<(), String> {
        check_axis(node, self.axis)?;
        require!(!self.select_last_index || node.opset() >= 12, "select_last_index needs opset 12");
        let call = node.call(if self.least { "ArgMin" } else { "ArgMax" }).unless("axis", self.axis, 0);
        node.finish(
            call.unless("keepdims", u8::from(self.keep_dims), 1).flag("select_last_index", self.select_last_index),
        )
    }

    fn torch(&self, node: &torch::Node) -> Result<Spelling, String> {
        require!(!self.select_last_index, "PyTorch takes the first of equals");
        let function = if self.least { "torch.argmin" } else { "torch.argmax" };
        node.call(function, &format!("{}, {}", self.axis, python::boolean(self.keep_dims)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_exact_equals_the_first_wins_and_of_near_ones_either() {
        let (one, two) = (Interval::point(1.0), Interval::point(2.0));
        assert_eq!(first_greatest(&[one, two, two]), one);
        assert_eq!(first_greatest(&[one, two.widen(1e-6), two]), Interval::new(1.0, 2.0));
    }
}
