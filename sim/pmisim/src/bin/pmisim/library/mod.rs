//! `pmisim lib`: a model's C libraries, with their headers and pkg-config files.

mod binary;
mod headers;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use pmisim::Settings;
use pmisim_engine::printable;
use pmisim_proto::wire::Wire;

use crate::model;
use crate::problem::Problem;

/// Each library's name, and the interface that it is for.
const LIBRARIES: [(&str, Wire); 2] = [("pmi", Wire::One), ("pmi2", Wire::Two)];

#[derive(clap::Args, Debug)]
pub struct Args {
    /// Whose library to imitate; see `pmisim list models`
    #[arg(long, value_name = "NAME|FILE", default_value = "reference")]
    model: String,
    /// Where to write `lib` and `include`
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

pub fn run(args: &Args) -> Result<u8, Problem> {
    let settings = model::load(&args.model)?.settings;
    let write = || {
        let [lib, include, packages] =
            ["lib", "include", "lib/pkgconfig"].map(|name| args.out.join(name));
        [&include, &packages].into_iter().try_for_each(std::fs::create_dir_all)?;
        write_binaries(&settings, &lib)?;
        for (name, api) in LIBRARIES {
            replace(&include.join(format!("{name}.h")), headers::write(api, &settings).as_bytes())?;
            replace(&packages.join(format!("{name}.pc")), package(name).as_bytes())?;
        }
        io::Result::Ok(())
    };
    let out = printable(&args.out.to_string_lossy());
    write().map_err(|error| Problem::usage(format_args!("cannot write to `{out}`: {error}")))?;
    _ = writeln!(
        io::stdout(),
        "wrote libpmi.so and libpmi2.so to {out}/lib, and their headers to {out}/include"
    );
    Ok(0)
}

/// Writes each library under the name that programs load, with a link for the linker.
pub fn write_binaries(settings: &Settings, folder: &Path) -> io::Result<()> {
    for (name, api) in LIBRARIES {
        let (soname, link) = (format!("lib{name}.so.0"), folder.join(format!("lib{name}.so")));
        replace(&folder.join(&soname), &binary::tailor(&soname, api, settings)?)?;
        remove(&link).and_then(|()| std::os::unix::fs::symlink(soname, link))?;
    }
    Ok(())
}

/// A new file, since a running program may have the old one mapped, or it may link to another's.
fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    remove(path).and_then(|()| std::fs::write(path, bytes))
}

fn remove(path: &Path) -> io::Result<()> {
    std::fs::remove_file(path)
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// It names no path, so the folder can move.
fn package(name: &str) -> String {
    format!(
        "prefix=${{pcfiledir}}/../..\nlibdir=${{prefix}}/lib\nincludedir=${{prefix}}/include\n\n\
         Name: {name}\nDescription: pmisim's lib{name} for one vendor model\nVersion: {}\n\
         Libs: -L${{libdir}} -l{name}\nCflags: -I${{includedir}}\n",
        env!("CARGO_PKG_VERSION"),
    )
}
