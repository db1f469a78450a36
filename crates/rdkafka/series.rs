//! The build script of the facades that compile this crate's source as an older rdkafka. It sets
//! `before_0_N` for each later series N that changed something.

fn main() {
    let series: u32 = env!("CARGO_PKG_VERSION_MINOR").parse().expect("a version is numbers");
    for later in 37..=39 {
        println!("cargo::rustc-check-cfg=cfg(before_0_{later})");
        if series < later {
            println!("cargo::rustc-cfg=before_0_{later}");
        }
    }
    println!("cargo::rerun-if-changed=../series.rs");
}
