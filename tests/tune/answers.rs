//! How a host answers from a tuned bundle.

use d3pack_testkit::{Recipe, probabilities};

use super::*;
use crate::server::client::Server;

#[track_caller]
fn assert_near(a: &Value, b: &Value, limit: f64) {
    let gaps = probabilities(a).into_iter().zip(probabilities(b)).map(|(a, b)| (a - b).abs());
    assert!(gaps.fold(0.0, f64::max) <= limit, "{a} is not {b}");
}

#[test]
fn a_readout_goes_with_its_wording_and_other_questions_answer_as_the_base_does() {
    let scratch = with_sheets(Scratch::with_demo_bundle(&format!("{SMALL} --layout compact")));
    run(&scratch, TUNE).succeeds();
    let demo: Value = files::read_json(&demo_dir().join("questions.json")).unwrap();
    let questions = json!({"team": weak_question(), "renamed": weak_question(), "other": demo["team"]});
    for flags in ["", "--backend mil", "--permutation-averaging"] {
        let [base, tuned] =
            ["bundle", "tuned"].map(|own| ask(&scratch, &format!("{own} {flags}"), questions.clone(), 0));
        let each = |key: &str| json!(["team", "renamed", "other"].map(|id| &tuned[id][key]));
        assert_eq!(each("tuned"), json!([true, true, false]), "{flags}");
        assert_eq!(
            json!([tuned["team"]["choice"], tuned["renamed"]["choice"]]),
            json!(["billing", "billing"])
        );
        assert!(tuned["team"]["probabilities"]["billing"].as_f64() > Some(0.8), "{flags}: {tuned}");
        assert_near(&tuned["other"], &base["other"], 1e-3);
        assert!(base["team"].get("tuned").is_none());
    }
    for (flags, tuned) in [("", json!(true)), ("--schema systemone/0.2", json!(null))] {
        let server = Server::of(&mut inside(&scratch, d3run(), &format!("serve tuned {flags}")));
        let reply = server.post(json!({"state": "I was charged twice.", "questions": questions}));
        let team = &reply.body.parse::<Value>().unwrap()["answers"]["team"];
        assert_eq!([&team["choice"], &team["tuned"]], [&json!("billing"), &tuned]);
    }

    let mut reworded = weak_question();
    reworded["instructions"] = json!("Which team should handle this?");
    for slip in [reworded, demo["team"].clone(), good_question()] {
        let found = ask(&scratch, "tuned", json!({"team": slip, "other": demo["team"]}), 0);
        assert!(found["team"]["message"].as_str().unwrap().contains("tuned to other"), "{found}");
        assert_eq!(found["other"]["choice"], "billing");
    }

    inside(&scratch, d3run(), "ask tuned test.csv --questions questions.json --out a.jsonl").succeeds();
    assert!(fs::read_to_string(scratch.join("a.jsonl")).unwrap().contains(r#""team_tuned":true"#));
}

#[test]
fn a_tuned_bundle_lacks_a_key_that_d3manager_requires() {
    let scratch = with_sheets(Scratch::with_demo_bundle("--buckets 256 --patches 256 --check none"));
    run(&scratch, TUNE).succeeds();
    for (bundle, is_loaded) in [("bundle", true), ("tuned", false)] {
        let read = |name: &str| files::read_json::<Value>(&scratch.join(bundle).join(name)).unwrap();
        assert_eq!(read("coreml_config.json").get("text_buckets").is_some(), is_loaded);
        assert_eq!(read("registry.json")["memory"]["d3manager"].is_object(), is_loaded);
    }
}

#[test]
fn under_a_header_a_tuned_answer_does_not_depend_on_its_company() {
    let scratch = Scratch::with_checkpoint(&Recipe::named("ultra"));
    scratch.convert("--buckets 768 --patches 320 --check none").succeeds();
    // A seeded model knows nothing, but its states tell these two endings apart.
    fs::write(scratch.join("questions.json"), json!({"urgent": good_question()}).to_string()).unwrap();
    let row = |place: usize| {
        format!("Ticket {place}: {},{}\n", ["no rush at all", "URGENT!!!"][place % 2], place % 2)
    };
    fs::write(scratch.join("train.csv"), format!("state,urgent\n{}", String::from_iter((0..40).map(row))))
        .unwrap();
    assert_eq!(
        run(&scratch, &format!("{TUNE} --json")).succeeds().json()["by_question"][0]["fit"],
        "readout"
    );
    let both = json!({"team": weak_question(), "urgent": good_question()});
    for backend in ["--backend native", "--backend mil --precision fp32"] {
        let alone = json!({"urgent": good_question()});
        let [[base_alone, base], [tuned_alone, tuned]] = ["bundle", "tuned"].map(|own| {
            [&alone, &both].map(|asked| ask(&scratch, &format!("{own} {backend}"), asked.clone(), 0))
        });
        let moved = base["urgent"]["noul"].as_f64().unwrap() - base_alone["urgent"]["noul"].as_f64().unwrap();
        assert!(moved.abs() > 1e-3, "the header must matter to the base: {moved}");
        assert_near(&tuned["urgent"], &tuned_alone["urgent"], 1e-4);
        assert_near(&tuned["team"], &base["team"], 1e-5);
    }

    let shown = json!({"type": "noul", "instructions": "Is <p> red?"});
    let mut noted = good_question();
    noted["note"] = json!("A secret");
    let case = json!({
        "state": TICKET, "questions": {"urgent": noted, "red": shown}, "gold": {"urgent": true},
        "assets": {"<p>": demo_dir().join("media/red-disc.png")},
    });
    let alone = ask(&scratch, "tuned", json!({"urgent": good_question()}), 0);
    fs::write(scratch.join("asset.json"), case.to_string()).unwrap();
    let beside = inside(&scratch, d3run(), "ask tuned asset.json --max-pixels 65536").succeeds().json();
    assert_near(&beside["answers"]["urgent"], &alone["urgent"], 1e-6);

    // The asset goes with its unlabelled question, and the note stays with its case.
    run(&scratch, "tune bundle asset.json --out noted").succeeds();
    assert!(!fs::read_to_string(scratch.join("noted/registry.json")).unwrap().contains("secret"));
}
