//! Reading and writing scenario and model files.

use pmisim::{Fault, Model, Scenario};

use crate::{scenario, with_faults};

/// The text that the error points at, and the error.
#[track_caller]
fn mistake(text: &str) -> (String, String) {
    let text = format!("format = 1\n{text}");
    let error = text.parse::<Scenario>().unwrap_err();
    (text[error.span.clone().expect("it has a place")].to_owned(), error.to_string())
}

#[test]
fn a_mistake_is_shown_at_its_place_with_the_nearest_word() {
    for (text, place, help) in [
        ("nods = 2", "nods", "`nodes`"),
        ("expect = 'hung'", "hung", "`hang`"),
        ("model = 'referense'", "referense", "`reference`"),
        ("n = 0", "0", "from 1 to"),
        ("steps = ['init', 'barier']", "barier", "`barrier`"),
        ("steps = ['put kye=k value=v']", "kye", "`key`"),
        ("steps = ['put key=k']", "put", "needs `value`"),
        ("steps = ['put key={rnak} value=v']", "rnak", "`rank`"),
        ("steps = ['3-1: init']", "3-1", "not a list of ranks"),
        ("steps = ['sleep soon']", "soon", "not a duration"),
        ("steps = ['spawn program=chlid']\nprograms.child = []", "chlid", "`child`"),
        ("steps = ['threads a']\nprograms.a = ['threads a']", "'threads a'", "cannot take `sync`"),
        ("[settings]\nfense = 'waits'", "fense", "`fence`"),
        ("[settings]\nfence = 'wait'", "wait", "`waits`"),
        ("[[fault]]\nkind = 'dorp'", "dorp", "`drop`"),
        ("[[fault]]\nkind = 'drop'\nrank = 1\nbefore = 'barier'", "barier", "`barrier`"),
        ("[[fault]]\nkind = 'drop'\nbefor = 'put'", "befor", "`before`"),
    ] {
        let (found, message) = mistake(text);
        assert!(found == place && message.contains(help), "{text}: at `{found}`: {message}");
    }
}

#[test]
fn a_file_cannot_aim_a_real_program_at_anything() {
    for text in [
        "env.LD_PRELOAD = 'x'",
        "env.PMI_PORT = 'host'",
        "env.PMI_JOBID = '/tmp/x'",
        "env.PMI_FD = 1",
        "[[fault]]\nkind = 'env'\nname = 'PATH'",
        "model = '../model.toml'",
        "program = '/bin/sh'",
    ] {
        assert!(format!("format = 1\n{text}").parse::<Scenario>().is_err(), "{text}");
    }
}

#[test]
fn the_format_is_checked_before_the_keys() {
    assert!(
        "format = 2\nnovelty = 1".parse::<Scenario>().unwrap_err().message.contains("format 2")
    );
    assert!("n = 2".parse::<Scenario>().unwrap_err().to_string().contains("format = 1"));
}

#[test]
fn a_file_saved_on_windows_is_the_same_scenario() {
    let (_, clean) =
        pmisim_scenarios::ALL.iter().find(|file| file.0 == "dropped-connection").unwrap();
    let rough = format!(
        "\u{feff}{}",
        clean.replace("\"disconnect\"", "\"Disconnect\"").replace('\n', "\r\n\r\n")
    );

    assert_eq!(rough.parse::<Scenario>(), clean.parse());
}

#[test]
fn every_built_in_survives_being_saved() {
    for name in pmisim::built_in_names() {
        let faults = [
            "hold rank=0-1,3- after=get key='a \"b' until='job=1 before=put nth=2'",
            "env name=PMI_ID value=007",
        ];
        let mut scenario = with_faults(pmisim::built_in(name).unwrap(), &faults);
        scenario.seed = u64::MAX;

        let (text, left_out) = scenario.to_toml();

        assert_eq!((text.parse(), left_out), (Ok(scenario), vec![]), "{text}");
    }
}

#[test]
fn saving_leaves_out_this_machines_environment_and_says_so() {
    let mut scenario = scenario("env.MPIR_CVAR_PMI_VERSION = 2");
    scenario.env.insert("HOME".into(), "/somewhere".into());

    let (text, left_out) = scenario.to_toml();

    assert!(text.contains("MPIR_CVAR_PMI_VERSION") && !text.contains("somewhere"), "{text}");
    assert_eq!(left_out, ["the variable `HOME`"]);
}

#[test]
fn a_fault_has_the_same_keys_in_a_flag_and_in_a_file() {
    let file =
        scenario("[[fault]]\nkind = 'stall'\nrank = [1, 3]\nafter = 'fence'\nat = 4\nfor = '2s'");

    assert_eq!(
        file.faults,
        ["stall rank=1,3 after=barrier at=4 for=2000ms".parse::<Fault>().unwrap()]
    );
}

#[test]
fn a_fault_or_step_for_a_rank_that_does_not_exist_is_refused() {
    assert!(
        scenario("n = 2\nsteps = ['2: init']").run().unwrap_err().message.contains("`2: init`")
    );
    let error = with_faults(scenario("n = 4"), &["drop rank=4"]).run().unwrap_err();

    assert!(error.to_string().ends_with("the last rank is 3"), "{error}");
}

#[test]
fn a_model_file_changes_only_what_it_names() {
    let model: Model =
        "format = 1\nextends = 'reference'\nsettings.fence-count = 'shared'".parse().unwrap();

    let mut expected = Model::default().settings;
    assert_eq!(expected, pmisim::Settings::default());
    expected.fence_count = pmisim::settings::FenceCount::Shared;
    assert_eq!(model.settings, expected);
}
