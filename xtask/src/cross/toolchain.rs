//! A compiler with a standard library for a musl target.
//!
//! rustup's is used where rustup can fetch it. Elsewhere, on Debian 12, a copy of the compiler in
//! the cache gets one built from conda-forge's `rust-src`, over Debian's musl and libunwind.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use kafka_launcher::{cache_dir, run};

use super::{Target, debian};
use crate::workspace::{cargo, execute};

/// Debian's libunwind is built for glibc, and calls this to print its own diagnostics.
const MISSING_FROM_MUSL: &str = r#"#![no_std]
extern "C" {
    fn fputs(text: *const u8, file: *mut u8) -> i32;
}
#[no_mangle]
pub unsafe extern "C" fn __fprintf_chk(file: *mut u8, _flag: i32, format: *const u8) -> i32 {
    fputs(format, file)
}
"#;

pub(super) struct Toolchain {
    target: Target,
    sysroot: PathBuf,
}

impl Toolchain {
    pub(super) fn for_target(target: Target) -> Result<Self> {
        let rustc = |argument| run(Command::new("rustc").arg(argument));
        let installed = Self { target, sysroot: rustc("--print=sysroot")?.trim().into() };
        let version = rustc("--version")?;
        let version = version.split(' ').nth(1).context("rustc gave no version")?;
        let copy = Self { target, sysroot: cache_dir()?.join("cross").join(version) };

        if installed.libraries().exists() {
            return Ok(installed);
        }
        if !copy.finished_mark().exists() {
            if execute(Command::new("rustup").args(["target", "add", target.triple()])).is_ok() {
                return Ok(installed);
            }
            eprintln!("building the standard library for {} instead", target.triple());
            copy.copy_compiler(&installed.sysroot, version)?;
            copy.add_c_runtime()?;
            copy.build_standard_library()?;
            fs::write(copy.finished_mark(), "")?;
        }
        Ok(copy)
    }

    /// A stripped release build, which fails if anything tries to compile C.
    pub(super) fn build(&self) -> Command {
        let triple = self.target.triple();
        let linker = format!("CARGO_TARGET_{}_LINKER", triple.to_uppercase().replace('-', "_"));
        let mut cargo = cargo(&["build", "--release", "--target", triple]);
        cargo.env("RUSTC", self.sysroot.join("bin/rustc")).env(linker, "rust-lld");
        // rustc takes its sysroot from where its own shared library is found.
        cargo.env("LD_LIBRARY_PATH", self.sysroot.join("lib"));
        cargo.envs([("CC", "false"), ("CXX", "false"), ("CARGO_PROFILE_RELEASE_STRIP", "symbols")]);
        cargo
    }

    fn libraries(&self) -> PathBuf {
        self.sysroot.join("lib/rustlib").join(self.target.triple()).join("lib")
    }

    fn finished_mark(&self) -> PathBuf {
        self.libraries().join(".finished")
    }

    fn copy_compiler(&self, from: &Path, version: &str) -> Result<()> {
        if self.sysroot.exists() {
            return Ok(());
        }
        fs::create_dir_all(cache_dir()?.join("cross"))?;
        let scratch = tempfile::tempdir_in(cache_dir()?.join("cross"))?;
        let (copy, conda) = (scratch.path().join("rust"), scratch.path().join("conda"));
        fs::create_dir(&copy)?;
        run(Command::new("cp").arg("-a").args([from.join("bin"), from.join("lib")]).arg(&copy))?;
        if !copy.join("lib/rustlib/src").exists() {
            crate::conda::install(&conda, &[format!("rust-src={version}")])?;
            fs::rename(conda.join("lib/rustlib/src"), copy.join("lib/rustlib/src"))?;
        }
        Ok(fs::rename(copy, &self.sysroot)?)
    }

    /// What rustup ships as `self-contained`: libc, the start-up objects and the unwinder.
    fn add_c_runtime(&self) -> Result<()> {
        let (target, runtime) = (self.target, self.libraries().join("self-contained"));
        fs::create_dir_all(&runtime)?;
        let (musl, gnu) = (target.library_folder("musl"), target.library_folder("gnu"));
        for (package, folder, files) in [
            // libdl.a and libpthread.a are empty, but libunwind asks for them by name.
            ("musl-dev", musl, "crt1.o rcrt1.o Scrt1.o crti.o crtn.o libc.a libdl.a libpthread.a"),
            ("libgcc-12-dev", format!("gcc/{gnu}/12"), "crtbegin.o crtbeginS.o crtend.o crtendS.o"),
            ("libunwind-14-dev", "llvm-14/lib".to_owned(), "libunwind.a"),
        ] {
            let folder =
                debian::unpack(package, target.debian_architecture())?.join("usr/lib").join(folder);
            for file in files.split(' ') {
                fs::copy(folder.join(file), runtime.join(file))
                    .with_context(|| format!("{package} has no {file}"))?;
            }
        }
        Ok(())
    }

    /// Puts it where rustup would, so that later builds are plain stable cargo.
    fn build_standard_library(&self) -> Result<()> {
        let (triple, scratch) = (self.target.triple(), tempfile::tempdir()?);
        let dir = scratch.path();
        let manifest =
            "[package]\nname = 'empty'\nedition = '2021'\n[lib]\npath = 'lib.rs'\n[workspace]";
        fs::write(dir.join("Cargo.toml"), manifest)?;
        fs::write(dir.join("lib.rs"), "")?;
        let mut build = self.build();
        build.args(["--target-dir=target", "-Zbuild-std=std,panic_abort,panic_unwind"]);
        build.envs([("RUSTC_BOOTSTRAP", "1"), ("RUSTFLAGS", "-Cembed-bitcode=yes")]);
        execute(build.current_dir(dir))?;
        for entry in fs::read_dir(dir.join("target").join(triple).join("release/deps"))? {
            let (path, name) = entry.map(|entry| (entry.path(), entry.file_name()))?;
            let is_library = path.extension().is_some_and(|e| e == "rlib" || e == "rmeta");
            if is_library && !name.to_string_lossy().starts_with("libempty-") {
                fs::copy(path, self.libraries().join(name))?;
            }
        }

        fs::write(dir.join("shim.rs"), MISSING_FROM_MUSL)?;
        let mut rustc = Command::new(self.sysroot.join("bin/rustc"));
        rustc.args(["--target", triple, "--crate-type=lib", "--emit=obj", "-O", "-Cpanic=abort"]);
        run(rustc.arg("shim.rs").env_remove("LD_LIBRARY_PATH").current_dir(dir))?;
        let unwinder = self.libraries().join("self-contained/libunwind.a");
        run(Command::new("ar").arg("rs").arg(unwinder).arg(dir.join("shim.o"))).map(drop)
    }
}
