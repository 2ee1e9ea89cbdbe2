//! A search from the field, with ranks that really hang. The recipes have the others.

use super::project::Project;
use crate::support::jobs;
use serde_json::json;

/// `device.c` is two ranks that run the ops in their arguments.
fn with_device(project: Project) -> Project {
    let source = jobs().join("device.c");
    project.sh(&format!(r#"cc -o "$COUNTS/device" '{}'"#, source.display()));
    project
}

const HANGS: &str = "--patience 100ms --match hang";

#[test]
fn a_hang_that_moves_between_ops_needs_two_settings_together() {
    let project = with_device(Project::new());
    project.job(
        r#"[ $fidelity = lofi ] && export OP_MILLISECONDS=70
        [ $fidelity$accumulate = hifi32 ] && ! every 4 $clock$host && export HANG_AT_OP=$(every 2 ops && echo 0 || echo 2)
        exec "$COUNTS/device" matmul all-gather softmax"#,
    );
    let factors = "--factor fidelity=lofi,hifi --factor accumulate=16,32 --factor clock=full,half --factor host=a,b";
    let ran = project.hangdog(&format!("isolate {factors} {HANGS} --progress 'op (\\d+)' -- sh $JOB"));
    let answer = ran.answer("found", 0);
    assert_eq!(answer["factors"], json!({"fidelity": "hifi", "accumulate": "32"}));
    assert_eq!(answer["irrelevant_factors"], json!(["clock", "host"]));
    let [quick, slow] = &answer["workarounds"].as_array().unwrap()[..] else { panic!("{answer:#}") };
    assert_eq!((&quick["factors"]["accumulate"], &slow["factors"]["fidelity"]), (&json!("16"), &json!("lofi")));
    assert!(slow["slowdown"].as_f64().unwrap() > quick["slowdown"].as_f64().unwrap_or(1.0), "{answer:#}");
    let findings = ran.json()["findings"].take();
    assert_eq!((findings.as_array().unwrap().len(), &findings[0]["verdict"]), (1, &json!("hang")));
    assert_ne!(findings[0]["iterations"]["min"], findings[0]["iterations"]["max"]);
}
