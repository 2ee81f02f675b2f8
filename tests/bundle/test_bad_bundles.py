import io
import json
import os
import shutil
import unicodedata
import zipfile

import pytest
from bad_bundles import BAD, GOOD
from bundles import accusations, members_of, rewrite, with_files, zipped

from reprobundle.bundle.read import check_bundle, open_bundle
from reprobundle.bundle.write import write_bundle
from reprobundle.errors import BadBundleError
from reprobundle.minimize.session import finding_to_show, reproducer_of
from reprobundle.replay.evidence import judge_again


@pytest.mark.parametrize("name", BAD)
def test_a_bad_bundle_is_refused_in_one_line_that_names_the_cause(tmp_path, name):
    complaint, make = BAD[name]
    make(tmp_path / "bad.zip")
    with pytest.raises(BadBundleError) as refusal, open_bundle(tmp_path / "bad.zip"):
        pass
    assert complaint in str(refusal.value)
    assert "\n" not in str(refusal.value) and len(str(refusal.value)) < 600
    assert os.listdir(tmp_path) == ["bad.zip"]


@pytest.mark.parametrize("command", [["validate"], ["inspect"], ["replay", "--no-exec"], ["build", "--context", "c"]])
def test_every_command_gives_that_line_and_exit_2(workspace, command):
    BAD["truncated"][1](workspace.folder / "cut.zip")
    done = workspace.run(*command, "cut.zip")
    assert (done.status, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert "cut.zip is not a whole zip file" in done.stderr


def test_an_argument_that_makes_the_judge_allocate_without_bound_meets_a_limit(workspace, tmp_path):
    """13 GB of float64 zeros, asked for by an argument that is no shape."""

    def edit(manifest, members):
        (seen,) = accusations(manifest)
        evidence = seen["evidence"]
        seen["operator"] = "aten.constant_pad_nd.default"
        pad = {"items": [{"plain": 0}, {"plain": 40_000_000}]}
        evidence["arguments"] = {"self": evidence["arguments"]["self"], "pad": pad, "value": {"plain": 0}}

    done = workspace.run("replay", "--no-exec", "--json", rewrite(GOOD, tmp_path / "bundle.zip", edit))
    assert (done.status, done.json["cause"]) == (125, "inconclusive")
    assert "its reference failed" in done.stdout and "alloc" in done.stdout


def test_the_judge_and_a_strangers_reproducer_run_under_a_memory_limit():
    class Peeking:
        def execute(self, job):
            raise LookupError(job.plan.most_bytes)

    with open_bundle(GOOD) as bundle:
        with pytest.raises(LookupError) as judging:
            judge_again(bundle.recordings, Peeking())
        with pytest.raises(LookupError) as trying:
            reproducer_of(bundle, finding_to_show(bundle, None), Peeking(), 1)
    assert 0 < judging.value.args[0] < 9e9
    assert 0 < trying.value.args[0] < os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


@pytest.fixture
def sound(tmp_path):
    with open_bundle(GOOD) as bundle:
        files = {"données/é.txt": "accents", "manifest.json": "the script's own", ".DS_Store": "it read this"}
        write_bundle(with_files(bundle, files), tmp_path / "sound.zip")
    return tmp_path / "sound.zip"


def as_finder(members):
    top = {unicodedata.normalize("NFD", f"my bundle/{name}"): data for name, data in members.items()}
    forks = [(f"__MACOSX/{os.path.dirname(name)}/._{os.path.basename(name)}", b"fork") for name in top]
    return [("my bundle/", b""), ("my bundle/.DS_Store", b""), ("my bundle/files/", b""), *top.items(), *forks]


DESKTOPS = {
    "Finder": as_finder,
    "Explorer": lambda members: [
        *((f"b\\{n}".replace("/", "\\"), d) for n, d in members.items()),
        ("b\\Thumbs.db", ""),
    ],
    "two top folders": lambda members: [(f"Downloads/b/{name}", data) for name, data in members.items()],
    "bsdtar": lambda members: [("./", b""), *((f"./{name}", data) for name, data in members.items())],
    "with its report": lambda members: [*members.items(), ("s.repro.md", "### Verdict")],
    "beside its report": lambda members: [*as_finder(members), ("s.repro.md", "### Verdict"), ("s.html", "")],
    "after running it": lambda members: [*members.items(), ("files/__pycache__/m.cpython-311.pyc", b"")],
    "Notepad": lambda members: {
        **members,
        "manifest.json": b"\xef\xbb\xbf" + members["manifest.json"].replace(b"\n", b"\r\n"),
    }.items(),
}


def assert_same(path, original):
    with open_bundle(path) as bundle:
        assert bundle.manifest == check_bundle(original)
        assert (bundle.files / "données/é.txt").read_text() == "accents"
        assert sum(path.is_file() for path in bundle.files.rglob("*")) == 4


@pytest.mark.parametrize("desktop", DESKTOPS)
def test_a_bundle_that_a_desktop_zipped_again_still_opens(tmp_path, sound, desktop):
    assert_same(zipped(tmp_path / "again.zip", DESKTOPS[desktop](members_of(sound))), sound)


def test_a_bundle_that_was_zipped_whole_with_its_report_opens_but_not_from_deeper_inside(tmp_path, sound):
    outer = zipped(tmp_path / "outer.zip", [("s.repro.zip", sound.read_bytes()), ("s.repro.md", "### Verdict")])
    assert_same(outer, sound)
    with pytest.raises(BadBundleError, match="is a zip around"):
        check_bundle(zipped(tmp_path / "deeper.zip", [("outer.zip", outer.read_bytes())]))
    with pytest.raises(BadBundleError, match="does not list"):
        check_bundle(zipped(tmp_path / "more.zip", [*members_of(sound).items(), ("files/notes.md", "")]))


def test_names_in_utf_8_without_its_flag_are_read(tmp_path, sound):
    data = bytearray(sound.read_bytes())
    for entry in zipfile.ZipFile(io.BytesIO(data)).infolist():
        data[entry.header_offset + 7] &= ~0x08
        data[data.rindex(entry.filename.encode() + b"PK") - 46 + 9] &= ~0x08
    (tmp_path / "again.zip").write_bytes(data)
    assert "files/données/é.txt" not in members_of(tmp_path / "again.zip")
    assert_same(tmp_path / "again.zip", sound)


def test_an_unzipped_bundle_opens_unless_it_holds_a_link(tmp_path, sound):
    shutil.unpack_archive(sound, tmp_path / "unzipped")
    assert_same(tmp_path / "unzipped", sound)
    (tmp_path / "unzipped/files/données/é.txt").rename(tmp_path / "outside.txt")
    (tmp_path / "unzipped/files/données/é.txt").symlink_to(tmp_path / "outside.txt")
    with pytest.raises(BadBundleError, match="is a link"):
        check_bundle(tmp_path / "unzipped")
    with pytest.raises(BadBundleError, match="has no manifest"):
        check_bundle(tmp_path)


def test_a_strangers_text_cannot_drive_the_terminal(workspace, tmp_path):
    bundle = rewrite(GOOD, tmp_path / "b.zip", lambda manifest, _: manifest["lacks"].append("\x1b[2J"))
    assert "\\x1b[2J" in workspace.run("inspect", bundle).stdout
    assert json.loads(workspace.run("inspect", "--json", bundle).stdout)["lacks"] == ["\x1b[2J"]
