//! The real binary against the real toolchains. One test binary keeps every core busy to the end.

mod autoquant;
mod campaign;
mod causes;
mod common;
mod corpus;
mod devices;
mod faults;
mod findings;
mod gate;
mod input;
mod models;
mod occurrences;
mod package;
mod passes;
mod same_bug;
mod statuses;
mod tflite;
