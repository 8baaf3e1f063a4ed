//! The build script of both servers. It links a release compactly, since much of a server's memory is its own file.
//!
//! Each option is tried on an empty program first, so a linker or a C library that lacks it builds the server without.

use std::{env, fs, path::PathBuf, process::Command};

/// Merges functions that compile to the same code, and packs the table of relocations.
const OPTIONS: [&str; 2] = ["-Wl,--icf=all", "-Wl,-z,pack-relative-relocs"];

fn main() {
    println!("cargo::rerun-if-changed=../runtime/link.rs");
    if variable("PROFILE") == "release" && variable("HOST") == variable("TARGET") {
        for option in OPTIONS.into_iter().filter(|option| works(option)) {
            println!("cargo::rustc-link-arg-bins={option}");
        }
    }
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}

fn works(option: &str) -> bool {
    let program = PathBuf::from(variable("OUT_DIR")).join("probe");
    let source = program.with_extension("rs");
    let mut compile = Command::new(variable("RUSTC"));
    compile.arg(&source).arg("-o").arg(&program).arg(format!("-Clink-arg={option}"));
    compile.args(variable("CARGO_ENCODED_RUSTFLAGS").split('\x1f').filter(|flag| !flag.is_empty()));
    compile.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    let succeeds = |command: &mut Command| command.output().is_ok_and(|output| output.status.success());
    fs::write(source, "fn main() {}").is_ok() && succeeds(&mut compile) && succeeds(&mut Command::new(program))
}
