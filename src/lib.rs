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

mod campaign;
mod case;
mod check;
mod cli;
mod error;
mod frontend;
#[cfg(test)]
mod frozen;
mod generate;
mod interrupt;
mod ir;
#[cfg(test)]
mod layering;
#[doc(hidden)]
pub mod libfuzzer;
mod oracle;
mod report;
mod route;
mod runner;
#[cfg(test)]
mod stand_in;
mod store;
mod target;
mod triage;

pub use case::{Case, Verdict};
#[doc(hidden)]
pub use cli::main;
pub use error::{CaseError, Error};
pub use generate::cases;
pub use oracle::{Array, Harness, Judgement};
pub use route::Route;
pub use runner::Toolchains;

/// A short, stable fingerprint of some text.
fn digest(text: impl AsRef<[u8]>) -> String {
    digest_of(text.as_ref()).expect("memory can be read")
}

/// As `digest`, without holding it all at once. TVM's library has hundreds of megabytes.
fn digest_of(source: impl std::io::Read) -> std::io::Result<String> {
    use std::io::BufRead;

    use sha2::Digest;
    let (mut source, mut hash) = (std::io::BufReader::with_capacity(1 << 16, source), sha2::Sha256::new());
    while let chunk @ [_, ..] = source.fill_buf()? {
        let length = chunk.len();
        hash.update(chunk);
        source.consume(length);
    }
    Ok(hash.finalize()[..4].iter().map(|byte| format!("{byte:02x}")).collect())
}
