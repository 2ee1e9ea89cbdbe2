"""The other formats, each in a parser that is not ours."""

import html.parser
import json
import re
import shutil
from collections import defaultdict
from pathlib import Path

import cmarkgfm
import jsonschema
import junitparser
import pytest
from cmarkgfm.cmark import Options
from conftest import NASTY, Record, hangdog

DOCS = Path(__file__).resolve().parents[4] / "docs"
GITHUBS_LIMIT = 65_536
OWN_TAGS = "h2 h3 p ul li strong em code pre table thead tbody tr th td blockquote details summary"
#: The kinds whose JUnit must fail a build. A search's failures are its material, so they do not.
RED = {"loop", "hunt", "chaos", "hang", "slow", "tests", "error", "wrong"}
RED |= {"inspect", "killed", "several", "hosts", "devices"}


def validator(name):
    schema = json.loads((DOCS / f"{name}.schema.json").read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    # The published schema lets later versions add fields. This version must print none that it lacks.
    return jsonschema.Draft202012Validator({**schema, "unevaluatedProperties": False})


@pytest.fixture(scope="module")
def summary_schema():
    return validator("summary")


def test_json_fits_its_schema(record, summary_schema):
    reported = json.loads(record.report("json"))
    summary_schema.validate(reported)
    assert record.printed in (None, reported)
    assert not summary_schema.is_valid({**reported, "counts": {"pass": "1"}})


def test_list_and_doctor_fit_theirs(project, records):
    listing = json.loads(hangdog("list", "--json", folder=project).stdout)
    validator("list").validate(listing)
    assert {"hang", "found", "fixed", "wrong", "no-verdict"} <= {listed["verdict"] for listed in listing["records"]}
    validator("doctor").validate(json.loads(hangdog("doctor", "--json", folder=project).stdout))


def test_clean_knows_every_file_that_a_command_writes(project, records, tmp_path):
    ended = [record.folder for record in records.values() if record.printed]
    for folder in ended:
        shutil.copytree(folder, tmp_path / folder.name, symlinks=True)
    assert hangdog("clean", "--all", "--dir", str(tmp_path)).returncode == 0
    assert list(tmp_path.rglob("*")) == []


class Rendered(html.parser.HTMLParser):
    """Markdown as GitHub's own parser renders it, with raw HTML let through so that any would show."""

    def __init__(self, markdown):
        super().__init__()
        self.tags, self.text, self.prose, self.depth = [], "", "", 0
        self.feed(cmarkgfm.github_flavored_markdown_to_html(markdown, Options.CMARK_OPT_UNSAFE))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.depth += tag == "code"

    def handle_endtag(self, tag):
        self.depth -= tag == "code"

    def handle_data(self, data):
        self.text += data
        self.prose += "" if self.depth else data


def test_markdown_keeps_text_as_text(record):
    markdown = record.report("markdown")
    page = Rendered(markdown)
    assert set(page.tags) <= set(OWN_TAGS.split())
    assert page.tags.count("h2") == 1
    assert not re.search(r"[@#<`*]", page.prose)
    assert len(markdown) < GITHUBS_LIMIT
    for finding in record.printed["findings"][:1] if record.printed and record.kind != "tests" else []:
        assert finding["summary"].split()[-1] in page.text


def test_a_ticket_has_the_symptom_rate_culprit_reproducer_and_versions(records):
    hang = records["hang"]
    text, version = Rendered(hang.report("markdown")).text, hangdog("--version").stdout.split()[1]
    for wanted in ["hang (proven)", "2 of 2 trials", "rank 1", "ranks.py:7", "-- python3 ranks.py", version]:
        assert wanted in text


def test_a_ticket_of_any_record_fits_and_keeps_its_versions(records, tmp_path):
    start, *events = [json.loads(line) for line in (records["hang"].folder / "events.jsonl").open()]
    trial = next(event for event in events if event["event"] == "trial")
    trial["finding"]["last_lines"] = ["é`" * 3000] * 200
    trial["finding"]["culprits"] = [{**trial["finding"]["culprits"][0], "reason": NASTY * 30}] * 50
    trials = [{**trial, "finding": {**trial["finding"], "signature": f"hang:{kind}"}} for kind in range(12)]
    (tmp_path / "events.jsonl").write_text("".join(json.dumps(event) + "\n" for event in [start, *trials]))
    markdown = Record("large", tmp_path).report("markdown")
    assert len(markdown.encode()) < GITHUBS_LIMIT
    assert "more than fits here" in Rendered(markdown).prose
    assert "Kernel" in Rendered(markdown).prose


def junit_cases(record):
    document = junitparser.JUnitXml.fromstring(record.report("junit").encode())
    declared = [(suite.tests, suite.failures, suite.errors, suite.skipped) for suite in document]
    document.update_statistics()
    assert declared == [(suite.tests, suite.failures, suite.errors, suite.skipped) for suite in document]
    return {case.name: case for suite in document for case in suite}, document.failures + document.errors


def test_junit_is_red_just_when_it_should_be(record):
    cases, troubles = junit_cases(record)
    assert cases
    assert (troubles > 0) == (record.kind.removeprefix("poisoned ") in RED)


def test_junit_has_a_case_for_each_signature_and_test(records):
    cases, _ = junit_cases(records["tests"])
    passed = {name: case.is_passed for name, case in cases.items()}
    assert passed == {"fail:AssertionError": False, "test_gather[small]": True, f"test_gather[{NASTY[:28]}]": False}
    assert isinstance(junit_cases(records["error"])[0]["finished"].result[0], junitparser.Error)


def test_a_trace_has_named_tracks_whose_slices_do_not_overlap(record):
    """Perfetto drops a slice that overlaps another of its track without nesting in it."""
    events = json.loads(record.report("trace"))["traceEvents"]
    named = {(event["pid"], event["tid"]) for event in events if event["name"] == "thread_name"}
    ends = defaultdict(int)
    for event in (event for event in events if event["ph"] != "M"):
        track = event["pid"], event["tid"]
        assert track in named
        assert event["ph"] in "Xi"
        if event["ph"] == "X":
            assert event["ts"] >= ends[track]
            ends[track] = event["ts"] + event["dur"]
    trials = [event for event in events if "trial" in event.get("args", {})]
    assert len(trials) == sum(json.loads(record.report("json"))["counts"].values())
    assert record.kind != "hang" or {"stopped", "waiting"} <= {event["name"] for event in events}


def test_a_trace_says_what_the_record_says(records):
    hang = records["hang"]
    events = json.loads(hang.report("trace"))["traceEvents"]
    names = {(it["name"], it["pid"], it["tid"]): it["args"]["name"] for it in events if it["ph"] == "M"}
    tracks = defaultdict(list)
    for event in (event for event in events if event["ph"] != "M"):
        process = next(name for key, name in names.items() if key[:2] == ("process_name", event["pid"]))
        tracks[process, names["thread_name", event["pid"], event["tid"]]].append(event)

    def times(slices):
        return [microseconds / 1e6 for it in slices for microseconds in (it["ts"], it["ts"] + it["dur"])]

    trials = [event for event in map(json.loads, (hang.folder / "events.jsonl").open()) if event["event"] == "trial"]
    first, second = (trial["seconds"] for trial in trials)
    assert times(tracks["trials", "slot 0"]) == pytest.approx([0, first, first, first + second], abs=1e-5)
    assert [it["name"] for it in tracks["trials", "slot 0"]] == [trial["finding"]["signature"] for trial in trials]
    lanes = json.loads((hang.folder / "trials/2/timeline.json").read_text())["lanes"]
    ranks = {lane["rank"]: lane for lane in lanes if lane.get("leads_rank")}
    assert sorted(ranks) == [0, 1, 2]
    for rank, lane in ranks.items():
        track = tracks["trial 2: hang", f"rank {rank}"]
        slices, beats = ([it for it in track if it["ph"] == phase] for phase in "Xi")
        assert [it["name"] for it in slices] == [span["state"] for span in lane["spans"]]
        spans = [first + span[end] for span in lane["spans"] for end in ("from_seconds", "to_seconds")]
        assert times(slices) == pytest.approx(spans, abs=1e-5)
        beaten = [first + beat["at_seconds"] for beat in lane.get("beats", [])]
        assert [it["ts"] / 1e6 for it in beats] == pytest.approx(beaten, abs=1e-5)


def test_the_terminal_gets_no_control_code(record):
    assert not re.search(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", record.report("text"))


def test_devices_are_in_every_format_that_people_read(records):
    record = records["devices"]
    named = "only with GPU 0 of n1, id GPU-bad: 150 of 150 trials with it, 0 of 50 without"
    assert "  devices GPU 0 spins\n" in record.report("text")
    assert named in record.report("text")
    for form in ["markdown", "html"]:
        report = record.report(form).replace("\\", "")
        for words in [named, "GPU 0 spins", "FAULT: Xid 79", "reader.cpp", "By device", "570.1"]:
            assert words in report
