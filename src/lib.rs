//! Generates small quantized graphs, compiles them with real Apache TVM, and says whether each
//! result is legal.
//!
//! [`cases`] is a `proptest` strategy for [`Case`]s, and a [`Harness`] judges them:
//!
//! ```no_run
//! use quantfuzz::{Case, Harness, Route, Toolchains};
//!
//! let case = Case::from_bytes(Route::OnnxRelax, b"any bytes give a valid case");
//! let judgement = Harness::new(Toolchains::default()).check(&case)?;
//! println!("{case}\n{}: {}", judgement.verdict(), judgement.summary());
//! # Ok::<(), quantfuzz::Error>(())
//! ```

mod bench;
mod campaign;
mod case;
mod cli;
mod compiler;
mod device;
mod error;
mod finding;
#[cfg(test)]
mod frozen;
mod generate;
mod graph;
mod history;
mod identity;
mod import;
mod interpret;
mod interrupt;
mod judge;
#[doc(hidden)]
pub mod libfuzzer;
mod locate;
mod model;
mod ops;
mod options;
mod program;
mod reduce;
mod report;
mod route;
mod same;
mod source;
#[cfg(test)]
mod stand_in;
mod tensor;
mod toolchain;
mod worker;

pub use case::{Case, Verdict};
#[doc(hidden)]
pub use cli::main;
pub use error::Error;
pub use generate::cases;
pub use graph::CaseError;
pub use judge::{Array, Harness, Judgement};
pub use route::Route;
pub use toolchain::Toolchains;

/// A short, stable fingerprint of some text.
fn digest(text: impl AsRef<[u8]>) -> String {
    use sha2::Digest;
    sha2::Sha256::digest(text)[..4].iter().map(|byte| format!("{byte:02x}")).collect()
}
