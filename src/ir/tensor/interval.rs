use std::fmt;
use std::ops::{Add, Div, Mul, Neg, Sub};

use super::number;

/// A closed range of real numbers.
///
/// Its own `f64` arithmetic is not rounded outwards: that error is 2^29 times smaller than the
/// `float32` error by which every inexact result is widened.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Interval {
    pub lo: f64,
    pub hi: f64,
}

impl Interval {
    /// What is legal where the specification gives no answer. It contains NaN too.
    pub const ANY: Self = Self { lo: f64::NEG_INFINITY, hi: f64::INFINITY };
    pub const ZERO: Self = Self::point(0.0);

    pub const fn new(lo: f64, hi: f64) -> Self {
        Self { lo, hi }
    }

    pub const fn point(value: f64) -> Self {
        Self::new(value, value)
    }

    pub fn is_bounded(self) -> bool {
        self.lo.is_finite() && self.hi.is_finite()
    }

    pub fn is_point(self) -> bool {
        self.lo == self.hi
    }

    pub fn mid(self) -> f64 {
        0.5 * (self.lo + self.hi)
    }

    pub fn width(self) -> f64 {
        self.hi - self.lo
    }

    pub fn magnitude(self) -> f64 {
        self.lo.abs().max(self.hi.abs())
    }

    /// How far outside `value` lies; zero if it is inside.
    pub fn excess(self, value: f64) -> f64 {
        match (self.is_bounded(), value.is_nan()) {
            (false, _) => 0.0,
            (true, true) => f64::INFINITY,
            (true, false) => (self.lo - value).max(value - self.hi).max(0.0),
        }
    }

    pub fn widen(self, by: f64) -> Self {
        Self::new(self.lo - by, self.hi + by)
    }

    /// Widens by a relative error.
    pub fn blur(self, relative: f64) -> Self {
        Self::new(self.lo - relative * self.lo.abs(), self.hi + relative * self.hi.abs())
    }

    pub fn hull(self, other: Self) -> Self {
        Self::new(self.lo.min(other.lo), self.hi.max(other.hi))
    }

    /// The image under a function that never decreases.
    pub fn rising(self, f: impl Fn(f64) -> f64) -> Self {
        Self::new(f(self.lo), f(self.hi))
    }

    /// The image under a function that is monotonic on each side of `turn`.
    pub fn turning(self, turn: f64, f: impl Fn(f64) -> f64) -> Self {
        let at = |x| Self::point(f(x));
        at(self.lo).hull(at(self.hi)).hull(at(turn.clamp(self.lo, self.hi)))
    }

    pub fn clamp(self, min: f64, max: f64) -> Self {
        self.rising(|x| x.max(min).min(max))
    }

    /// The integers from `min` to `max` to which members wrap around.
    pub fn wrap(self, (min, max): (f64, f64)) -> Self {
        let turns = self.rising(|x| ((x - min) / (max - min + 1.0)).floor());
        if turns.is_point() { self - turns * (max - min + 1.0) } else { Self::new(min, max) }
    }

    pub fn max(self, other: Self) -> Self {
        Self::new(self.lo.max(other.lo), self.hi.max(other.hi))
    }

    pub fn min(self, other: Self) -> Self {
        Self::new(self.lo.min(other.lo), self.hi.min(other.hi))
    }

    pub fn square(self) -> Self {
        self.turning(0.0, |x| x * x)
    }

    pub fn relu(self) -> Self {
        self.max(Self::ZERO)
    }

    /// The integers nearest to any member, with both neighbours of a tie.
    pub fn nearest_integers(self) -> Self {
        Self::new((self.lo - 0.5).ceil() + 0.0, (self.hi + 0.5).floor())
    }

    /// The sum of `terms` in any order, where each addition has the relative error `roundoff`.
    pub fn sum(terms: impl Iterator<Item = Self>, roundoff: f64) -> Self {
        let (sum, size, count) = terms.fold((Self::ZERO, 0.0, 0.0), |(sum, size, count), term| {
            (sum + term, size + term.magnitude(), count + 1.0)
        });
        sum.widen(count * roundoff * size)
    }
}

impl Add for Interval {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self::new(self.lo + other.lo, self.hi + other.hi)
    }
}

impl Neg for Interval {
    type Output = Self;
    fn neg(self) -> Self {
        Self::new(-self.hi, -self.lo)
    }
}

impl Sub for Interval {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self::new(self.lo - other.hi, self.hi - other.lo)
    }
}

impl Mul<f64> for Interval {
    type Output = Self;
    fn mul(self, factor: f64) -> Self {
        Self::point(self.lo * factor).hull(Self::point(self.hi * factor))
    }
}

impl Mul for Interval {
    type Output = Self;
    fn mul(self, other: Self) -> Self {
        (self * other.lo).hull(self * other.hi)
    }
}

impl Div for Interval {
    type Output = Self;
    fn div(self, other: Self) -> Self {
        if other.lo <= 0.0 && other.hi >= 0.0 {
            return Self::ANY;
        }
        self * Self::new(other.hi.recip(), other.lo.recip())
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A bound that printed as the `float32` outside it would make an illegal value look legal.
        let inward = |bound: f64, step: fn(f32) -> f32| {
            let (nearest, next) = (f64::from(bound as f32), f64::from(step(bound as f32)));
            let is_outside = bound.fract() != 0.0 && self.excess(nearest) > 0.0;
            number(if is_outside && self.excess(next) <= 0.0 { next } else { bound })
        };
        let (lo, hi) = (inward(self.lo, f32::next_up), inward(self.hi, f32::next_down));
        match self.is_bounded() {
            false => f.write_str("anything"),
            true if lo == hi => f.write_str(&lo),
            true => write!(f, "{lo} to {hi}"),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_float32_outside_an_interval_is_printed_as_its_bound() {
        assert_eq!(super::Interval { lo: 1.5 + 1e-9, hi: 2.5 - 1e-9 }.to_string(), "1.5000001 to 2.4999998");
    }

    use super::*;

    #[test]
    fn only_a_tie_rounds_both_ways() {
        assert_eq!(Interval::point(2.5).nearest_integers(), Interval::new(2.0, 3.0));
        assert_eq!(Interval::point(2.499).nearest_integers(), Interval::point(2.0));
        assert_eq!(Interval::point(-2.501).nearest_integers(), Interval::point(-3.0));
    }

    #[test]
    fn nan_is_legal_only_where_anything_is() {
        assert_eq!(Interval::ANY.excess(f64::NAN), 0.0);
        assert!(Interval::new(-1e30, 1e30).excess(f64::NAN) > 0.0);
    }

    #[test]
    fn products_take_signs_into_account() {
        assert_eq!(Interval::new(-2.0, 3.0) * Interval::new(-5.0, 1.0), Interval::new(-15.0, 10.0));
    }
}
