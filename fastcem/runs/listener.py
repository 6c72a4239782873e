"""What the training loop tells of its runs: the writer, the logs and the display all listen."""

from fastcem.method.state import TrainState
from fastcem.method.stopping import Outcome, Verdict


class Listener:
    asks_to_stop = False

    def on_iteration(self, state: TrainState, verdict: Verdict, seconds: float) -> None:
        pass

    def on_stop(self, state: TrainState, outcome: Outcome) -> None:
        """Of the runs that have stopped."""
