//! C programs for ranks to run.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::{Finish, Finished};

pub fn workspace() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// Where `.ci/install-real` puts things.
pub fn real() -> PathBuf {
    std::env::var_os("PMISIM_REAL").map_or(workspace().join("target/real"), PathBuf::from)
}

pub fn rpath(lib: &Path) -> String {
    format!("-Wl,-rpath,{}", lib.display())
}

/// What `pmisim lib` writes for a model.
pub fn libraries(model: &str) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let written = crate::pmisim(&format!("lib --model {model} --out")).arg(folder.path()).finish();
    assert_eq!(written.code, Some(0), "{written:#?}");
    folder
}

/// Runs the C compiler on `source`, with `./app` in `folder` as its output.
pub fn cc(source: &Path, include: &Path, lib: &Path, flags: &[&str], folder: &Path) -> Finished {
    let mut cc = Command::new("cc");
    cc.arg(source)
        .arg("-o")
        .arg(folder.join("app"))
        .arg("-I")
        .arg(include)
        .arg("-L")
        .arg(lib)
        .args(flags)
        .finish()
}

/// A program from `tests/programs`, compiled as `./app` in a folder of its own.
pub struct App {
    pub folder: TempDir,
    /// The PMI version that MPICH is told to speak.
    pmi: u8,
}

impl App {
    pub fn compile(source: &str, include: &Path, lib: &Path, flags: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let compiled =
            cc(&Path::new("tests/programs").join(source), include, lib, flags, folder.path());
        assert_eq!(compiled.code, Some(0), "has .ci/install-real been run? {}", compiled.stderr);
        Self { folder, pmi: 1 }
    }

    /// Linked with a model's libraries, which are gone again, so that it needs pmisim to find some.
    pub fn linked(source: &str, model: &str, flags: &[&str]) -> Self {
        let folder = libraries(model);
        let flags = [flags, &["-Wall", "-Wextra", "-Werror"]].concat();
        Self::compile(source, &folder.path().join("include"), &folder.path().join("lib"), &flags)
    }

    /// `mpi.c` with the headers of one installation and the library of another.
    pub fn mpi(headers: &str, library: &str) -> Self {
        let lib = real().join(library).join("lib");
        Self::compile(
            "mpi.c",
            &real().join(headers).join("include"),
            &lib,
            &["-lmpi", &rpath(&lib)],
        )
    }

    /// Linked with Slurm's own libpmi2.
    pub fn slurm(source: &str) -> Self {
        let usr = real().join("slurm/usr");
        let lib = usr.join(format!("lib/{}-linux-gnu", std::env::consts::ARCH));
        Self::compile(source, &usr.join("include/slurm"), &lib, &["-lpmi2", &rpath(&lib)])
    }

    pub fn mpich((version, pmi): (&str, u8)) -> Self {
        println!("MPICH {version}, PMI-{pmi}");
        let name = format!("mpich-{version}");
        Self { pmi, ..Self::mpi(&name, &name) }
    }

    /// Runs pmisim with no network but loopback, as an MPI library needs.
    pub fn pmisim(&self, line: &str) -> Finished {
        let mut command = Command::new(workspace().join(".ci/loopback-only"));
        command
            .arg(env!("CARGO_BIN_EXE_pmisim"))
            .args(shlex::split(line).unwrap())
            .stdin(Stdio::null());
        command
            .env("MPIR_CVAR_PMI_VERSION", self.pmi.to_string())
            .current_dir(&self.folder)
            .finish()
    }

    /// Runs pmisim for a program that opens no socket of its own.
    pub fn plainly(&self, line: &str) -> Finished {
        crate::pmisim(line).current_dir(&self.folder).finish()
    }
}
