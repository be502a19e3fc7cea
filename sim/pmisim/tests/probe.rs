//! `pmisim probe`, with `pmisim mpiexec`, shell scripts and real launchers under it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

const PMISIM: &str = env!("CARGO_BIN_EXE_pmisim");

/// Hands its arguments to a daemon that the test has started, as srun does.
const CLIENT: &str = r#"
    printf '%s\n' "$@" > $TOOLS/job; echo > $TOOLS/orders
    read -r status < $TOOLS/statuses; exit $status"#;
const DAEMON: &str = r#"
    while read -r _ < $TOOLS/orders; do
        $PMISIM mpiexec --model $1 $(cat $TOOLS/job) > /dev/null 2>&1; echo $? > $TOOLS/statuses
    done"#;

/// An empty directory to probe in, and another for scripts.
struct Site {
    home: TempDir,
    tools: TempDir,
}

struct Daemon(Child);

impl Drop for Daemon {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Site {
    fn new() -> Self {
        Self { home: tempfile::tempdir().unwrap(), tools: tempfile::tempdir().unwrap() }
    }

    fn tool(&self, name: &str) -> String {
        self.tools.path().join(name).to_str().unwrap().into()
    }

    fn script(&self, name: &str, text: &str) -> String {
        let (path, tools) = (self.tool(name), self.tool(""));
        fs::write(&path, format!("#!/bin/sh\nPMISIM='{PMISIM}' TOOLS='{tools}'\n{text}\n"))
            .unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        // Run through the shell: a file that another test's fork still holds open cannot be executed.
        format!("sh {path}")
    }

    /// Starts a daemon that serves as this model does, and gives the launcher that reaches it.
    fn daemon(&self, model: &str) -> (Daemon, String) {
        let made =
            Command::new("mkfifo").args([self.tool("orders"), self.tool("statuses")]).status();
        assert!(made.unwrap().success());
        self.script("daemon", DAEMON);
        let daemon = Command::new("sh").args([&self.tool("daemon"), model]).spawn();
        (Daemon(daemon.unwrap()), self.script("client", CLIENT))
    }

    fn command(&self, wrapper: Option<&str>, launcher: &str, flags: &str) -> Command {
        let mut command =
            Command::new(wrapper.map_or(PMISIM.into(), |name| workspace().join(".ci").join(name)));
        command.args(wrapper.map(|_| PMISIM)).args(["probe", "--launcher", launcher]);
        command.args(flags.split_whitespace()).current_dir(&self.home).stdin(Stdio::null());
        command
    }

    fn probe(&self, launcher: &str, flags: &str) -> Output {
        let output = self.command(None, launcher, flags).output().unwrap();
        assert!(self.is_clean(), "{output:?}");
        output
    }

    fn json(&self, launcher: &str, flags: &str) -> Value {
        parse(&self.probe(launcher, &format!("--json {flags}")))
    }

    fn is_clean(&self) -> bool {
        fs::read_dir(&self.home).unwrap().next().is_none()
    }
}

fn workspace() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn mpiexec(model: &str) -> String {
    format!("{PMISIM} mpiexec --model {model} -n {{n}} --nodes {{nodes}} --ppn {{ppn}} --")
}

fn parse(output: &Output) -> Value {
    serde_json::from_slice(&output.stdout).unwrap_or_else(|error| panic!("{error}: {output:?}"))
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

/// One field of each entry of a list, by the entry's name.
fn by_name(list: &Value, field: &str) -> Value {
    list.as_array()
        .unwrap()
        .iter()
        .map(|entry| (entry["name"].as_str().unwrap(), entry[field].clone()))
        .collect()
}

fn eventually(what: &str, holds: impl Fn() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(20), "{what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn a_correct_launcher_conforms() {
    let site = Site::new();
    let only =
        "--only env,v1-exchange,v2-exchange,v1-spawn-args-info,v1-mapping-cyclic,v1-close-after";

    let output = site.probe(&mpiexec("reference"), &format!("--json {only}"));

    let report = parse(&output);
    assert_eq!((output.status.code(), &report["verdict"]), (Some(0), &json!("conforms")));
    assert_eq!(
        report["nearest"],
        json!({ "name": "reference", "agreed": 6, "of": 6, "differences": [] })
    );
}

#[test]
fn the_report_tells_flaws_from_frailty_and_from_freedom() {
    let only = "--only v1-basics,v2-get-missing-two-nodes,v1-missing-field,v2-fence-blocks,v1-group-barrier-single";

    let output = Site::new().probe(&mpiexec("hydra-5.0.2"), &format!("{only} --without hydra-5"));

    assert_eq!(output.status.code(), Some(1));
    // The launcher's words are those of `pmisim mpiexec`, and are tested with it.
    let report = text(&output.stdout);
    let report = Vec::from_iter(report.lines().filter(|line| !line.contains("it said"))).join("\n");
    insta::with_settings!({ snapshot_path => "../../../snapshots", omit_expression => true }, {
        insta::assert_snapshot!(report);
    });
}

#[test]
fn a_written_model_simulates_the_launcher_and_assumes_the_rest() {
    let site = Site::new();
    let (quirky, written) = (site.tool("quirky.toml"), site.tool("written.toml"));
    let settings = r#"
        rewrite = "first-wins"
        reply.get_result = "value={value} rc=0 on={host}"
        variables = ["PMI_RANK={rank}", "PMI_SIZE={size}", "PMI_HOME=/site/secret", "PMI_AT={node}"]"#;
    fs::write(&quirky, format!("format = 1\n[settings]{settings}")).unwrap();
    let only = "--only env,v1-put-twice,v1-exchange,v1-key-case";

    let report = site.json(&mpiexec(&quirky), &format!("{only} --write-model {written}"));

    assert_eq!((&report["written"]["agreed"], &report["written"]["of"]), (&json!(4), &json!(4)));
    let listed =
        parse(&Command::new(PMISIM).args(["list", "models", &written, "--json"]).output().unwrap());
    let [values, evidence] =
        ["value", "evidence"].map(|field| by_name(&listed["models"][0]["settings"], field));
    assert_eq!([&values["rewrite"], &evidence["rewrite"]], ["first-wins", "observed"]);
    assert_eq!(values["reply.get_result"], "value={value} rc=0 on={host}");
    assert_eq!(
        values["variables"],
        json!(["PMI_RANK={rank}", "PMI_SIZE={size}", "PMI_AT={node}", "PMI_HOME=unknown"])
    );
    assert_eq!([&evidence["attr-rewrite"], &evidence["longest-value"]], ["assumed", "assumed"]);
    let fresh = site.json(&mpiexec(&quirky), &format!("--only v1-three-epochs --model {written}"));
    assert_eq!(fresh["nearest"]["agreed"], 1);
}

#[test]
fn foreign_daemons_get_no_disruptive_probe_and_their_silence_is_unknown() {
    let site = Site::new();
    let (_daemon, launcher) = site.daemon("gforker-5.0.2");
    let only = "--only v1-basics,v1-long-port,v1-republish,v1-key-limit,init-1.0";

    let careful = site.probe(&launcher, &format!("--json {only}"));
    let bold = site.json(&launcher, "--only v1-key-limit --disruptive");

    let report = parse(&careful);
    assert_eq!((careful.status.code(), &report["own_daemons"]), (Some(125), &json!(false)));
    let verdicts = json!({ "v1-basics": "conforms", "v1-long-port": "unknown", "v1-republish-after-unpublish": "unknown" });
    assert_eq!(by_name(&report["probes"], "verdict"), verdicts);
    let skipped = by_name(&report["skipped"], "reason");
    assert!(
        ["v1-key-limit", "init-1.0"]
            .iter()
            .all(|name| skipped[name].as_str().unwrap().contains("--disruptive"))
    );
    assert_eq!(by_name(&bold["probes"], "verdict"), json!({ "v1-key-limit": "differs" }));
}

#[test]
fn foreign_daemons_that_die_of_pmi2_are_spared_its_probes() {
    let site = Site::new();
    let (_daemon, launcher) = site.daemon("intel-2021.17");

    let report = site.json(&launcher, "--only v1-basics,v2-names");

    assert_eq!(by_name(&report["probes"], "verdict"), json!({ "v1-basics": "conforms" }));
    assert_eq!(report["skipped"][0]["reason"], "a first PMI-2 job failed; --disruptive runs them");
}

#[test]
fn ranks_that_see_no_folder_report_through_labelled_output() {
    let site = Site::new();
    let script = r#"exec $PMISIM mpiexec --label -n $1 --nodes $2 -- $3 $4 $5 $6 /nowhere $8"#;
    let launcher = site.script("far", script) + " {n} {nodes}";

    let report =
        site.json(&launcher, "--only v1-get-early-other-node,v1-spawn-twice,v1-mapping-cyclic");

    assert_eq!(report["shared_folder"], false);
    assert_eq!(
        by_name(&report["probes"], "verdict"),
        json!({ "v1-get-early-other-node": "conforms" })
    );
    let skipped = by_name(&report["skipped"], "reason");
    assert_eq!(skipped["v1-mapping-cyclic"], "their layout needs {ppn} in the command");
    assert!(skipped["v1-spawn-twice"].as_str().unwrap().contains("do not see"));
}

#[test]
fn a_layout_that_is_refused_skips_its_probes() {
    let site = Site::new();
    let script = r#"[ $1 -lt 3 ] || { echo only two nodes >&2; exit 1; }; exec $PMISIM mpiexec --nodes "$@""#;
    let launcher = site.script("small", script) + " {nodes} -n {n} --";

    let report = site.json(&launcher, "--only v1-exchange,v1-three-epochs");

    assert_eq!(by_name(&report["probes"], "verdict"), json!({ "v1-exchange": "conforms" }));
    assert_eq!(
        report["skipped"][0]["reason"],
        "the launcher starts no job on 3 nodes: only two nodes"
    );
}

#[test]
fn a_launcher_that_is_no_use_gives_125_and_its_last_words() {
    let site = Site::new();
    let mute = r#"shift 2; echo hush >&2; exec $PMISIM mpiexec --fault 'disconnect rank=0 before=init' -- "$@""#;
    for (launcher, wanted) in [
        ("/nowhere/mpiexec".into(), &["is missing or not executable"][..]),
        (
            site.script("fails", r"printf 'no \033[2Jlicence\n' >&2; exit 3"),
            &["status 3 and started no rank", r"no \u{1b}[2Jlicence"],
        ),
        (site.script("waits", "echo queued; sleep 1000"), &["started no rank within 2s", "queued"]),
        (site.script("floods", "exec yes"), &["started no rank within 2s"]),
        (
            site.script("plain", r#"shift 2; echo hello >&2; exec "$@""#),
            &["speaks no PMI", "hello"],
        ),
        (site.script("mute", mute), &["speaks no PMI: its answer to `init`"]),
    ] {
        let output = site.probe(&launcher, "--timeout 2s --json");

        assert_eq!((output.status.code(), &*text(&output.stdout)), (Some(125), ""), "{output:?}");
        assert!(wanted.iter().all(|words| text(&output.stderr).contains(words)), "{output:?}");
    }
}

#[test]
fn bad_usage_is_refused_before_any_job() {
    let site = Site::new();
    let launcher = site.script("launcher", "touch ran");
    fs::write(site.tool("bad.toml"), "[mine]\nsteps = ['v3 x']").unwrap();
    for (flags, wanted) in [
        ("--write-model /nowhere/site.toml".into(), "cannot write `/nowhere/site.toml`"),
        ("--without hdyra".into(), "unknown model `hdyra`"),
        ("--only spwan".into(), "did you mean `spawn`?"),
        (format!("--probes {}", site.tool("bad.toml")), "bad.toml:2:"),
    ] {
        let output = site.probe(&launcher, &flags);

        assert!(
            output.status.code() == Some(2) && text(&output.stderr).contains(wanted),
            "{output:?}"
        );
    }
}

#[test]
fn a_stubborn_launcher_is_cleaned_up_however_pmisim_ends() {
    let script = r#"
        trap 'touch $TOOLS/asked' TERM
        daemon=$(setsid sh -c 'sleep 1000 > /dev/null & echo $!')
        echo /proc/$$ /proc/$daemon > $TOOLS/next; mv $TOOLS/next $TOOLS/processes
        while :; do sleep 0.1; done"#;
    for (signal, timeout) in [(None, "2s"), (Some(Signal::INT), "60s"), (Some(Signal::KILL), "60s")]
    {
        let site = Site::new();
        let mut command =
            site.command(None, &site.script("stubborn", script), &format!("--timeout {timeout}"));
        let mut pmisim = command.stderr(Stdio::null()).spawn().unwrap();
        eventually("the launcher should start", || Path::new(&site.tool("processes")).exists());

        signal
            .into_iter()
            .for_each(|signal| kill_process(Pid::from_child(&pmisim), signal).unwrap());
        assert_eq!(pmisim.wait().unwrap().signal(), signal.map(Signal::as_raw));

        let processes = fs::read_to_string(site.tool("processes")).unwrap();
        let is_gone = || {
            site.is_clean() && processes.split_whitespace().all(|path| !Path::new(path).exists())
        };
        if signal == Some(Signal::KILL) {
            eventually("the keeper should sweep", is_gone);
        }
        assert!(is_gone() && Path::new(&site.tool("asked")).exists(), "{signal:?}");
    }
}

/// Fits a model to a real launcher with its family withheld, and holds it against unseen probes.
fn is_modelled_without_its_family(wrapper: &str, launcher: &str, withheld: &str, flags: &str) {
    let (site, sets) = (Site::new(), workspace().join("models/probes"));
    let probes = |sets_wanted: &[&str]| -> String {
        sets_wanted.iter().map(|set| format!(" --probes {}/{set}.toml", sets.display())).collect()
    };
    let run = |own: String| {
        parse(
            &site
                .command(Some(wrapper), launcher, &format!("--json {flags} {own}"))
                .output()
                .unwrap(),
        )
    };
    let model = site.tool("site.toml");

    let fitted =
        run(format!("--without {withheld} --write-model {model} {}", probes(&["first", "second"])));
    let fresh = run(format!("--model {model} {}", probes(&["sixth"])));

    for comparison in [&fitted["written"], &fresh["nearest"]] {
        let [agreed, of] = ["agreed", "of"].map(|field| comparison[field].as_u64().unwrap());
        assert!(of > 10 && 10 * agreed >= 9 * of, "{comparison:#}");
    }
    assert!(site.is_clean());
}

fn real(program: &str) -> String {
    let folder =
        std::env::var_os("PMISIM_REAL").map_or(workspace().join("target/real"), PathBuf::from);
    folder.join(program).to_str().unwrap().into()
}

const SRUN: &str =
    "env SLURM_OVERLAP=1 srun --mpi=pmi2 --mincpus=8 -N {nodes} -n {n} -m plane={ppn}";

#[test]
#[ignore = "needs MPICH: run .ci/install-real"]
fn hydra_is_modelled() {
    is_modelled_without_its_family(
        "loopback-only",
        &real("mpich-5.0.2/bin/mpiexec"),
        "hydra,intel",
        "--jobs 16",
    );
}

#[test]
#[ignore = "needs MPICH: run .ci/install-real"]
fn gforker_is_modelled() {
    let launcher = real("mpich-5.0.2/bin/mpiexec.gforker");
    is_modelled_without_its_family("loopback-only", &launcher, "gforker,hydra,intel", "--jobs 16");
}

#[test]
#[ignore = "needs Slurm: run .ci/install-real"]
fn slurm_is_modelled() {
    is_modelled_without_its_family("with-slurm", SRUN, "slurm", "--disruptive --jobs 16");
}

#[test]
#[ignore = "needs Slurm: run .ci/install-real"]
fn slurm_is_taken_for_shared_and_left_with_no_job() {
    let site = Site::new();
    let script = r#"$PMISIM probe --json --only init-1,init-3.0,v1-exchange,v1-missing-field --launcher "$1"; sleep 1; squeue -h >&2"#;
    site.script("session", script);
    let mut session = Command::new(workspace().join(".ci/with-slurm"));

    let output =
        session.args(["sh", &site.tool("session"), SRUN]).current_dir(&site.home).output().unwrap();

    let report = parse(&output);
    assert_eq!((&report["own_daemons"], &*text(&output.stderr)), (&json!(false), ""));
    assert_eq!(by_name(&report["probes"], "verdict"), json!({ "v1-exchange": "conforms" }));
}
