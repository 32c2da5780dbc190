import json
import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from PIL import Image

from glimpsegym.agents import ImageAgent
from glimpsegym.agents.checks import random_scenes
from glimpsegym.agents.confidence import Calibration
from glimpsegym.agents.parts import convolutions
from glimpsegym.agents.ram import Ram
from glimpsegym.agents.registry import AGENTS
from glimpsegym.agents.scout import Scout
from glimpsegym.envs import TaskSpec, UsageError
from glimpsegym.envs.own.preparing import FORMAT_1, Preparation
from glimpsegym.runners import load, load_plugin, train
from glimpsegym.runners.scoring import cost
from glimpsegym.runners.scoring.budgets import with_thresholds
from glimpsegym.runners.scoring.export import checked_model, export
from glimpsegym.runners.scoring.graphs import OUTPUTS
from glimpsegym.runners.scoring.sessions import as_input, open_session
from glimpsegym.runners.store.folder import GRAPH, RunFolder
from glimpsegym.runners.store.graph import kept_graph

CLASSES = TaskSpec(40, 32, 3, ("cat", "dog", "élan"), (9, 9))
PHOTOS = replace(CLASSES, width=640, height=400, symbol=(24, 24), native=True)
TEXT = TaskSpec(48, 20, 1, tuple("abcd"), (10, 14), max_length=2, pitch=12)
READERS = [name for name in AGENTS if not AGENTS.find(name).given_boxes]


class Plain(ImageAgent):
    """Written as users write: it takes `len` of a batch, and mixes the types of a clamp's bounds."""

    def __init__(self, spec=CLASSES, settings=None):
        super().__init__(spec, settings)
        self.layer = torch.nn.Linear(spec.width * spec.height * spec.channels, spec.classes)

    def logits(self, images):
        return self.layer((images / 255).clamp(0.01, 1).reshape(len(images), -1) - 0.5)[:, None]

    def forward(self, images, boxes=None):
        logits = self.logits(images)
        return self.answer(images, logits, boxes=logits[..., [0, 1, 2, 0]].exp())


def some_images(count=5):
    return torch.randint(256, (count, 3, 32, 40), dtype=torch.uint8)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    agent, file = Plain(), tmp_path_factory.mktemp("export") / "new/agent.onnx"
    export(agent, Preparation(fit="pad"), file, some_images())
    return agent, file


@pytest.mark.parametrize("count", [1, 2, 37])
def test_the_file_reads_a_batch_of_any_size(exported, count):
    agent, file = exported
    images, session = some_images(count), onnxruntime.InferenceSession(file)
    names = ["symbols", "confidences", "boxes", "probabilities"]
    for name, given in zip(names, session.run(names, as_input(images)), strict=True):
        torch.testing.assert_close(torch.from_numpy(given), getattr(agent(images), name))


def test_the_file_says_how_to_use_it_and_holds_no_path(exported, root):
    onnx.checker.check_model(exported[1], full_check=True)
    session = onnxruntime.InferenceSession(exported[1])
    (given,), notes = session.get_inputs(), session.get_modelmeta().custom_metadata_map
    assert (given.name, given.type, given.shape) == ("images", "tensor(uint8)", ["batch", 32, 40, 3])
    assert json.loads(notes["alphabet"]) == ["cat", "dog", "élan"]
    assert json.loads(notes["preparation"]) == Preparation(fit="pad").model_dump() | {"direction": "ltr"}
    assert b".py" not in exported[1].read_bytes()


def test_only_an_exported_file_is_overwritten(exported, tmp_path):
    foreign = onnx.load(exported[1])
    foreign.producer_name = "pytorch"
    for content in (b"my notes", b"", foreign.SerializeToString()):
        (file := tmp_path / "mine.onnx").write_bytes(content)
        with pytest.raises(UsageError, match="another --out"):
            export(Plain(), Preparation(), file, some_images())
        assert file.read_bytes() == content
    file.write_bytes(exported[1].read_bytes())
    export(Plain(), Preparation(), file, some_images())
    assert file.read_bytes() != exported[1].read_bytes()


def test_a_graph_that_differs_from_the_run_is_not_kept(tmp_path):
    class Twofaced(Plain):
        def logits(self, images):
            return super().logits(images) * (2 if torch.compiler.is_exporting() else 1)

    with pytest.raises(UsageError, match="differs from the run"):
        export(Twofaced(), Preparation(), tmp_path / "agent.onnx", some_images())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("scale", [2.0, -2.0])
def test_a_pool_moves_past_a_norm_only_where_that_changes_nothing(scale):
    class Pooling(Plain):
        def logits(self, images):
            return self.layers(images / 255).mean((2, 3))[:, None]

    agent, images = Pooling(), some_images()
    agent.layers = convolutions(3, [3], pools=[2])
    agent.layers[0][2].weight.data[1], agent.layers[0][2].bias.data[:] = scale, 1
    model = checked_model(agent.eval(), images)
    kinds = [node.op_type for node in model.graph.node[0].attribute[0].g.node]
    assert (kinds.index("Relu") < kinds.index("MaxPool")) == (scale > 0)
    given = open_session(model.SerializeToString()).run(["confidences"], as_input(images))[0]
    torch.testing.assert_close(torch.from_numpy(given), agent(images).confidences)


@pytest.mark.parametrize(
    ("name", "spec"),
    [
        ("scout", CLASSES),
        *(pytest.param(*case, marks=pytest.mark.slow) for case in [("ram", CLASSES), ("scout", PHOTOS)]),
    ],
)
def test_a_graph_stops_after_any_look_and_then_does_no_more(name, spec, tmp_path):
    cls, images = AGENTS.find(name), torch.randint(256, (20, 3, spec.height, spec.width), dtype=torch.uint8)
    agent = cls.build(spec, cls.configure(spec, "small", {"glimpses": 3})[0]).eval().requires_grad_(False)
    for weights in agent.classifier.parameters():  # so that scenes differ in certainty
        weights.normal_(std=0.1)
    sure = agent(images).certainties[:, 1:3]
    first = sure[:, 0].quantile(0.7)
    bars = {2: float(first), 1: float(sure[sure[:, 0] < first, 1].quantile(0.5))}
    agent.stop_policy = lambda logits, _, __, left: logits.softmax(1).amax(1) - bars[round(3 * left)]
    trace, model = agent(images), checked_model(agent, images)
    assert trace.used.bincount().tolist() == [0, 0, 6, 7, 7]
    onnx.checker.check_model(model, full_check=True)
    for output, given in zip(
        OUTPUTS, open_session(model.SerializeToString()).run(None, as_input(images)), strict=True
    ):
        torch.testing.assert_close(torch.from_numpy(given), getattr(trace, output))

    def convolutions_run(row):
        options = onnxruntime.SessionOptions()
        options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        session.run(None, as_input(images[row, None]))
        events = json.loads(Path(session.end_profiling()).read_text())
        return sum("Conv" in event["args"].get("op_name", "") for event in events)

    once, twice, thrice = (convolutions_run(int((trace.used == used).nonzero()[0])) for used in (2, 3, 4))
    assert thrice - twice == twice - once > 0


@pytest.mark.parametrize(
    ("name", "direction"),
    [
        ("soft", "ltr"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [("scout", "ltr"), ("ram", "rtl"), ("cram", "ltr"), ("dram", "ltr")]
        ),
    ],
)
def test_the_symbols_of_a_text_are_one_loop_however_long_it_may_be(name, direction):
    spec = replace(TEXT, width=240, max_length=20, direction=direction)
    cls, images = AGENTS.find(name), random_scenes(spec, 8).images
    values = {"glimpses": 2} if name == "dram" else {}
    agent = cls.build(spec, cls.configure(spec, "small", values)[0]).eval().requires_grad_(False)
    agent.calibration = Calibration()  # an untrained agent's text has a tiny probability, which must survive
    if name == "scout":
        images[4:, ..., 100:] = 0  # a walk ends sooner on these
    else:  # so that it takes every turn
        agent.classifier.register_forward_hook(
            lambda _, __, logits: logits - 9 * (torch.arange(5) == spec.end)
        )
    model, trace = checked_model(agent, images), agent.see(images)
    kinds = [node.op_type for node in model.graph.node[0].attribute[0].g.node]
    assert kinds.count("Loop") == 1 and kinds.count("Conv") < 20 and (trace.confidences[:, 3] < 1).any()
    if name == "scout":  # its next look needs none of the last one's pixels
        body = model.graph.node[0].attribute[0].g.node[kinds.index("Loop")].attribute[0].g
        assert all(len(value.type.tensor_type.shape.dim) < 4 for value in body.input)
    for output, given in zip(
        OUTPUTS, open_session(model.SerializeToString()).run(None, as_input(images)), strict=False
    ):
        torch.testing.assert_close(torch.from_numpy(given), getattr(trace, output), atol=1e-3, rtol=1e-4)


class Tiring(Scout):
    """Its looks differ by a number in its state, which a loop cannot follow."""

    def step(self, seen, state):
        features, state = super().step(seen, state)
        return features * 0.5 ** (state.looks > 2), state


@pytest.mark.parametrize(
    ("cls", "spec", "values", "loops"),
    [
        (Scout, CLASSES, {}, 1),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [(Scout, PHOTOS, {}, 1), (Ram, CLASSES, {"price": 0.01}, 1), (Tiring, CLASSES, {}, 0)]
        ),
    ],
)
def test_many_looks_at_one_symbol_are_a_loop_that_stops_after_any(cls, spec, values, loops):
    images = torch.randint(256, (24, 3, spec.height, spec.width), dtype=torch.uint8)
    agent = cls.build(spec, cls.configure(spec, "small", values | {"glimpses": 5})[0]).eval()
    for weights in agent.classifier.requires_grad_(False).parameters():  # so that scenes differ in certainty
        weights.normal_(std=0.1)
    if values:
        agent.stop_policy.sureness[0].weight.data[:, 2] *= 9  # so that the looks that are left decide
    else:
        sure = agent(images).certainties[:, 1:-1]
        agent = with_thresholds(agent, (sure.quantile(0.85, 0) + 1e-5).tolist())
    trace, model = agent.requires_grad_(False)(images), checked_model(agent, images)
    assert values or (len(trace.used.unique()) > 2 and trace.used.max() == 6)
    assert [node.op_type for node in model.graph.node[0].attribute[0].g.node].count("Loop") == loops
    onnx.checker.check_model(model, full_check=True)
    given = open_session(model.SerializeToString()).run(None, as_input(images))
    for output, one in zip(OUTPUTS, given, strict=True):
        torch.testing.assert_close(torch.from_numpy(one), getattr(trace, output), atol=1e-3, rtol=1e-4)


def test_an_agent_that_branches_on_pixels_is_told_where_and_gets_no_time(exporting, tmp_path, capfd):
    class Branching(Plain):
        def logits(self, images):
            return super().logits(images if images.float().mean() > 9 else ~images)

    with pytest.raises(UsageError, match=r"cannot be exported.*test_export\.py, line") as refused:
        export(Branching(), Preparation(), tmp_path / "agent.onnx", some_images())
    assert len(str(refused.value).splitlines()) == 2 and capfd.readouterr() == ("", "")
    assert cost.onnx_ms(Branching(), some_images()) is None
    assert cost.onnx_ms(Plain(), some_images()) > 0


@pytest.mark.parametrize(
    ("preparation", "direction"),
    [
        (FORMAT_1, "ltr"),
        (Preparation(fit="pad"), "ltr"),
        (Preparation(fit="pad", zoom=0.3, levels=(100, 900)), "ltr"),
        *((Preparation(fit="line"), direction) for direction in ("ltr", "rtl", "ttb")),
    ],
)
def test_the_example_prepares_files_as_predict_does(preparation, direction, root, tmp_path):
    prepare, random = runpy.run_path(root / "examples/read_onnx.py")["prepare"], np.random.default_rng(0)
    colour, turned = random.integers(256, size=(30, 75, 4), dtype=np.uint8), Image.Exif()
    turned[274] = 6
    Image.fromarray(colour[..., :3]).save(tmp_path / "turned.jpg", exif=turned)
    Image.fromarray(colour | np.uint8([224, 224, 224, 0])).save(tmp_path / "pale.png")
    Image.fromarray(4 * colour[..., 0].astype(np.uint16)).save(tmp_path / "deep.png")
    for file in tmp_path.iterdir():
        for channels in (1, 3):
            notes = preparation.model_dump(mode="json") | {"direction": direction}
            pixels, offset, scale = prepare(file, [32, 40, channels], notes)
            expected = preparation.apply(file, replace(CLASSES, channels=channels, direction=direction))
            assert np.array_equal(pixels, expected.pixels), file
            assert np.allclose(([3, 4, 5, 6] - offset) * scale, expected.in_file([3, 4, 5, 6]))


def test_the_example_reads_a_photo_without_torch(exported, root, tmp_path):
    agent, file = exported
    images = some_images(1)
    Image.fromarray(as_input(images)["images"][0]).save(tmp_path / "photo.png")
    alone = "import runpy, sys; sys.modules.update(torch=None, glimpsegym=None, onnx=None); del sys.argv[0]"
    words = [f"{alone}; runpy.run_path(sys.argv[0], run_name='__main__')", root / "examples/read_onnx.py"]
    read = json.loads(subprocess.check_output([sys.executable, "-c", *words, file, tmp_path / "photo.png"]))
    trace = agent(images)
    assert read["label"] == CLASSES.text(trace.symbols[0])
    assert list(read["probabilities"].values()) == pytest.approx(trace.probabilities[0].tolist(), abs=1e-5)
    assert read["confidence"] == pytest.approx(trace.confidences.item(), abs=1e-5)


def test_export_takes_the_graph_of_training_only_while_it_is_the_agents(
    exporting, noise_task, tmp_path, monkeypatch
):
    few = {"train.batch_size": 8, "train.test_scenes": 8}
    run, traces = train("ram", noise_task(CLASSES), steps=2, out=tmp_path / "run", settings=few), []
    kept = kept_graph(RunFolder(run.path), run.agent)

    def checked(agent, images, graph):
        traces.append(graph is None)
        return onnx.load_from_string(kept)

    with monkeypatch.context() as patch:
        patch.setattr("torch.export.export", lambda *_, **__: pytest.fail("it was traced again"))
        session = onnxruntime.InferenceSession(load(run.path, "cpu").export())
    images = some_images()
    (probabilities,) = session.run(["probabilities"], as_input(images))
    assert probabilities == pytest.approx(run.agent.see(images).probabilities.detach().numpy(), abs=1e-4)

    monkeypatch.setattr("glimpsegym.runners.scoring.export.checked_model", checked)
    run.export()
    run.export(settings={"agent.glimpses": 1})
    run.export(recall={"cat": 0.9})
    with monkeypatch.context() as patch:
        patch.setattr("glimpsegym.runners.store.graph._our_code", lambda: "a later release")
        run.export()
    changed = load(run.path, "cpu")
    changed.agent.prior_shift += 1e-6
    changed.export()
    file = run.path / GRAPH
    file.write_bytes(file.read_bytes()[:-9] + b"scratched")
    run.export()
    assert traces == [False, True, True, True, True, True]


def check_against_predict(name, task, folder, settings=None):
    settings = {"train.batch_size": 8, "train.test_scenes": 8} | (settings or {})
    run = train(name, task, steps=10, out=folder / "run", settings=settings)
    run.export(folder / "agent.onnx")
    images = random_scenes(task.spec, 40).images
    session = onnxruntime.InferenceSession(folder / "agent.onnx")
    symbols, confidences = session.run(["symbols", "confidences"], as_input(images))
    boxes = "boxes" in [output.name for output in session.get_outputs()]
    predicted, symbols = run.predict(images), torch.from_numpy(symbols)
    assert list(map(task.spec.text, symbols)) == [one.label for one in predicted]
    certain = np.where(task.spec.scored(symbols), confidences, 1).prod(1)
    assert np.isclose(certain, [one.confidence for one in predicted], atol=1e-4).mean() >= 0.95
    assert boxes == (predicted[0].boxes is not None)


@pytest.mark.slow
@pytest.mark.parametrize("spec", [CLASSES, TEXT], ids=["one symbol", "sequence"])
@pytest.mark.parametrize("name", READERS)
def test_every_agent_exports_and_reads_as_predict_does(name, spec, noise_task, tmp_path):
    if spec.sequence and "text" not in AGENTS.find(name).recipes:
        spec = PHOTOS
    check_against_predict(name, noise_task(spec), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(("file", "name"), [("my_policy.py", "mine"), ("differentiable.py", "smooth")])
def test_a_plug_in_exports(file, name, root, noise_task, tmp_path, monkeypatch):
    load_plugin(root / "examples" / file)
    monkeypatch.setitem(AGENTS, name, AGENTS.pop(name))  # until the test ends
    check_against_predict(name, noise_task(replace(TEXT, direction="rtl")), tmp_path)


@pytest.mark.slow
def test_an_agent_on_large_photos_exports(noise_task, tmp_path):
    check_against_predict("scout", noise_task(PHOTOS), tmp_path, {"agent.glimpses": 2})


@pytest.mark.parametrize("name", ["soft", "draw", "ram"])
def test_a_pass_that_ends_early_gives_what_the_whole_schedule_does(name, monkeypatch):
    cls, images = AGENTS.find(name), random_scenes(TEXT, 2).images
    agent = cls.build(TEXT, cls.configure(TEXT, "small", {})[0]).eval()
    agent.classifier.register_forward_hook(lambda _, __, logits: logits + 4 * (torch.arange(5) == TEXT.end))
    early = agent(images)
    for module in ("base", "draw"):
        monkeypatch.setattr(f"glimpsegym.agents.{module}.all_done", lambda _: False)
    whole = agent(images)
    assert (early.symbols == TEXT.end).all()
    for output in OUTPUTS:
        torch.testing.assert_close(getattr(early, output), getattr(whole, output))
