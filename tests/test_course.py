"""The course's notebook, in a real kernel."""

import base64
import io
import re

import nbclient
import nbformat
import numpy as np
from PIL import Image

from tests.support import ROOT


def test_the_notebook_runs_and_shows_its_pictures():
    notebook = nbclient.NotebookClient(nbformat.read(ROOT / "examples" / "course.ipynb", 4), timeout=300).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    text = "".join(output.get("text", "") for output in outputs)
    assert text.count("Solved!") == 4 and int(re.search(r"goal in (\d+)%", text)[1]) < 30

    shown = [output.data for output in outputs if output.output_type == "display_data"]
    pictures = [Image.open(io.BytesIO(base64.b64decode(each["image/png"]))) for each in shown if "image/png" in each]
    assert len(pictures) == 5  # one for each run, drawn over and over
    histogram = np.array(pictures[0].convert("RGB"))[:, 450:]
    assert (np.abs(histogram - [214, 39, 40]).sum(2) < 90).sum(0).max() > 150  # the bound's red line
    films = [re.search(r"image/gif;base64,([^\"]+)", each["text/html"])[1] for each in shown if "text/html" in each]
    assert [Image.open(io.BytesIO(base64.b64decode(film))).n_frames > 50 for film in films] == [True, True]
