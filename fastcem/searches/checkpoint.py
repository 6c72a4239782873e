"""A search's checkpoint."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from fastcem.backends.cpu.layers import Array
from fastcem.errors import InputError
from fastcem.method.adam import Adam
from fastcem.runs.archive import packed, unpacked
from fastcem.runs.folder import CHECKPOINT, holds_search
from fastcem.searches.collector import REMEMBERED
from fastcem.searches.finds import Finds
from fastcem.searches.settings import SearchSettings
from fastcem.searches.spaces import Encoding, as_data, from_data
from fastcem.searches.state import Populations, SearchState

FORMAT = 1


class SearchCheckpoint(NamedTuple):
    settings: SearchSettings
    state: SearchState
    hashes: Array
    finds: Finds
    seconds: float

    def as_bytes(self) -> bytes:
        state = self.state
        arrays = state.populations._asdict() | dict(
            hashes=self.hashes, top=self.finds.objects, scores=self.finds.scores
        )
        contents = {
            "search_format": FORMAT,
            "settings": self.settings.saved,
            "space": as_data(self.finds.space),
            "counts": {name: getattr(state, name) for name in ("iterations", "scored", "enumerated")},
            "arrays": {name: torch.from_numpy(array) for name, array in arrays.items()},
            "adam": {name: getattr(state.adam, name).cpu() for name in Adam._fields},
            "seconds": self.seconds,
        }
        return packed(contents)

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> "SearchCheckpoint":
        if not (path := folder / CHECKPOINT).is_file():
            raise InputError(f"{str(folder)!r} holds no {CHECKPOINT}. Give the folder of a search.")
        if not holds_search(folder):
            raise InputError(f"{str(folder)!r} is not the folder of a search. Resume a run with `fastcem train`.")
        try:
            contents = unpacked(path.read_bytes())
            if (version := contents["search_format"]) == FORMAT:
                return cls._restore(contents, device)
        except Exception as error:  # what is raised depends on where the damage is
            raise InputError(f"{str(path)!r} is damaged, or is not the checkpoint of a search.") from error
        raise InputError(f"{str(path)!r} has format {version!r}, and this release reads {FORMAT}. Upgrade fastcem.")

    @classmethod
    def _restore(cls, contents: dict[str, Any], device: torch.device) -> "SearchCheckpoint":
        given = SearchSettings.checked({name: contents["settings"][name] for name in SearchSettings().saved})
        settings, encoding = SearchSettings(**given), Encoding.of(from_data(contents["space"]))
        fresh = SearchState.start(encoding, settings.populations, settings.seed, device)
        arrays = {name: tensor.contiguous().numpy() for name, tensor in contents["arrays"].items()}
        hashes, top, scores = arrays.pop("hashes"), arrays.pop("top"), arrays.pop("scores")
        own, adam = Populations(**arrays), Adam(**{name: each.to(device) for name, each in contents["adam"].items()})
        # Kernels check no bounds.
        pairs: list[tuple[Any, Any]] = list(zip([*own, *adam], [*fresh.populations, *fresh.adam], strict=True))
        if not (
            all((saved.shape, saved.dtype) == (new.shape, new.dtype) for saved, new in pairs)
            and ((own.length > 0) & (own.length <= len(encoding.sizes))).all()
            and (own.slots <= len(encoding.sizes)).all()
            and ((own.kept >= 0) & (own.kept < np.append(encoding.sizes, 1))).all()
            and all(((counts >= 0) & (counts < 1e6)).all() for counts in (own.tried, own.paid))
            and len(hashes) <= REMEMBERED
            and top.shape == (len(scores), *encoding.space.shape)
        ):
            raise ValueError("an array does not fit the space")
        counts: dict[str, Any] = {name: abs(int(count)) for name, count in contents["counts"].items()}
        state = SearchState(own, adam, remembered=len(hashes), **counts)
        return cls(settings, state, hashes, Finds(encoding.space, top, scores), float(contents["seconds"]))
