"""Leaves out of validation and test whatever the weights are trained on."""

from ml_collections import ConfigDict

from capsjax.data.dataset import Dataset
from capsjax.errors import CapsjaxError, setting, warn
from capsjax.runs.folder import RunFolder
from capsjax.runs.held_out import history_of, unseen_rows, without_seen
from capsjax.runs.record import Record
from capsjax.runs.seen import WHY, Trained
from capsjax.training.processes import on_lead


def fit_to_score(
    config: ConfigDict, data: Dataset, record: Record, folder: RunFolder
) -> tuple[Dataset, list[Trained]]:
    """Gives the data without those examples. The lead also gets the run's history, to store."""
    history: list[Trained] = []

    def find() -> dict[str, list[int]]:
        if folder.has_results():
            history.extend([Trained.of(data.unstaged["train"]), *history_of(folder, data)[1:]])
        else:
            history.append(Trained.of(data.unstaged["train"]))
            history.extend(
                _history_to_borrow(RunFolder(config.init_from)) if config.init_from else ()
            )
        rows = {
            name: unseen_rows(config, record, data, history, name)
            for name in ("validation", "test")
        }
        if len(data.test.labels) and not (rows["test"] or folder.has_results()):
            raise _nothing_to_test(config, data)
        return rows

    return without_seen(config, data, record.task.num_outputs, on_lead(find)), history


def _history_to_borrow(source: RunFolder) -> list[Trained]:
    source.record()  # which refuses a folder that is no run
    if not (history := history_of(source)):
        warn(f"{source.path} is too old to know its training images. Make sure that yours are new.")
    return history


def _nothing_to_test(config: ConfigDict, data: Dataset) -> CapsjaxError:
    if "test" in data.held_out:
        remedies = [f"add new examples, or set {setting('data.test_fraction', 0)} to test on none"]
    else:
        remedies = [
            f"give new ones, or set {setting('data.folds', 5)} to hold some training examples out"
        ]
    if groups := data.settled.get("groups"):
        remedies.append(
            f"If {groups} should not hold groups, set {setting('data.group_column', 'none')}"
        )
    if config.init_from:
        remedies.append(f"The examples of {setting('init_from')} count too")
    return CapsjaxError(
        f"None of the {len(data.test.labels):,} test examples can be scored, since {WHY}. "
        f"To go on, {'. '.join(remedies)}."
    )
