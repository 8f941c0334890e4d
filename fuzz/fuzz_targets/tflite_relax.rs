#![no_main]

quantfuzz_fuzz::tvm_target!(TfliteRelax);
