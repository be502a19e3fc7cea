//! The spawn request, which has lists and so does not fit the other messages' mould.

use crate::wire::{Fields, Quoted, WireError, Writer, find, integer};

type Pair = (Vec<u8>, Vec<u8>);

/// A request for a new job.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Spawn {
    /// Its programs; several for `MPI_Comm_spawn_multiple`.
    pub apps: Vec<App>,
    /// Keys and values that the new job's store starts with.
    pub preput: Vec<Pair>,
}

/// One program of a job.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct App {
    /// The executable.
    pub program: Vec<u8>,
    /// How many ranks run it.
    pub size: u32,
    /// Its arguments.
    pub args: Vec<Vec<u8>>,
    /// Info keys and values, in the caller's order.
    pub info: Vec<Pair>,
}

impl App {
    /// The value of an info key.
    pub fn info(&self, key: &str) -> Option<&[u8]> {
        self.info.iter().rev().find(|pair| pair.0 == key.as_bytes()).map(|pair| &*pair.1)
    }
}

/// What each wire format calls the fields.
struct Names {
    program: &'static str,
    size: &'static str,
    arg_count: &'static str,
    arg: &'static str,
    first_arg: usize,
    /// The count, then the prefixes of keys and of values.
    preput: [&'static str; 3],
    info: [&'static str; 3],
}

const ONE: Names = Names {
    program: "execname",
    size: "nprocs",
    arg_count: "argcnt",
    arg: "arg",
    first_arg: 1,
    preput: ["preput_num", "preput_key_", "preput_val_"],
    info: ["info_num", "info_key_", "info_val_"],
};

const TWO: Names = Names {
    program: "subcmd",
    size: "maxprocs",
    arg_count: "argc",
    arg: "argv",
    first_arg: 0,
    preput: ["preputcount", "ppkey", "ppval"],
    info: ["infokeycount", "infokey", "infoval"],
};

/// The fields of one program, by name.
#[derive(Default)]
struct Section<'a>(std::collections::BTreeMap<&'a [u8], Vec<u8>>);

impl Section<'_> {
    fn take(&mut self, name: &str) -> Result<Vec<u8>, String> {
        self.0.remove(name.as_bytes()).ok_or_else(|| format!("no field `{name}`"))
    }

    fn number(&mut self, name: &str) -> Result<u32, String> {
        integer(&self.take(name)?).ok_or_else(|| format!("no valid number for `{name}`"))
    }

    fn count(&mut self, name: &str) -> Result<usize, String> {
        Ok(if self.0.contains_key(name.as_bytes()) { self.number(name)? as usize } else { 0 })
    }

    fn pairs(&mut self, [count, key, value]: [&str; 3]) -> Result<Vec<Pair>, String> {
        (0..self.count(count)?)
            .map(|i| Ok((self.take(&format!("{key}{i}"))?, self.take(&format!("{value}{i}"))?)))
            .collect()
    }

    fn app(&mut self, names: &Names) -> Result<App, String> {
        let args = (0..self.count(names.arg_count)?)
            .map(|i| self.take(&format!("{}{}", names.arg, names.first_arg + i)))
            .collect::<Result<_, _>>()?;
        let (program, size) = (self.take(names.program)?, self.number(names.size)?);
        Ok(App { program, size, args, info: self.pairs(names.info)? })
    }
}

impl Spawn {
    /// Reads PMI-1's blocks.
    pub(crate) fn read_blocks(body: &[u8]) -> Result<Self, WireError> {
        let read = || {
            let (mut spawn, mut section) = (Self::default(), Section::default());
            for line in body.split(|&b| b == b'\n') {
                if line == b"endcmd" {
                    if section.take("mcmd")? != b"spawn" {
                        return Err("an unknown command".to_owned());
                    }
                    spawn.apps.push(section.app(&ONE)?);
                    // The job has one list. MPICH 3 repeats it in each block; MPICH 5 does not.
                    if spawn.preput.is_empty() {
                        spawn.preput = section.pairs(ONE.preput)?;
                    }
                    section = Section::default();
                } else {
                    let at =
                        find(b'=', line).ok_or_else(|| format!("no `=` in {}", Quoted(line)))?;
                    section.0.insert(&line[..at], line[at + 1..].to_vec());
                }
            }
            Ok(spawn)
        };
        read().map_err(|problem: String| WireError::new(problem, body))
    }

    /// Reads PMI-2's fields, in which `subcmd` starts each program.
    pub(crate) fn read_fields(fields: &Fields<'_>) -> Result<Self, WireError> {
        let mut sections = vec![Section::default()];
        for field in fields.clone() {
            if field.name == TWO.program.as_bytes() {
                sections.push(Section::default());
            }
            let section = sections.last_mut().expect("it starts with one");
            section.0.insert(field.name, fields.text(field)?.into_owned());
        }
        let (head, apps) = sections.split_first_mut().expect("it starts with one");
        let mut read = || {
            if head.number("ncmds")? as usize != apps.len() {
                return Err("a wrong `ncmds`".to_owned());
            }
            let apps = apps.iter_mut().map(|app| app.app(&TWO)).collect::<Result<_, _>>()?;
            Ok(Self { apps, preput: head.pairs(TWO.preput)? })
        };
        read().map_err(|problem| fields.invalid(problem))
    }

    pub(crate) fn write_blocks(&self, out: &mut Vec<u8>) {
        for (i, app) in self.apps.iter().enumerate() {
            let mut line = |name: &str, value: &[u8]| {
                out.extend([name.as_bytes(), b"=", value, b"\n"].concat());
            };
            line("mcmd", b"spawn");
            line(ONE.size, &decimal(app.size as usize));
            line(ONE.program, &app.program);
            line("totspawns", &decimal(self.apps.len()));
            line("spawnssofar", &decimal(i + 1));
            write_args(&app.args, &ONE, &mut line);
            write_pairs(&self.preput, ONE.preput, &mut line);
            write_pairs(&app.info, ONE.info, &mut line);
            out.extend_from_slice(b"endcmd\n");
        }
    }

    pub(crate) fn write_fields<'w, 'o>(&self, writer: &'w mut Writer<'o>) -> &'w mut Writer<'o> {
        let mut field = |name: &str, value: &[u8]| _ = writer.text(name, value);
        field("ncmds", &decimal(self.apps.len()));
        write_pairs(&self.preput, TWO.preput, &mut field);
        for app in &self.apps {
            field(TWO.program, &app.program);
            field(TWO.size, &decimal(app.size as usize));
            write_args(&app.args, &TWO, &mut field);
            write_pairs(&app.info, TWO.info, &mut field);
        }
        writer
    }
}

fn decimal(number: usize) -> Vec<u8> {
    number.to_string().into_bytes()
}

fn write_args(args: &[Vec<u8>], names: &Names, field: &mut impl FnMut(&str, &[u8])) {
    field(names.arg_count, &decimal(args.len()));
    for (i, arg) in args.iter().enumerate() {
        field(&format!("{}{}", names.arg, names.first_arg + i), arg);
    }
}

fn write_pairs(
    pairs: &[Pair],
    [count, key, value]: [&str; 3],
    field: &mut impl FnMut(&str, &[u8]),
) {
    field(count, &decimal(pairs.len()));
    for (i, pair) in pairs.iter().enumerate() {
        field(&format!("{key}{i}"), &pair.0);
        field(&format!("{value}{i}"), &pair.1);
    }
}
