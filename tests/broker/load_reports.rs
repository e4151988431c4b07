//! The files that a run writes, and `weirlog load compare`.

use std::fs;

use super::*;

#[track_caller]
fn printed(dir: &Path, line: &str) -> String {
    let output = load_in(dir, line);
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn refused(dir: &Path, line: &str, complaint: &str) {
    let output = load_in(dir, line);
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(1) && stderr.contains(complaint), "{line}: {stderr}");
}

#[test]
fn a_run_writes_a_page_that_stands_alone_and_histograms_of_all_its_records() {
    let (broker, dir) = (Broker::start(), scratch());
    printed(dir.path(), &format!("--bootstrap {} --limit 50KB --html <i>.html --hgrm a/b", broker.address));
    let read = |name| fs::read_to_string(dir.path().join(name)).unwrap();

    let page = read("<i>.html");
    for wanted in
        ["By percentile", "Records a second", "Verified all 500", "Linux", "--html '&lt;i&gt;.html'"]
    {
        assert!(page.contains(wanted), "{wanted}");
    }
    for unwanted in ["<i>", "<script", "://", "NaN"] {
        assert!(!page.contains(unwanted), "{unwanted}");
    }
    for histogram in ["a/b/produce.hgrm", "a/b/end-to-end.hgrm"].map(read) {
        let last = histogram.lines().rfind(|line| !line.starts_with('#')).unwrap();
        assert_eq!(last.split_whitespace().skip(1).collect::<Vec<_>>(), ["1.000000000000", "500"]);
    }
}

#[test]
fn a_report_that_could_not_be_written_is_refused_before_the_run() {
    let (broker, dir) = (Broker::start(), scratch());
    fs::write(dir.path().join("file"), "").unwrap();
    for (flags, complaint) in [
        ("--json missing/a", "cannot write missing/a"),
        ("--html .", "cannot write ."),
        ("--hgrm file", "cannot create file"),
        ("--json a --html ./a", "twice"),
    ] {
        refused(dir.path(), &format!("--bootstrap {} --topic t {flags}", broker.address), complaint);
    }
    assert_ne!(broker.client().offset("t", 0, -1).0, 0);
}

#[test]
fn a_comparison_gives_ratios_differences_and_faults_and_trusts_no_text() {
    let (dir, (mut report, _)) = (scratch(), succeed(&Broker::start(), "--limit 10KB"));
    report["produce"]["records_per_second"] = 1000.into();
    fs::write(dir.path().join("a.json"), report.to_string()).unwrap();
    report["produce"]["records_per_second"] = 2500.into();
    report["settings"]["acks"] = "<i>\x1b".into();
    report["lost"] = 3.into();
    fs::write(dir.path().join("<i>.json"), format!("\u{feff}{report}")).unwrap();

    let text = printed(dir.path(), "compare a.json <i>.json --html both.html");
    let page = fs::read_to_string(dir.path().join("both.html")).unwrap();
    for wanted in ["2,500 (2.50×)", "THE SETTINGS DIFFER: acks.", "3 lost"] {
        assert!(text.contains(wanted) && page.contains(wanted), "{wanted}: {text}");
    }
    assert!(!text.contains('\x1b') && !page.contains("<i>") && page.contains("<path"));
    refused(dir.path(), "compare a.json <i>.json --html a.json", "twice");
}

#[test]
fn a_file_that_is_no_report_is_named_with_the_reason() {
    let dir = scratch();
    for (name, bytes) in [("text", &b"p99"[..]), ("other", b"\xef\xbb\xbf{}"), ("wide", b"\xff\xfe{\0}\0")] {
        fs::write(dir.path().join(name), bytes).unwrap();
    }
    fs::File::create(dir.path().join("huge")).unwrap().set_len(1 << 30).unwrap();
    for (name, reason) in [
        ("missing", "No such file"),
        ("huge", "it is larger than 4 MiB"),
        ("text", "it is not JSON"),
        ("wide", "it is in UTF-16"),
        ("other", "it is not a report"),
    ] {
        refused(dir.path(), &format!("compare {name} {name}"), &format!("cannot read {name}: {reason}"));
    }
    refused(dir.path(), "compare text", "give 2 to 6 reports");
}
