//! What the fuzz targets share.

pub mod codec;

use std::sync::LazyLock;

use arbitrary::{Arbitrary, Unstructured};
use pmisim::{Model, Settings};
use pmisim_proto::wire::Wire;

/// The words of both wire formats. Random bytes would fail at the first.
const WORDS: &str = "cmd= mcmd=spawn\n endcmd\n init initack fullinit get_maxes get_appnum \
    get_my_kvsname get_universe_size put get barrier_in publish_name unpublish_name lookup_name \
    abort finalize kvs-put kvs-get kvs-fence job-getid info-getjobattr info-putnodeattr \
    info-getnodeattr name-publish name-unpublish name-lookup ring job-connect spawn -response \
    _result response_to_init maxes appnum my_kvsname barrier_out finalize_ack set pmi_version= \
    pmi_subversion= pmiid= pmirank= threaded= thrid= kvsname= jobid= key= value= wait= group= tag= \
    service= name= port= ring-left= ring-right= ring-count= exitcode= nprocs= execname= totspawns= \
    argcnt= arg1= preput_num= info_num= ncmds= subcmd= maxprocs= argc= rc= found= msg= rank= size= \
    kvsname_max= keylen_max= vallen_max= segments= kvs_0 PMI_process_mapping TRUE FALSE NODE WORLD \
    0 1 2 -1 4294967295 : , [ ]";

/// Bytes that are often nearly PMI.
#[derive(Debug, Arbitrary)]
pub enum Message<'a> {
    Raw(&'a [u8]),
    /// Framed as PMI-2 if true, and else as a line.
    Framed(bool, Vec<Piece>),
}

#[derive(Debug, Arbitrary)]
pub enum Piece {
    Word(u8),
    /// A word that starts a field.
    Field(u8),
    Byte(u8),
    Many(u8, u16),
}

impl Message<'_> {
    pub fn bytes(&self) -> Vec<u8> {
        static LIST: LazyLock<Vec<&str>> = LazyLock::new(|| WORDS.split(' ').collect());
        let word = |index: u8| LIST[usize::from(index) % LIST.len()].as_bytes();
        let (is_two, pieces) = match self {
            Self::Raw(bytes) => return bytes.to_vec(),
            Self::Framed(is_two, pieces) => (*is_two, pieces),
        };
        let mut body = b"cmd=".to_vec();
        for piece in pieces {
            match *piece {
                Piece::Word(index) => body.extend(word(index)),
                Piece::Field(index) => {
                    body.extend([if is_two { b";" } else { b" " }, word(index)].concat())
                }
                Piece::Byte(byte) => body.push(byte),
                Piece::Many(byte, count) => {
                    body.resize(body.len() + usize::from(count % 2048), byte)
                }
            }
        }
        match is_two {
            true => [format!("{:<6}", body.len() + 1).as_bytes(), &body, b";"].concat(),
            false => [&body[..], b"\n"].concat(),
        }
    }
}

/// The settings of a built-in model, or of a built-in scenario.
#[derive(Debug)]
pub struct Quirks(pub &'static Settings);

impl Arbitrary<'_> for Quirks {
    fn arbitrary(input: &mut Unstructured<'_>) -> arbitrary::Result<Self> {
        static ALL: LazyLock<Vec<Settings>> = LazyLock::new(|| {
            let models = Model::built_in_names().flat_map(Model::built_in);
            let scenarios = pmisim::built_in_names().flat_map(pmisim::built_in);
            let mut all: Vec<_> =
                models.chain(scenarios.map(|s| s.model)).map(|m| m.settings).collect();
            all.dedup();
            all
        });
        input.choose(&ALL).map(Self)
    }
}

/// A text that `wire` can carry. PMI-1 has no escapes, so it has only one word there.
pub fn carried(bytes: &[u8], wire: Wire) -> Vec<u8> {
    bytes.iter().copied().filter(|byte| wire == Wire::Two || !byte.is_ascii_whitespace()).collect()
}
