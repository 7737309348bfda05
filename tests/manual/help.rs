use std::process::Command;

use d3pack_testkit::cli::{Run, d3pack, d3run};

fn program(name: &str) -> Command {
    if name == "d3run" { d3run() } else { d3pack() }
}

#[test]
fn every_command_has_examples_whose_arguments_it_takes() {
    for name in ["d3pack", "d3run"] {
        let overview = program(name).arg("--help").succeeds().stdout;
        let listed = overview.lines().skip_while(|line| *line != "Commands:").skip(1);
        let verbs = listed.map_while(|line| line.split_whitespace().next()).filter(|verb| *verb != "help");
        let verbs: Vec<_> = verbs.collect();
        assert!(verbs.len() >= 5, "{overview}");
        for verb in verbs {
            let help = program(name).args([verb, "--help"]).succeeds().stdout;
            let start = format!("  {name} {verb}");
            let examples: Vec<_> = help.lines().filter(|line| line.starts_with(&start)).collect();
            assert!(!examples.is_empty(), "`{name} {verb} --help` has no example");
            for example in examples {
                // Arguments are read in order, so a wrong one is refused before `--help` is reached.
                let words =
                    example.split_whitespace().skip(1).take_while(|word| !["#", ">", "|"].contains(word));
                program(name).args(words).arg("--help").succeeds();
            }
        }
    }
}
