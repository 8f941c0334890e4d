fn main() {
    // The binary holds these cases and fixes, and a new file among them changes no source.
    println!("cargo::rerun-if-changed=corpus");
    println!("cargo::rerun-if-changed=fixes");
}
