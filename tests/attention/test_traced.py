import onnxruntime
import pytest
import torch

from glimpsegym.attention import Sensor, pixels
from glimpsegym.envs import Episode, TaskSpec

CASES = {  # width, height, channels, native, sensor
    "small": (50, 30, 3, False, Sensor(6, 2, glance=(12, 7))),
    "tall": (30, 50, 1, False, Sensor(6, 2, glance=(7, 12))),
    "line": (700, 32, 3, False, Sensor(6, 1, opening=(-1, 0, 0.1, 1))),
    "large": (301, 203, 1, False, Sensor(6, 3, opening=(-1, 0, 0.1, 0.2))),
    "photo": (256, 128, 3, True, Sensor(8, 2, glance=(64, 32))),
    "odd photo": (301, 203, 3, True, Sensor(5, 1, opening=(0.1, 0, 1, 0.9), glance=(38, 25))),
}


class Looks(torch.nn.Module):
    def __init__(self, case):
        super().__init__()
        *shape, native, self.sensor = CASES[case]
        self.spec = TaskSpec(*shape, ("a", "b"), (9, 9), native=native)

    def inputs(self, batch):
        spec = self.spec
        images = torch.randint(256, (batch, spec.height, spec.width, spec.channels), dtype=torch.uint8)
        return images, 2.2 * torch.rand(batch, 2) - 1.1, torch.rand(batch, 2) ** 2 + 0.03

    def forward(self, images, centres, sizes):
        images = images.permute(0, 3, 1, 2)
        episode = Episode(images, self.spec, self.sensor, 3)
        opening, seen = episode.observation.glimpse, episode.look(centres, sizes).glimpse
        episode.answer((centres[:, 0] > 0).long() * 3)
        halved = pixels(images, (self.spec.width // 2, self.spec.height // 2)).float()
        return opening, seen, episode.answers, halved


def assert_alike(ours, theirs):
    torch.testing.assert_close(ours[:-1], theirs[:-1], atol=1e-4, rtol=0)
    assert (ours[-1] - theirs[-1]).abs().mean() < 0.01  # a mean may fall on a half


@pytest.mark.parametrize("case", CASES)
def test_the_traced_sensor_reads_what_the_sources_do(case, monkeypatch):
    looks = Looks(case)
    inputs = looks.inputs(8)
    expected = looks(*inputs)
    monkeypatch.setattr(torch.compiler, "is_exporting", lambda: True)
    assert_alike(looks(*inputs), expected)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["small", "odd photo"])
def test_an_episode_runs_in_onnx_runtime_at_any_batch_size(case):
    looks, batch = Looks(case).eval(), {0: torch.export.Dim.DYNAMIC}
    program = torch.onnx.export(looks, looks.inputs(2), dynamo=True, dynamic_shapes=[batch] * 3)
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    for inputs in (looks.inputs(1), looks.inputs(5)):
        feed = {place.name: part.numpy() for place, part in zip(session.get_inputs(), inputs, strict=True)}
        assert_alike(tuple(map(torch.from_numpy, session.run(None, feed))), looks(*inputs))
