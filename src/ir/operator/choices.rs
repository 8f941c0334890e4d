use arbitrary::Unstructured;

/// Choices read from fuzzer bytes. Zero bytes, and running out of bytes, give the plainest choice.
pub struct Choices<'a>(Unstructured<'a>);

impl<'a> Choices<'a> {
    /// Chances in percent.
    pub const RARELY: u8 = 12;
    pub const SOMETIMES: u8 = 30;
    pub const EVENLY: u8 = 50;
    pub const USUALLY: u8 = 75;

    pub fn new(bytes: &'a [u8]) -> Self {
        Self(Unstructured::new(bytes))
    }

    pub fn between(&mut self, low: usize, high: usize) -> usize {
        self.0.int_in_range(low..=high).unwrap_or(low)
    }

    pub fn chance(&mut self, percent: u8) -> bool {
        self.between(0, 255) * 100 >= 256 * usize::from(100 - percent)
    }

    pub fn rarely(&mut self) -> bool {
        self.chance(Self::RARELY)
    }

    pub fn sometimes(&mut self) -> bool {
        self.chance(Self::SOMETIMES)
    }

    pub fn evenly(&mut self) -> bool {
        self.chance(Self::EVENLY)
    }

    pub fn usually(&mut self) -> bool {
        self.chance(Self::USUALLY)
    }

    pub fn pick<T: Clone>(&mut self, alternatives: &[T]) -> T {
        alternatives[self.between(0, alternatives.len() - 1)].clone()
    }

    /// The first choice, or sometimes another.
    pub fn mostly<T: Clone>(&mut self, alternatives: &[T]) -> T {
        if alternatives.len() > 1 && self.sometimes() { self.pick(&alternatives[1..]) } else { alternatives[0].clone() }
    }

    pub fn real(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * self.between(0, 255) as f64 / 255.0
    }

    pub fn seed(&mut self) -> u32 {
        self.between(0, u16::MAX.into()) as u32
    }

    /// `axis` of a tensor of this rank, counted from the front or from the back.
    pub fn signed(&mut self, axis: usize, rank: usize) -> i64 {
        axis as i64 - if self.sometimes() { rank as i64 } else { 0 }
    }
}
