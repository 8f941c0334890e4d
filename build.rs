fn main() {
    // The binary holds these cases, and a new file among them changes no source.
    println!("cargo::rerun-if-changed=corpus");
}
