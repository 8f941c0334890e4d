//! How far each kind of step of a model from `relay.quantize` may be off.

/// A kind of error in one step of the integer model.
pub struct Limit {
    what: &'static str,
    /// In steps of the scale that TVM chose for the result.
    pub most: f64,
}

/// In the order in which `stepwise_runner` returns the errors.
pub const LIMITS: [Limit; 8] = [
    Limit { what: "the steps between a quantized tensor and its real value", most: 0.5 },
    // The greatest weight is scaled to 128, and the quantized values end at 127.
    Limit { what: "the steps by which a weight is clipped", most: 1.0 },
    // A power of two is less than twice the greatest weight.
    Limit { what: "the quantized values above the greatest weight", most: 64.0 },
    Limit { what: "the steps of error in an integer operator that needs no rounding", most: 0.0 },
    // One operand of each element is moved to a finer scale.
    Limit { what: "the steps of error in a sum or a concatenation", most: 0.5 },
    // The quotient, or the bound, is truncated to a quantized value.
    Limit { what: "the steps of error in an average or a clip", most: 1.0 },
    Limit { what: "the steps between an output and its value when all steps are returned", most: 0.0 },
    Limit { what: "the outputs that annotation changes even with no rounding", most: 0.0 },
];

impl Limit {
    pub fn describe(&self, error: &str) -> String {
        format!("{} are {error}; legal is at most {}", self.what, self.most)
    }
}
