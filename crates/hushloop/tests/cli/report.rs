//! `plan --report`.

use crate::sandbox::{INSECURE, Sandbox, bundled};

#[cfg(unix)]
#[test]
fn a_report_stands_alone_and_keeps_a_name_as_text() {
    let sandbox = Sandbox::new();
    let name = "<script>\"&\u{1b}[2J\u{202e}";
    sandbox.write(&format!("{name}/config.json"), bundled("config.json"));
    sandbox.write("plan.html", "an older report");
    let line = format!("plan {INSECURE} --prompt-tokens 20 --pad-to 20 -n 2 --report plan.html -m");
    let text = sandbox.run_with(&line, &[name], b"").done().stdout;
    assert!(text.contains(r#"<script>"&\u{1b}[2J\u{202e}"#), "{text}");

    let page = String::from_utf8(sandbox.read("plan.html")).unwrap();
    assert!(page.contains(r"<h1>&lt;script&gt;&quot;&amp;\u{1b}[2J\u{202e}</h1>"));
    for foreign in ["<script", "src=", "href=", "url(", "@import", "\u{1b}", "NaN", "inf\""] {
        assert!(!page.contains(foreign), "{foreign}");
    }
    for part in [
        "projection",
        "insecure",
        "prefers-color-scheme: dark",
        "Time by stage",
        "+ dead-work",
        "up to level",
    ] {
        assert!(page.contains(part), "{part}");
    }
    assert_eq!(page.matches("role=\"img\"").count(), 4);

    // The job is a point of the plot, and the last row of the ablation.
    let plan = sandbox
        .run_with(&format!("plan {INSECURE} --prompt-tokens 20 --pad-to 20 -n 2 --json -m"), &[name], b"")
        .done()
        .json();
    let [prompt, generated] = [0, 1].map(|step| &plan["steps"][step]["bootstraps"]);
    assert!(page.contains(&format!("<title>Hushloop at 21: {generated}</title>")));
    assert!(page.contains(&format!("<td>+ cache</td><td>{prompt}</td>")));
}

#[test]
fn the_ablation_of_a_long_prompt_is_of_its_start() {
    let sandbox = Sandbox::new();
    sandbox.write("config.json", bundled("config.json"));
    let line = format!(
        "plan {INSECURE} -m config.json --prompt-tokens 100 --no-padding -n 2 --json --report plan.html"
    );
    let whole = sandbox.run(&line).done().json();
    let page = String::from_utf8(sandbox.read("plan.html")).unwrap();
    assert!(page.contains("A prompt of 64 tokens and one more step, at a context of 65."));
    assert!(page.contains(&format!("<title>Hushloop at 101: {}</title>", whole["steps"][1]["bootstraps"])));
}

#[test]
fn a_report_replaces_no_input_and_is_refused_before_the_work() {
    let sandbox = Sandbox::new();
    sandbox.write("config.json", bundled("config.json"));
    sandbox.run(&format!("manifest {INSECURE} -o manifest.html")).done();
    for (path, cause) in [
        ("config.json", "not an HTML page"),
        ("manifest.html", "a manifest"),
        ("no/plan.html", "no/plan.html"),
    ] {
        sandbox.refuses(&format!("plan --prompt-tokens 2 --report {path}"), &[cause]);
    }
}
