//! The mechanisms of vendor models, as scripted and async ranks meet them.

use pmisim::{CallError, Model, Request, Scenario, Verdict, Version};

use crate::{ends, passes, scenario, trace, with_faults};

const TWO_SEGMENTS: &str = "n = 2\npmi = 2\nsteps = ['init',
    '0: put-node-attr key=segment value=first', '1: get-node-attr key=segment wait=true', 'fence',
    '0: sleep 1', '0: put-node-attr key=segment value=second', 'SYNC',
    '1: get-node-attr key=segment wait=true expect=second', 'finalize']";

#[test]
fn a_node_attribute_reads_stale_if_the_first_put_wins_or_the_reader_runs_ahead() {
    let under = |head: &str, sync: &str| {
        format!("model = 'cray-2017'\n{head}\n{}", TWO_SEGMENTS.replace("SYNC", sync))
    };
    let last_wins = "settings.attr-rewrite = 'last-wins'";

    ends(scenario(&under("", "fence")), Verdict::Wrong, "read `first`");
    ends(scenario(&under(last_wins, "sleep 0")), Verdict::Wrong, "read `first`");
    ends(scenario(&under("", "fence").replace(" expect=second", "")), Verdict::Wrong, "is stale");
    passes(&under(last_wins, "fence"));
}

#[test]
fn an_exchange_passes_under_every_model_whose_library_can_put() {
    for name in Model::built_in_names() {
        let mut exchange = pmisim::built_in("exchange").unwrap();
        exchange.model = Model::built_in(name).unwrap();
        match name {
            "cray-2017" => ends(exchange, Verdict::Error, "PMI_KVS_Put always fails"),
            _ => ends(exchange, Verdict::Pass, "4 ranks"),
        };
    }
}

#[test]
fn a_spawn_passes_under_every_recorded_launcher() {
    for name in Model::built_in_names().filter(|name| name.contains('.')) {
        let mut spawn = pmisim::built_in("spawn").unwrap();
        spawn.model = Model::built_in(name).unwrap();
        ends(spawn, Verdict::Pass, "2 jobs");
    }
}

#[test]
fn scripted_ranks_meet_the_gaps_of_the_library() {
    for (head, step, summary) in [
        (
            "model = 'cray-2011'\npmi = 2",
            "get-job-attr key=k",
            "the library has no PMI2_Info_GetJobAttr",
        ),
        ("model = 'slurm-2011'\npmi = 2", "fence", "the library has no PMI2_Init"),
        ("model = 'slurm-2011'", "publish service=s port=p", "PMI_Publish_name always fails"),
        ("model = 'cray-pals'\npmi = 2", "put key=k value=YQ==", "allows no `=`"),
        ("model = 'cray-pals'\npmi = 2", "put key=k value={x*600} binary=true", "allows no `=`"),
        ("settings.puts-per-rank = 3", "repeat 4 put key=k{i} value=v", "allows a rank 3 puts"),
    ] {
        ends(scenario(&format!("{head}\nsteps = ['init', '{step}']")), Verdict::Error, summary);
    }
}

#[test]
fn async_ranks_meet_them_too() {
    let outcome = scenario("model = 'cray-2011'").run_async(|pmi| async move {
        pmi.init(Version::V2).await?;
        let missing = pmi.call(Request::GetNodeAttr { key: b"k".into(), wait: false }).await;
        assert_eq!(missing, Err(CallError::Missing("PMI2_Info_GetNodeAttr")));
        pmi.finalize().await
    });

    assert_eq!(outcome.unwrap().verdict, Verdict::Pass);
}

#[test]
fn a_library_that_sends_pmi1_polls_for_a_node_attribute_and_gives_up() {
    let late_by = |seconds: u32| {
        format!(
            "model = 'flux'\nn = 4\nnodes = 2\npmi = 2\nsteps = ['init', '0,2: sleep {seconds}',
            '0,2: put-node-attr key=k value=n{{node}}', 'get-node-attr key=k wait=true expect=n{{node}}',
            'fence', 'get-node-attr key=k expect=n{{node}}', 'get-universe-size expect=4', 'finalize']"
        )
    };

    passes(&late_by(10));
    ends(scenario(&late_by(20)), Verdict::Hang, "the server has no such value");
}

#[test]
fn a_server_that_keeps_back_an_answer_is_the_cause_of_the_hang() {
    for (head, step, cause) in [
        (
            "model = 'cray-pals'",
            "0: get key=optional result=any",
            "nobody has put `optional`, and the server holds",
        ),
        (
            "model = 'cray-pals'\npmi = 2",
            "0: get-job-attr key=x result=any",
            "unknown job attribute `x`",
        ),
        (
            "settings.unpublish-absent = 'ignore'",
            "0: unpublish service=s",
            "the root does not answer",
        ),
        ("model = 'slurm-22.05.8'", "0: v1 cmd=init", "called init twice"),
        (
            "model = 'gforker-5.0.2'",
            "0: lookup service=s result=any",
            "a command that the server lacks",
        ),
        ("model = 'hydra-4.2.3'\npmi = 2", "0: get key=k result=any", "nobody has put `k`"),
    ] {
        ends(
            scenario(&format!("{head}\nn = 2\nsteps = ['init', '{step}', 'finalize']")),
            Verdict::Hang,
            cause,
        );
    }
}

#[test]
fn a_get_that_waits_is_answered_by_a_later_put() {
    passes(
        "model = 'cray-pals'\nn = 2\nnodes = 2\nsettings.remote-visibility = 'on-entry'
        steps = ['init', '0: get key=k expect=v', '1: sleep 1', '1: put key=k value=v', 'barrier', 'finalize']",
    );
}

#[test]
fn where_the_real_server_asserts_or_crashes_so_does_the_model() {
    for (head, step, verdict, summary) in [
        ("model = 'hydra-3.2.1'\npmi = 2", "fence", Verdict::Assertion, "`cmd=job-getid;`"),
        ("model = 'intel-2021.17'\npmi = 2", "fence", Verdict::Crash, "its proxy crashed"),
        ("model = 'hydra-4.2.3'", "v1 cmd=get", Verdict::Crash, "the root crashed"),
        (
            "model = 'hydra-4.0.3'\npmi = 2",
            "get key=k",
            Verdict::Assertion,
            "before its first fence",
        ),
        (
            "model = 'hydra-5.0.2'\npmi = 1.2",
            "barrier group=0",
            Verdict::Assertion,
            "lists one rank",
        ),
        ("model = 'hydra-4.3.2'", "put key=k value=", Verdict::Error, "tore the job down"),
        (
            "model = 'hydra-4.2.3'\npmi = 2",
            "v2 cmd=spawn;ncmds=1;subcmd=a;maxprocs=1;argc=1;argv0=k=v;x;infokeycount=0;",
            Verdict::Crash,
            "the root crashed",
        ),
    ] {
        ends(scenario(&format!("{head}\nsteps = ['init', '{step}']")), verdict, summary);
    }
}

#[test]
fn a_rank_that_leaves_early_fares_differently_under_each_launcher() {
    for (model, nodes, verdict, summary) in [
        ("hydra-4.0.3", 1, Verdict::Wrong, "the launcher exited with status 0 after a failure"),
        ("hydra-4.0.3", 2, Verdict::Hang, "rank 1 exited with status 0"),
        ("intel-2021.17", 1, Verdict::Error, "rank 1 exited with status 0 before finalize"),
        ("slurm-22.05.8", 1, Verdict::Hang, "rank 1 exited with status 0"),
    ] {
        let steps = "steps = ['init', '1: sleep 1', '1: exit 0', 'barrier', 'finalize']";
        ends(
            scenario(&format!("model = '{model}'\nn = 2\nnodes = {nodes}\n{steps}")),
            verdict,
            summary,
        );
    }
}

#[test]
fn a_value_that_is_cut_or_kept_from_before_is_wrong() {
    let steps =
        |puts: &str| format!("steps = ['init', {puts}, 'barrier', 'get key=k', 'finalize']");

    ends(
        scenario(&format!("model = 'hydra-4.0.3'\n{}", steps("'put key=k value={x*2000}'"))),
        Verdict::Wrong,
        "not what rank 0 put",
    );
    let twice = steps("'put key=k value=a', 'barrier', 'put key=k value=b'");
    ends(scenario(&format!("model = 'hydra-3.2.1'\n{twice}")), Verdict::Wrong, "stale");
    passes(&format!("model = 'hydra-3.4.3'\n{twice}"));
}

#[test]
fn a_spawn_that_is_answered_before_it_fails_is_no_pass() {
    let spawn = "v1 mcmd=spawn\\nnprocs=1\\nexecname=absent\\nendcmd";
    let text =
        format!("model = 'hydra-4.0.3'\nsteps = ['init', \"{spawn}\", 'sleep 1', 'finalize']");

    ends(scenario(&text), Verdict::Wrong, "answered a spawn with success");
}

#[test]
fn a_stranger_that_stammers_stalls_a_root_that_awaits_its_greeting() {
    let under = |model: &str, does: &str| {
        let mut exchange = with_faults(
            pmisim::built_in("exchange").unwrap(),
            &[&format!("stray does={does} before=barrier")],
        );
        exchange.model = Model::built_in(model).unwrap();
        exchange
    };

    ends(under("hydra-3.4.3", "closes"), Verdict::Assertion, "took a stray connection for a proxy");
    ends(under("hydra-4.0.3", "closes"), Verdict::Pass, "");
    ends(under("hydra-4.0.3", "stammers"), Verdict::Hang, "rest of a stray connection's greeting");
    ends(under("reference", "stammers"), Verdict::Pass, "");
}

#[test]
fn a_saved_scenario_keeps_the_settings_that_differ_from_its_model() {
    let text = "model = 'hydra-4.0.3'\nsteps = ['init']\n[settings]\nlongest-key = 'none'\nversions = [1.1]
        reply.get_result = 'usual'\nreply.maxes = 'vallen_max={value-max}'\nvariables = ['PMI_DEBUG={rank}']";

    let (saved, left_out) = scenario(text).to_toml();

    assert_eq!((saved.parse::<Scenario>().unwrap(), left_out), (scenario(text), vec![]), "{saved}");
}

#[test]
fn a_scenario_cannot_give_ranks_any_variable_but_a_model_file_can() {
    let setting = "format = 1\nsettings.variables = ['LD_PRELOAD=x']";
    let mut under_file = scenario("steps = ['init']");
    under_file.model = setting.parse().unwrap();

    let (saved, left_out) = under_file.to_toml();

    assert!(setting.parse::<Scenario>().unwrap_err().message.contains("LD_PRELOAD"));
    assert!(!saved.contains("LD_PRELOAD") && left_out.len() == 1);
}

#[test]
fn the_manual_has_every_setting_and_model() {
    let (settings, models) =
        (include_str!("../../../../docs/settings.md"), include_str!("../../../../docs/models.md"));

    for entry in pmisim::Settings::default().entries() {
        assert!(settings.contains(&format!("| `{}` |", entry.name)), "{}", entry.name);
    }
    Model::built_in_names()
        .for_each(|name| assert!(models.contains(&format!("`{name}`")), "{name}"));
}

#[test]
fn a_launcher_that_never_notices_a_dead_proxy_hangs_with_that_as_the_cause() {
    let text = "model = 'slurm-22.05.8'\nsteps = ['repeat 2 v1 cmd=get_maxes']";

    ends(scenario(text), Verdict::Hang, "went on with no version agreed, and its proxy exited");
}

#[test]
fn a_client_mixes_interfaces_only_where_one_init_serves_both() {
    let steps = "pmi = 2\nsteps = ['init', 'use pmi1', 'get-universe-size', 'finalize']";

    passes(&format!("model = 'cray-2011'\n{steps}"));
    ends(scenario(&format!("model = 'cray-pals'\n{steps}")), Verdict::Error, "share no init");
}

/// Real Hydra 4.3.2 was run with each of these layouts.
#[test]
fn proxies_that_count_from_slots_give_the_ranks_and_mappings_of_real_hydra() {
    let spawn = |slots: u32, parents: u32, children: u32| {
        scenario(&format!(
            "model = 'hydra-4.3.2'\nn = {parents}\nnodes = 2\nppn = {slots}
            steps = ['init', '0: spawn program=child n={children}', '0: sync spawned', 'finalize']
            programs.child = ['init', 'get key=PMI_process_mapping', 'sync parent', 'finalize']"
        ))
    };
    let (beyond, swapped) = (trace(&spawn(4, 3, 3)).concat(), trace(&spawn(1, 1, 2)).concat());

    assert!(beyond.contains("for rank 4 of 3") && beyond.contains("for rank 5 of 3"), "{beyond}");
    assert!(swapped.contains("rank 0 of job 1 starts on node 0"), "{swapped}");
    assert!(swapped.contains("value=(vector,1,0)"), "{swapped}");
    ends(spawn(1, 1, 2), Verdict::Pass, "3 ranks");
    ends(spawn(2, 1, 4), Verdict::Wrong, "read the mapping `(vector,0,(1,1,2),0)`");
}

#[test]
fn a_mapping_overruns_a_buffer_of_the_real_size_at_128_ranks_a_node() {
    let run = |n, limit| {
        let mut scenario = pmisim::built_in("flux-vallen-2048").unwrap();
        scenario.n = n;
        scenario
            .set("value-buffer", "1024")
            .unwrap()
            .set("value-max", limit)
            .unwrap()
            .run()
            .unwrap()
    };

    run(256, "2048").assert(Verdict::Crash, "1032 bytes overran the client's buffer of 1024");
    run(252, "2048").assert(Verdict::Pass, "");
    run(256, "1024").assert(Verdict::Pass, "");
}

#[test]
fn the_roots_room_is_for_one_flush_of_one_node() {
    let run = |layout: &str, after: u32| {
        let steps = "['init', 'repeat 16 put key=k{rank}-{i} value=v', 'barrier',
            'get key=k{next}-15', 'finalize']";
        let settings = format!("{{ longest-flush = 1023, flush-after = {after} }}");
        scenario(&format!("{layout}\nsteps = {steps}\nsettings = {settings}")).run().unwrap()
    };

    run("n = 64", 65536).assert(Verdict::Crash, "room for 1023 keys");
    run("n = 64", 1024).assert(Verdict::Crash, "room for 1023 keys");
    run("n = 200", 1023).assert(Verdict::Pass, "");
    run("n = 126\nnodes = 2", 65536).assert(Verdict::Pass, "");
}

#[test]
fn mixed_requests_really_fail_at_the_server() {
    for name in ["hydra-mcmd-interleave", "mpich-threads-one-socket"] {
        let lines = trace(&pmisim::built_in(name).unwrap()).concat();

        assert!(lines.contains("sent no `cmd=` at the start"), "{name}: {lines}");
    }
}

#[test]
fn flaws_in_sharing_harm_nobody_who_is_alone() {
    passes(
        "steps = ['init', 'spawn program=child arg=a arg=b : program=child', 'finalize']
        programs.child = ['init', 'finalize']\nsettings.thread-lock = 'missing'",
    );
    let alone = crate::exchange(&["split"]).nodes(4).ppn(1);
    ends(alone.set("reading", "shared-buffer").unwrap(), Verdict::Pass, "4 ranks");
}

/// Real Hydra 3.2.1 and 5.0.2 keep a rank waiting so.
#[test]
fn a_rank_in_mid_request_holds_up_its_node_until_it_goes_on_or_leaves() {
    let under = |then: &str| {
        scenario(&format!(
            "n = 2\nsteps = ['init', 'sync', '0: raw cmd=get_', '1: sleep 1',
                '1: get-universe-size', {then}, 'finalize']
            settings = {{ reading = 'one-rank-at-a-time', half-request = 'ignore' }}"
        ))
    };

    ends(under("'sync'"), Verdict::Hang, "the proxy reads only from rank 0");
    ends(under("'0: sleep 2', '0: v1 maxes'"), Verdict::Pass, "2 ranks");
    let deserted = under("'0: sleep 2', '0: exit 0'").set("early-leave", "ignored").unwrap();
    ends(deserted, Verdict::Pass, "2 ranks");
    let cut = crate::exchange(&["stall", "split after=any"]);
    ends(cut.set("reading", "one-rank-at-a-time").unwrap(), Verdict::Pass, "4 ranks");
}

#[test]
fn a_miscounted_send_arrives_each_time() {
    let lines = trace(&pmisim::built_in("slurm-fence-false-retry").unwrap().nodes(1));

    assert_eq!(lines.iter().filter(|line| line.contains("cmd=enter;")).count(), 5);
}

#[test]
fn async_ranks_have_the_clients_flaws_too() {
    let rank = |pmi: pmisim::Pmi| async move {
        pmi.init(Version::V1_1).await?;
        pmi.put("k", "value").await?;
        pmi.barrier().await?;
        tokio::try_join!(pmi.get("k"), pmi.get("k"))?;
        let app = pmisim::App {
            program: b"child".into(),
            size: 1,
            args: vec![b"a".into()],
            info: vec![],
        };
        let spawn = || pmi.spawn(pmisim::Spawn { apps: vec![app.clone()], preput: vec![] });
        if pmi.job().0 == 0 {
            tokio::try_join!(spawn(), spawn())?;
        }
        pmi.finalize().await
    };
    for (setting, value, verdict, cause) in [
        ("value-buffer", "6", Verdict::Pass, "3 ranks"),
        ("value-buffer", "5", Verdict::Crash, "5 bytes overran"),
        ("value-end", "line", Verdict::Wrong, "`value found=TRUE`"),
        ("reply-reading", "first-of-read", Verdict::Hang, "one read for one reply"),
        ("thread-lock", "missing", Verdict::Error, "has no lock"),
    ] {
        let scenario = Scenario::new(1).model("hydra-4.2.3").unwrap().set(setting, value).unwrap();

        let outcome = scenario.fault("merge after=get nth=1").unwrap().run_async(rank).unwrap();

        outcome.assert(verdict, cause);
    }
}
