//! `completions` and `man`, held to what `--help` says.

use crate::support::{Sandbox, assert_contains};

/// The commands that `--help` lists.
fn commands(sandbox: &Sandbox) -> Vec<String> {
    let help = sandbox.run("--help").ok();
    let lines = help.split_once("Commands:\n").unwrap().1.lines().take_while(|line| !line.is_empty());
    let names = lines.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let commands: Vec<_> = names.filter(|name| !["", "help"].contains(name)).map(String::from).collect();
    assert!(commands.len() >= 20, "{commands:?}");
    commands
}

#[test]
fn every_shell_learns_every_command() {
    let sandbox = Sandbox::new();
    let commands = commands(&sandbox);
    for shell in ["bash", "zsh", "fish", "elvish", "powershell"] {
        let script = sandbox.run(&format!("completions {shell}")).ok();
        commands.iter().for_each(|command| assert_contains(&script, command));
        assert_contains(&script, "split-max-size");
    }
    sandbox.run("completions csh").fails_with("bash");
}

#[cfg(target_os = "linux")]
#[test]
fn bash_completes_commands_flags_and_values() {
    let sandbox = Sandbox::new();
    sandbox.write("script", sandbox.run("completions bash").ok());
    // As bash does on a tab: the function gets the program, the word to complete and the word before.
    let press_tab = r#"source ./script; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _ggufkit "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[*]}""#;
    for (typed, offered) in
        [("ggufkit qu", "quantize"), ("ggufkit merge --fo", "--force"), ("ggufkit run --backend v", "vulkan")]
    {
        let mut bash = std::process::Command::new("bash");
        bash.current_dir(sandbox.path("")).args(["-c", press_tab, "bash"]).args(typed.split(' '));
        assert_eq!(crate::support::Run::of(&mut bash).ok().trim_end(), offered);
    }
}

#[test]
fn each_command_has_a_page_with_the_flags_and_examples_of_its_help() {
    let sandbox = Sandbox::new();
    let (commands, report) = (commands(&sandbox), sandbox.run("man share/man1 --json").json());
    assert_eq!(report["pages"].as_array().unwrap().len(), commands.len() + 1);
    assert_eq!(sandbox.path("share/man1").read_dir().unwrap().count(), commands.len() + 1);
    let page = |name: &str| String::from_utf8(sandbox.read(&format!("share/man1/{name}.1"))).unwrap();
    let plain = |page: &str| page.replace(r"\-", "-").replace(r"\*(Aq", "'");

    let main = sandbox.run("man").ok();
    assert_eq!(main, page("ggufkit"));
    for command in &commands {
        assert_contains(&plain(&main), &format!("ggufkit-{command}(1)"));
        let (page, help) = (plain(&page(&format!("ggufkit-{command}"))), sandbox.run(&format!("{command} -h")).ok());
        let (flags, examples) = help.split_once("\nExample").unwrap();
        let first_words = flags.lines().filter_map(|line| line.split_whitespace().find(|word| !word.ends_with(',')));
        // A line may also begin inside a list of aliases.
        let long_flags = first_words.filter(|word| word.starts_with("--") && !word.ends_with(']'));
        long_flags.for_each(|flag| assert_contains(&page, flag));
        assert_contains(&page, examples.lines().nth(1).unwrap().trim());
        assert!(!page.contains("log-timestamps"), "a hidden flag is on the page of {command}");
    }
}

#[test]
fn a_bad_place_for_the_pages_is_refused_and_gets_none() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("ggufkit-merge.1")).unwrap();
    sandbox.write("file", "mine");
    sandbox.run("man .").fails_with("ggufkit-merge.1 is a folder");
    sandbox.run("man file").fails_with("cannot create file");
    sandbox.run("man --json").fails_with("<DIR>");
    assert_eq!(sandbox.names(), ["file", "ggufkit-merge.1"]);
}
