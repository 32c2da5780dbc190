"""Any timm model works, or is refused by name."""

import http.server
import os
import subprocess
import sys
import threading

import pytest
import torch

from glimpsegym.agents.parts import Backbone, shrunk
from glimpsegym.envs import UsageError

pytest.importorskip("timm", reason="needs the pretrained extra")
LARGER = ("dla34", "convnext_atto", "densenet121", "regnetx_002", "efficientnet_b0", "mobilenetv4_conv_small")


@pytest.mark.parametrize(
    "name",
    [
        "test_convnext",
        "dla46_c",
        "test_efficientnet",
        *(pytest.param(n, marks=pytest.mark.slow) for n in LARGER),
    ],
)
@pytest.mark.parametrize(("stride", "joined"), [(4, False), (16, True)])
def test_a_map_has_the_cells_and_channels_that_the_backbone_says(name, stride, joined):
    backbone = Backbone(name, stride, 1, True, joined=joined)
    for height, width in ((37, 50), (12, 64)):
        cells = shrunk(height, [stride]), shrunk(width, [stride])
        assert backbone(torch.rand(2, 1, height, width)).shape == (2, backbone.channels, *cells)


@pytest.mark.parametrize(
    "name",
    [
        "test_vit",
        *(pytest.param(n, marks=pytest.mark.slow) for n in ("swin_tiny_patch4_window7_224", "inception_v3")),
    ],
)
def test_a_model_without_such_maps_is_refused_by_name(name):
    with pytest.raises(UsageError, match=f"agent.backbone={name} "):
        Backbone(name, 8, 3, True)


@pytest.mark.slow
def test_a_proxy_that_refuses_gets_the_offline_message(tmp_path):
    class Refusing(http.server.BaseHTTPRequestHandler):
        def do_CONNECT(self):
            self.send_error(403)

    with http.server.HTTPServer(("127.0.0.1", 0), Refusing) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        plain = {k: v for k, v in os.environ.items() if "proxy" not in k.lower() and not k.startswith("HF_")}
        settings = {"https_proxy": f"http://127.0.0.1:{proxy.server_port}", "HF_HOME": str(tmp_path)}
        settings["HF_ENDPOINT"] = f"https://127.0.0.1:{proxy.server_port}"
        code = (
            "from glimpsegym.agents.parts import Backbone; Backbone('resnet18', 8, 3, True).load_pretrained()"
        )
        done = subprocess.run(
            [sys.executable, "-c", code], env=plain | settings, capture_output=True, text=True
        )
        proxy.shutdown()
    assert "UsageError: could not get the weights of resnet18" in done.stderr


def test_an_older_run_keeps_the_stage_that_it_was_trained_with():
    measured, listed = (Backbone("dla34", 8, 3, True, probe=probe) for probe in (True, False))
    assert [one(torch.zeros(1, 3, 64, 64)).shape[1:] for one in (measured, listed)] == [
        (128, 8, 8),
        (64, 16, 16),
    ]
    assert listed.channels == 64
