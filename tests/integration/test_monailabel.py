"""The release zip in the real MONAI Label: MONAILABEL_ENV=directory pytest -m monailabel"""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest

import atriumseg
from helpers import ROOT, compute_dice, make_affine, read_image, unzip_release, write_image

pytestmark = pytest.mark.monailabel


@pytest.fixture
def env():
    return Path(os.environ["MONAILABEL_ENV"])


@pytest.fixture
def scan(tmp_path, phantom):
    """Oblique, and stored back to front."""
    affine = (
        make_affine(origin=(5, 9, -30), degrees=(12, 0, 20))
        @ phantom.affine
        @ np.diag([1, -1, 1, 1])
    )
    path = write_image(tmp_path / "studies/chest.nrrd", phantom.array[:, ::-1], affine)
    return path, atriumseg.segment(path).mask, affine


def assert_mask_matches(path, expected, affine):
    mask, actual_affine = read_image(path)
    assert actual_affine == pytest.approx(affine, abs=1e-4)
    assert compute_dice(mask, expected) > 0.9995  # the two environments have their own torch


def test_tasks_segment_and_fine_tune(tmp_path, env, scan, labelled):
    bundle = unzip_release(tmp_path)
    config = json.loads((bundle / "configs/train.json").read_text())
    config["train"]["trainer"]["epoch_length"] = 4
    (bundle / "configs/train.json").write_text(json.dumps(config))
    pairs = [{"image": f"{p}/lgemri.nrrd", "label": f"{p}/laendo.nrrd"} for p in labelled.iterdir()]
    script = ROOT / "tests/support/monailabel_tasks.py"
    subprocess.run(
        [env / "bin/python", script, bundle, scan[0], json.dumps(pairs), tmp_path], check=True
    )
    assert_mask_matches(tmp_path / "before.nrrd", *scan[1:])
    tuned = atriumseg.segment(scan[0], weights=bundle / "models/model.pt").mask
    assert 0.8 < compute_dice(tuned, scan[1]) < 0.999
    assert_mask_matches(tmp_path / "after.nrrd", tuned, scan[2])
    (backup,) = (bundle / "models").glob("model_before_*.pt")
    assert backup.read_bytes() == (ROOT / "models/model.pt").read_bytes()


def test_the_server_offers_the_model_and_segments(tmp_path, env, scan):
    app = shutil.copytree(env / "monailabel/sample-apps/monaibundle", tmp_path / "app")
    name = unzip_release(app / "model").name
    (app / "bin").mkdir(exist_ok=True)
    (app / "bin/itkimage2segimage").touch()  # or else the server would download dcmqi
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --conf models {name} --conf zoo_source ngc".split()
    command = [env / "bin/python", "-m", "monailabel.main", "start_server", "--app", app]
    server = subprocess.Popen(
        [*command, "--studies", scan[0].parent, *options], start_new_session=True
    )
    address, fetch, info = f"http://127.0.0.1:{port}", build_opener(ProxyHandler({})).open, None
    try:
        while info is None and server.poll() is None:
            time.sleep(0.5)
            with contextlib.suppress(OSError):
                info = json.load(fetch(f"{address}/info/"))
        model = info["models"][name]
        assert (model["type"], model["dimension"]) == ("segmentation", 3)
        assert model["labels"] == {"left atrium": 1}
        assert name in info["trainers"]
        reply = fetch(f"{address}/infer/{name}?image=chest&output=image", data=b"")
        (tmp_path / "mask.nrrd").write_bytes(reply.read())
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()
    assert_mask_matches(tmp_path / "mask.nrrd", *scan[1:])
