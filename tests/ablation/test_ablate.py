"""`ablate`, end to end, with tiny models."""

import csv
import json
import re
import shutil
import statistics
import subprocess
from dataclasses import replace

import msgspec
import pytest
from markdown_it import MarkdownIt

import roaddata
from roaddata import RoadDataError
from roaddata.ablation import built_in
from roaddata.demo.streets import streets
from roaddata.training import loop
from roaddata.training.settings import resolve
from tests.tiny import TINY

SMALL = {f"{model}.{key}": value for model, own in TINY.items() for key, value in own.items()}
OPTIONS = {"preset": "light", "workers": 0, **SMALL}
FILES = {"table.md", "table.csv", "table.tex", "table.json", "table.html"}
STAND_INS = {"resnet50.tv_in1k": "test_resnet", "resnet101.tv_in1k": "resnet10t"}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small") / "cityscapes"
    roaddata.save(streets(4, 2, size_hw=(64, 128)), folder, "cityscapes", workers=1)
    return folder


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    """Tables that lie side by side here share their runs."""
    return tmp_path_factory.mktemp("tables")


@pytest.fixture
def trained(monkeypatch):
    """The changes of every call to `train`."""
    calls, train = [], loop.train

    def counted(*arguments, **changes):
        calls.append(changes)
        return train(*arguments, **changes)

    monkeypatch.setattr(loop, "train", counted)
    return calls


@pytest.fixture
def ablate(data, tmp_path):
    def ablate(table="illumination", out="out", **options):
        length = {} if options.keys() & {"minutes", "epochs"} else {"steps": 1}
        options = OPTIONS | {"seeds": 1} | length | options
        return roaddata.ablate(table, options.pop("data", data), tmp_path / out, **options)

    return ablate


@pytest.mark.parametrize("name", built_in())
def test_every_built_in_table_runs(name, data, tables):
    table = built_in()[name]
    for row in table.rows:
        for preset in ("light", "standard", "paper"):
            resolve(table.model_of(row), preset, row.set)
    rows = [  # the two large backbones would take most of the tests' time
        msgspec.structs.replace(row, set={k: STAND_INS.get(v, v) for k, v in row.set.items()})
        for row in table.rows
    ]
    table = msgspec.structs.replace(table, rows=rows)
    summary = roaddata.ablate(table, data, tables / name, seeds=1, steps=1, **OPTIONS)
    assert {path.name for path in (tables / name).glob("table.*")} == FILES
    assert json.loads((tables / name / "table.json").read_bytes()) == summary
    assert len({row["runs"][0] for row in summary["rows"]}) == len(rows)  # each row is its own run
    for row in summary["rows"]:
        assert row["failures"] == []
        assert 0 <= row["scores"][summary["metric"]]["mean"] <= 100
        assert (row["difference"] is None) == (row["baseline"] is None)
        assert bool(row["fps"]) == bool(row["parameters"]) == table.speed
    assert ("Paper's claim" in summary["grids"][0]["header"]) == bool(table.paper)


def test_the_command_prints_what_the_runs_scored(data, tmp_path, run):
    settings = [
        part for key, value in TINY["dualpath"].items() for part in ("--set", f"{key}={value}")
    ]
    command = "ablate", "copypaste", data, tmp_path / "out", "--preset", "light", "--steps", 2
    printed = run(*command, "--seeds", 2, *settings).stdout
    summary = run.json(*command, "--seeds", 2, *settings)
    means = []
    for row in summary["rows"]:
        records = [
            json.loads((tmp_path / "out" / r / "roaddata.json").read_bytes()) for r in row["runs"]
        ]
        assert [(r["steps"], r["recipe"]["seed"]) for r in records] == [(2, 0), (2, 1)]
        assert {record["recipe"]["copypaste"] for record in records} == {row["name"]}
        values = [roaddata.evaluate(tmp_path / "out" / own, data)["miou"] for own in row["runs"]]
        means.append(statistics.mean(values))
        assert f"{means[-1]:.1f} ± {statistics.stdev(values):.1f}" in printed
        assert len(row["per_class"]) == 19
    assert summary["rows"][2]["difference"]["value"] == pytest.approx(means[2] - means[0])
    assert "+2 mIoU" in printed
    assert "data-fraction" in run("ablate", "--list").stdout


def test_runs_are_reused_within_and_between_tables(ablate, trained, tmp_path):
    first = ablate()
    assert (len(trained), ablate()) == (2, first)
    ablate(seeds=2)
    assert [changes["seed"] for changes in trained] == [0, 0, 1, 1]
    ablate("strip-attention", "beside")  # its last row is one of the first table's
    assert len(trained) == 6
    shutil.rmtree(tmp_path / "out")
    ablate("strip-attention", "beside")
    assert len(trained) == 6


def test_other_settings_or_data_are_refused_and_never_reused(ablate, trained, data, tmp_path):
    ablate()
    renamed = roaddata.load(data, rename={"sidewalk": "road"})
    for change in ({"steps": 2}, {"table": "multiscale"}, {"data": renamed}):
        with pytest.raises(RoadDataError, match="holds another table"):
            ablate(**change)
    assert "sidewalk" not in str(ablate(data=renamed, overwrite=True)["rows"])
    assert len(trained) == len(list((tmp_path / "out/runs").iterdir())) == 4
    (tmp_path / "out/table.tex").write_text("mine")
    with pytest.raises(RoadDataError, match=r"table\.tex has been edited"):
        ablate(overwrite=True)
    (tmp_path / "other").mkdir()
    (tmp_path / "other/notes.txt").touch()
    with pytest.raises(RoadDataError, match="not a table's"):
        ablate(out="other", overwrite=True)


def test_an_interrupted_table_resumes_with_the_same_steps(ablate, trained, monkeypatch, tmp_path):
    speeds, train = iter([3.0]), loop.train  # a second timing would raise StopIteration
    monkeypatch.setattr(loop, "seconds_per_step", lambda *_, **__: next(speeds))

    def interrupted(*arguments, **changes):
        if trained:
            raise KeyboardInterrupt
        return train(*arguments, **changes)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "train", interrupted)
        ablate(minutes=0.1)
    assert not (tmp_path / "out/table.md").exists()
    assert ablate(minutes=0.1) == ablate(minutes=0.1, out="beside")
    assert [changes["steps"] for changes in trained] == [2, 2]


def test_a_failed_run_does_not_cost_the_others(data, tmp_path, run):
    (tmp_path / "mine.toml").write_text(
        'model = "solov2"\nmetrics = ["mask_ap"]\n'
        + "".join(f"set.{key} = {json.dumps(value)}\n" for key, value in TINY["solov2"].items())
        + '[[rows]]\nname = "a"\n[[rows]]\nname = "b"\nset.weights = "missing.safetensors"\n'
        + '[[rows]]\nname = "c"\nmodel = "soloa"\n'
    )
    command = "ablate", tmp_path / "mine.toml", data, tmp_path / "out", "--preset", "light"
    result = run(*command, "--steps", 1, "--seeds", 1, "--json", exit_code=1)
    a, b, c = json.loads(result.stdout)["rows"]
    assert "missing.safetensors" in b["failures"][0]
    assert a["runs"] and c["difference"] and not b["runs"]
    assert "| failed |" in (tmp_path / "out/table.md").read_text("utf-8")


def test_a_dry_run_lists_the_runs_and_writes_nothing(ablate, monkeypatch, tmp_path, data, run):
    monkeypatch.setattr(loop, "seconds_per_step", lambda *_, **__: 2.0)
    ablate(steps=2)
    plan = ablate(out="more", steps=2, seeds=3, dry_run=True)
    assert [own["reused"] for own in plan["runs"]] == [True, False, False] * 2
    assert plan["seconds"] == 4 * 2 * 2.0
    command = "ablate", "data-fraction", data, tmp_path / "more", "--dry-run", "--steps", 30
    assert "18 runs of 30 steps, about 18.0 minutes" in run(*command).stdout
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_rows_share_the_steps_and_batches_of_the_first(data, trained, tmp_path):
    options = {key: value for key, value in OPTIONS.items() if key != "soloa.batch_size"}
    options["solov2.batch_size"] = 4
    roaddata.ablate("soloa-models", data, tmp_path / "out", seeds=1, epochs=2, **options)
    assert [(own["steps"], own["batch_size"], own["seed"]) for own in trained] == [(2, 4, 0)] * 2


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ('name = "a"\nset.steps = 5', "all rows must share"),
        ('name = "a"\nset.widht = 5', "row 'a'.*did you mean 'width'"),
        ('name = "a"\nagainst = "b"', "no row"),
        ('name = "a"\n[[rows]]\nname = "a"', "two rows"),
        ('name = "a"\nsett = 1', "unknown field `sett`"),
        ('name = "a"\nmodel = "yolact"', "unknown model"),
        ('name = "a"\n[[rows]]\nname = "b"\npredictions = "none.json"', "none.json does not exist"),
        ("name = ", "mine.toml"),
    ],
)
def test_a_bad_table_fails_before_any_training(ablate, tmp_path, rows, cause):
    (tmp_path / "mine.toml").write_text(f'model = "dualpath"\nmetrics = ["miou"]\n[[rows]]\n{rows}')
    with pytest.raises(RoadDataError, match=cause):
        ablate(tmp_path / "mine.toml")
    assert not (tmp_path / "out").exists()


def test_data_without_the_labels_is_one_error(ablate, data, tmp_path):
    with pytest.raises(RoadDataError, match="learns from semantic maps"):
        ablate(data=replace(roaddata.load(data), semantic_classes=()))
    assert not (tmp_path / "out").exists()


def test_leaks_are_refused(ablate, data):
    with pytest.raises(RoadDataError, match="split that they train on"):
        ablate(split="train")
    with pytest.raises(RoadDataError, match="already holds pasted objects"):
        ablate("copypaste", data=replace(roaddata.load(data), augmented=True))


HOSTILE = ["<script>", "=1+1", "a_b|c%", "[x](y) **z** `q`", "\\input{a} & $#^~ --", "@é\nb"]


@pytest.fixture(scope="module")
def hostile(street_coco, tmp_path_factory):
    """A table of outside results, with hostile names for its rows, classes, claims and title."""
    folder = tmp_path_factory.mktemp("hostile")
    truth = json.loads((street_coco / "annotations/instances_train.json").read_bytes())
    lines = [f"title = {json.dumps(HOSTILE[0])}", 'metrics = ["mask_ap"]', "per_class = true"]
    for i, name in enumerate(HOSTILE):
        results = [own | {"score": 1} for own in truth["annotations"][:: i + 1]]
        (folder / f"{i}.json").write_text(json.dumps(results))
        name = json.dumps(name)
        lines += ["[[rows]]", f"name = {name}", f"claim = {name}", f'predictions = "{i}.json"']
    (folder / "mine.toml").write_text("\n".join(lines), "utf-8-sig")
    data = roaddata.load(
        street_coco, rename=dict(zip(("car", "person", "bus"), HOSTILE, strict=False))
    )
    return roaddata.ablate(
        folder / "mine.toml", data, folder / "out", split="train"
    ), folder / "out"


def test_outside_results_are_rows(hostile):
    rows = hostile[0]["rows"]
    assert rows[0]["scores"]["mask_ap"] == {"mean": 100, "std": None, "values": [100]}
    assert rows[3]["difference"]["verdict"] == "worse"
    assert any("leaves out the variation between seeds" in note for note in hostile[0]["notes"])


def test_hostile_names_stay_text(hostile):
    out, names = hostile[1], [name.replace("\n", " ") for name in HOSTILE]
    tokens = MarkdownIt().enable("table").parse((out / "table.md").read_text("utf-8"))
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text"}
    assert all([child.content for child in inline].count(name) >= 3 for name in names)

    with (out / "table.csv").open(encoding="utf-8-sig", newline="") as file:
        lines = list(csv.DictReader(file))
    assert {line["row"] for line in lines} == {"'" * (n[0] in "=@") + n for n in names}
    assert {"'=1+1", "a_b|c%", "<script>"} <= {line["class"] for line in lines}
    assert min(float(line["difference"] or 0) for line in lines) < 0  # numbers stay numbers

    assert "<script>" not in re.sub(
        "(?s)<script>.*?</script>", "", (out / "table.html").read_text("utf-8")
    )
    latex = (out / "table.tex").read_text("utf-8")
    assert r"a\_b\textbar{}c\% &" in latex
    assert r"\textbackslash{}input\{a\} \& \$\#\textasciicircum{}\textasciitilde{} -{}- &" in latex
    assert "\n{[}x{]}(y)" in latex


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles(hostile, tmp_path):
    shutil.copy(hostile[1] / "table.tex", tmp_path)
    document = r"\documentclass{article}\begin{document}\input{table}\end{document}"
    (tmp_path / "main.tex").write_text(document)
    subprocess.run(["pdflatex", "-halt-on-error", "main"], cwd=tmp_path, check=True, input=b"")
