"""`fastcem video`."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import Env
from PIL import Image

from fastcem.config import checked
from fastcem.envs.lookup import find_spec_of
from fastcem.envs.masks import find_masks, mask_reader
from fastcem.envs.task import DEFAULT_TIME_LIMIT
from fastcem.errors import InputError
from fastcem.policy.module import OwnModule
from fastcem.policy.policy import Policy
from fastcem.runs.checkpoint import Checkpoint
from fastcem.runs.resume import require_trust
from fastcem.system.files import write_whole
from fastcem.system.output import output_path, require_extra

_MOST_GIF_FRAMES = 5000  # which are all held in memory


def film(
    run_dir: Path | str,
    output: Path | str | None,
    episodes: int,
    seed: int,
    env_id: str | None,
    env_kwargs: Any,
    make: Callable[[], Env[Any, Any]] | None,
    module: OwnModule | None,
    *,
    best: bool,
) -> Path:
    episodes, seed, checkpoint = checked("episodes", episodes), checked("seed", seed), Checkpoint.load(run_dir)
    require_trust(checkpoint, env_id, make, ["video", str(run_dir)])
    if make is not None and not callable(make):
        raise InputError('To be filmed, `env` must be a function that makes one with render_mode="rgb_array".')
    policy, config = checkpoint.policy(module, best=best), checkpoint.config_with(env_kwargs, make)
    path = output_path(output, checkpoint.folder / "video.gif", ".gif", ".mp4")
    if is_mp4 := path.suffix.lower() == ".mp4":
        require_extra("video", "An MP4", "av")
    for driver in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):
        os.environ.setdefault(driver, "dummy")  # pygame opens both, even to draw into an array
    try:
        options: dict[str, Any] = config.options | {
            "render_mode": "rgb_array",
            "max_episode_steps": config.max_episode_steps,
        }
        env = (
            make or partial(gymnasium.make, find_spec_of(config.env_id or ""), disable_env_checker=True, **options)
        )()
    except (gymnasium.error.Error, TypeError) as error:
        raise InputError(f"Gymnasium cannot draw {checkpoint.contents['env_name']}: {error}") from error
    with closing(env):
        if env.render_mode != "rgb_array" or "rgb_array" not in env.metadata.get("render_modes", ["rgb_array"]):
            raise InputError('To be filmed, the environment must have render_mode="rgb_array".')
        time_limit = config.max_episode_steps or max(
            int(checkpoint.contents["counts"].get("progress.room", 0)), DEFAULT_TIME_LIMIT
        )
        frames = _frames(env, policy, range(seed, seed + episodes), time_limit)
        write_whole(path, (_as_mp4 if is_mp4 else _as_gif)(frames, env.metadata.get("render_fps") or 30))
    return path


def _frames(env: Env[Any, Any], policy: Policy, seeds: range, time_limit: int) -> Iterator[Any]:
    for seed in seeds:
        observation, info = env.reset(seed=seed)
        place = find_masks(env, observation, info) if policy.agent.is_masked else None
        yield _picture(env)
        for _ in range(time_limit):
            mask = mask_reader(place, env)(observation, info) if place else None
            observation, _, terminated, truncated, info = env.step(policy.act(observation, mask))
            yield _picture(env)
            if terminated or truncated:
                break


def _picture(env: Env[Any, Any]) -> Any:
    frame = np.asarray(env.render())
    if frame.ndim != 3 or frame.shape[2] not in (3, 4) or frame.dtype.kind not in "iu":
        raise InputError(f"render must give [height, width, 3] integers, not {list(frame.shape)} of {frame.dtype}.")
    return frame.astype(np.uint8, copy=False)


def _as_gif(frames: Iterator[Any], rate: float) -> bytes:
    pictures = []
    for frame in frames:
        pictures.append(Image.fromarray(frame).quantize(method=Image.Quantize.FASTOCTREE))
        if len(pictures) > _MOST_GIF_FRAMES:
            raise InputError(f"A GIF takes up to {_MOST_GIF_FRAMES:,} frames. Lower --episodes, or write an .mp4.")
    file, milliseconds = io.BytesIO(), max(20, 1000 / rate)  # browsers slow shorter frames down
    pictures[0].save(file, "GIF", save_all=True, append_images=pictures[1:], duration=milliseconds, loop=0)
    return file.getvalue()


def _as_mp4(frames: Iterator[Any], rate: float) -> bytes:
    import av

    with av.open(file := io.BytesIO(), "w", format="mp4") as container:
        stream = container.add_stream("h264", rate=round(rate) or 1)
        for index, frame in enumerate(frames):
            if index == 0:  # H.264 wants even sides
                codec = stream.codec_context
                codec.height, codec.width = (side + side % 2 for side in frame.shape[:2])
            container.mux(stream.encode(av.VideoFrame.from_image(Image.fromarray(frame))))
        container.mux(stream.encode())
    return file.getvalue()
