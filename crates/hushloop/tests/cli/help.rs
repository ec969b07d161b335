//! `--help`.

use crate::sandbox::Sandbox;

/// The commands that a page of help lists.
fn commands(help: &str) -> Vec<&str> {
    let list =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names =
        list.filter(|line| !line.starts_with("   ")).filter_map(|line| line.split_whitespace().next());
    names.filter(|name| *name != "help").collect()
}

#[test]
fn each_page_opens_with_an_example_of_its_own_command() {
    let (sandbox, mut lines, mut pages) = (Sandbox::new(), vec![String::new()], 0);
    while let Some(line) = lines.pop() {
        let help = sandbox.run(&format!("{line} --help")).done().stdout;
        assert!(help.starts_with(&format!("Example: hushloop{line} ")), "{help}");
        lines.extend(commands(&help).iter().map(|name| format!("{line} {name}")));
        if let Some(option) = help.find("      --placement") {
            assert!(help[..option].contains("Research options:"), "{help}");
        }
        pages += 1;
    }
    assert!(pages > 20, "{pages}");
}
